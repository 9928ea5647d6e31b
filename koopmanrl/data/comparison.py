"""Whether new steps come from the same problem as old ones, even on a system whose steps never repeat."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.data.transitions import Transitions

_OLD_ROWS, _FEWEST_ROWS = 5000, 8
_MOST_TERMS, _ROWS_PER_TERM, _NEIGHBOURS = 200, 4, 40  # of a local regression
_RIDGE, _LEVERAGE = 1e-9, 2.0  # a row with more leverage lies beyond the old ones, and is not judged
_DEVIATIONS = 5.0  # the rows of a path are not independent, so one unusual path must not do
# A miss must also matter: by this share of a typical step, or of the rewards' standard deviation. Rigs drift a little.
_OF_STEP, _OF_REWARD = 0.1, 0.02
_OFTEN = 1 / 3  # of the rows
_CONTROLS = 4, 8  # the fewest and the most old paths that are judged by the others


class Change(NamedTuple):
    dynamics: bool
    rewards: bool


def changed_environment(change: Change) -> InputError:
    return InputError(
        f"the environment now {'moves otherwise' if change.dynamics else 'pays other rewards'} than when this run "
        "began, so the run is left as it was. Put the environment back, or go on in a new folder with start_from."
    )


def change_between(old: Transitions, new: Transitions) -> Change | None:
    """None if the old steps say too little about where the new ones are."""
    old, new = _ordinary(old)[-_OLD_ROWS:], _ordinary(new)
    paths = np.unique(old.path)
    if len(paths) < _CONTROLS[0] or not len(new):
        return None
    misses = _misses(old, new)
    if len(misses[0]) < _FEWEST_ROWS:
        return None
    changed = _often(misses, _OFTEN)
    # Something hidden may be drawn anew for each episode. Then the old paths surprise one another too.
    for path in paths[-_CONTROLS[1] :]:
        if changed.any():
            changed &= ~_often(_misses(old[old.path != path], old[old.path == path][: len(new)]), _OFTEN / 3)
    return Change(*changed.tolist())


def _ordinary(data: Transitions) -> Transitions:
    return data[np.isfinite(np.c_[data.x, data.x_next, data.cost]).all(axis=1) & ~data.terminated]


def _often(misses: list[Array], share: float) -> Array:
    return np.array([each.sum() > max(1, share * len(each)) for each in misses])


def _misses(old: Transitions, new: Transitions) -> list[Array]:
    """Which of the new steps, and which of their rewards, are not as predicted. Those beyond the old are left out."""
    steps = [data.x_next - data.x for data in (old, new)]
    inputs = [np.c_[data.x, data.u] for data in (old, new)]
    with_steps = list(map(np.hstack, zip(inputs, steps, strict=True)))
    return [
        _surprises(inputs, steps, _OF_STEP * root_mean_square(steps[0])),
        _surprises(with_steps, [old.cost[:, None], new.cost[:, None]], _OF_REWARD * old.cost.std()),
    ]


def _surprises(inputs: list[Array], outputs: list[Array], least: Array | float) -> Array:
    """By a regression on the old rows nearest to each new one: quadratic, if they are enough for that."""
    old, new = map(Standardiser.of_spread(inputs[0]), inputs)
    most, first_order = min(_MOST_TERMS, len(old) // 2), 1 + old.shape[1]
    pairs = np.triu_indices(old.shape[1] * (first_order * (first_order + 1) // 2 <= most))
    terms, found = first_order + len(pairs[0]), []
    for point, output in zip(new, outputs[1], strict=True) if terms <= most else ():
        near = np.argsort(np.square(old - point).sum(axis=1))[: max(_NEIGHBOURS, _ROWS_PER_TERM * terms)]
        offsets, known = old[near] - point, outputs[0][near]
        design = np.c_[np.ones(len(near)), offsets, offsets[:, pairs[0]] * offsets[:, pairs[1]]]
        inverse = np.linalg.pinv(np.vstack([design, np.sqrt(_RIDGE) * np.eye(terms)]))
        weights, leverage = inverse[:, : len(near)] @ known, inverse[0] @ inverse[0]
        variance = np.square(design @ weights - known).sum(axis=0) / (len(near) - terms) * (1 + leverage)
        if leverage <= _LEVERAGE:
            allowed = _DEVIATIONS * np.sqrt(variance) + least + 1e-6 * np.abs(output)
            found.append((np.abs(output - weights[0]) > allowed).any())
    return np.array(found, bool)
