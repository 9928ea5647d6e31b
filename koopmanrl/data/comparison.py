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
_OFTEN, _IN_A_CONTROL = 1 / 3, 1 / 3  # of the rows; and of that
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
    if (changed := _signs(old, new, _FEWEST_ROWS, 1.0)) is None:
        return None
    # Something hidden may be drawn anew for each episode. Then the old paths surprise one another too.
    for path in paths[-_CONTROLS[1] :]:
        others, own = old[old.path != path], old[old.path == path][: len(new)]
        if changed.any() and (alike := _signs(others, own, _FEWEST_ROWS // 2, _IN_A_CONTROL)) is not None:
            changed &= ~alike
    return Change(*changed.tolist())


def _ordinary(data: Transitions) -> Transitions:
    return data[np.isfinite(np.c_[data.x, data.x_next, data.cost]).all(axis=1) & ~data.terminated]


def _signs(old: Transitions, new: Transitions, fewest: int, strictness: float) -> Array | None:
    """Whether the new steps, and their rewards, are not as predicted. None if too few lie among the old."""
    steps = [data.x_next - data.x for data in (old, new)]
    inputs = [np.c_[data.x, data.u] for data in (old, new)]
    judged, misses, deviations = _residuals(inputs, steps)
    if len(judged) < fewest:
        return None
    least = _OF_STEP * root_mean_square(steps[0])
    # Another gain shows in all the rows together, long before it does in any one.
    actions = new.u[judged] - new.u[judged].mean(axis=0)
    explained = root_mean_square(actions @ np.linalg.lstsq(actions, misses)[0])
    chance = root_mean_square(deviations) * (_DEVIATIONS + np.sqrt(actions.shape[1])) / np.sqrt(len(judged))
    moves = _often(misses, _DEVIATIONS * deviations + least, strictness) or (explained > chance + least).any()
    with_steps = list(map(np.hstack, zip(inputs, steps, strict=True)))
    _, misses, deviations = _residuals(with_steps, [old.cost[:, None], new.cost[:, None]])
    return np.array([moves, _often(misses, _DEVIATIONS * deviations + _OF_REWARD * old.cost.std(), strictness)])


def _often(misses: Array, allowed: Array, strictness: float) -> bool:
    return bool((np.abs(misses) > allowed).any(axis=1).sum() > max(1, strictness * _OFTEN * len(misses)))


def _residuals(inputs: list[Array], outputs: list[Array]) -> tuple[Array, Array, Array]:
    """The new rows that lie among the old, their residuals, and the standard deviations that those should have.

    Each is predicted by a regression on the old rows nearest to it: quadratic, if they are enough for that.
    """
    old, new = map(Standardiser.of_spread(inputs[0]), inputs)
    most, first_order = min(_MOST_TERMS, len(old) // 2), 1 + old.shape[1]
    pairs = np.triu_indices(old.shape[1] * (first_order * (first_order + 1) // 2 <= most))
    terms, found = first_order + len(pairs[0]), []
    for row, (point, output) in enumerate(zip(new, outputs[1], strict=True)) if terms <= most else ():
        near = np.argsort(np.square(old - point).sum(axis=1))[: max(_NEIGHBOURS, _ROWS_PER_TERM * terms)]
        offsets, known = old[near] - point, outputs[0][near]
        design = np.c_[np.ones(len(near)), offsets, offsets[:, pairs[0]] * offsets[:, pairs[1]]]
        inverse = np.linalg.pinv(np.vstack([design, np.sqrt(_RIDGE) * np.eye(terms)]))
        weights, leverage = inverse[:, : len(near)] @ known, inverse[0] @ inverse[0]
        variance = np.square(design @ weights - known).sum(axis=0) / (len(near) - terms) * (1 + leverage)
        if leverage <= _LEVERAGE:
            found.append((row, output - weights[0], np.sqrt(variance) + 1e-6 * np.abs(output)))
    shape = (len(found), outputs[0].shape[1])
    rows, misses, deviations = ([each[part] for each in found] for part in range(3))
    return np.array(rows, int), np.reshape(misses, shape), np.reshape(deviations, shape)
