"""Whether new steps come from the same problem as old ones, even on a system whose steps never repeat."""

import math
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.data.transitions import Transitions

_OLD_ROWS = 5000
_FEWEST_ROWS = 8  # new ones that can be judged
_MOST_TERMS = 200  # of a local regression
_ROWS_PER_TERM = 4
_NEIGHBOURS = 40  # at least
_RIDGE = 1e-9
_LEVERAGE = 2.0  # a row with more lies beyond the old ones, and is not judged
_DEVIATIONS = 5.0  # the rows of a path are not independent, so one unusual path must not do
_OF_STEP = 0.1  # rigs drift a little, so a residual must also exceed this share of a typical step...
_OF_REWARD = 0.02  # ...or of the rewards' standard deviation
_OFTEN = 1 / 3  # the share of the rows with such a residual that shows a change
_OFTEN_IN_A_CONTROL = 1 / 9  # the same for a control: an old path that is judged by the other old ones
_FEWEST_CONTROLS = 4
_MOST_CONTROLS = 8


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
    old = _ordinary(old)[-_OLD_ROWS:]
    new = _ordinary(new)
    paths = np.unique(old.path)
    if len(paths) < _FEWEST_CONTROLS or not len(new):
        return None
    if (changed := _surprises(old, new, _FEWEST_ROWS, _OFTEN)) is None:
        return None
    # Something hidden may be drawn anew for each episode. Then the old paths surprise one another too.
    for path in paths[-_MOST_CONTROLS:]:
        if not changed.any():
            break
        own = old.path == path
        if (alike := _surprises(old[~own], old[own][: len(new)], _FEWEST_ROWS // 2, _OFTEN_IN_A_CONTROL)) is not None:
            changed &= ~alike
    return Change(*changed.tolist())


def _ordinary(data: Transitions) -> Transitions:
    return data[np.isfinite(np.c_[data.x, data.x_next, data.cost]).all(axis=1) & ~data.terminated]


def _surprises(old: Transitions, new: Transitions, fewest: int, share: float) -> Array | None:
    """Whether the new steps, and their rewards, are not as predicted. None if too few lie among the old."""

    def often(residuals: Array, deviations: Array, least: Array) -> bool:
        large = np.abs(residuals) > _DEVIATIONS * deviations + least
        return large.any(axis=1).sum() > max(1, share * len(large))

    old_rows, new_rows = (np.c_[data.x, data.u, data.x_next - data.x, data.cost] for data in (old, new))
    judged, residuals, deviations = _local_regression(old_rows[:, :-1], new_rows[:, :-1], old.x.shape[1])
    if len(residuals) < fewest:
        return None
    least = _OF_STEP * root_mean_square(old.x_next - old.x)
    # Another gain shows in all the rows together, long before it does in any one.
    actions = new.u[judged] - new.u[judged].mean(axis=0)
    explained = root_mean_square(actions @ np.linalg.lstsq(actions, residuals)[0])
    chance = root_mean_square(deviations) * (_DEVIATIONS + np.sqrt(actions.shape[1])) / np.sqrt(len(actions))
    moves = often(residuals, deviations, least) or (explained > chance + least).any()
    _, residuals, deviations = _local_regression(old_rows, new_rows, 1)
    return np.array([moves, often(residuals, deviations, _OF_REWARD * old.cost.std())])


def _local_regression(old: Array, new: Array, outputs: int) -> tuple[Array, Array, Array]:
    """Which new rows lie among the old, their residuals, and the standard deviations that those should have.

    A row's last `outputs` columns are predicted from its others, by a regression on the old rows nearest to it:
    quadratic, if they are enough for that.
    """
    inputs, known = np.hsplit(old, [-outputs])
    points, observed = np.hsplit(new, [-outputs])
    inputs, points = map(Standardiser.of_std(inputs), (inputs, points))
    size = inputs.shape[1]
    most = min(_MOST_TERMS, len(old) // 2)
    left, right = np.triu_indices(size if math.comb(size + 2, 2) <= most else 0)
    terms = 1 + size + len(left)
    judged = np.zeros(len(new), bool)
    predicted = np.zeros_like(observed)
    deviations = 1e-6 * np.abs(observed)
    for row, point in enumerate(points) if terms <= most else ():
        near = np.argsort(np.square(inputs - point).sum(axis=1))[: max(_NEIGHBOURS, _ROWS_PER_TERM * terms)]
        offsets = inputs[near] - point
        design = np.c_[np.ones(len(near)), offsets, offsets[:, left] * offsets[:, right]]
        inverse = np.linalg.pinv(np.vstack([design, np.sqrt(_RIDGE) * np.eye(terms)]))
        weights = inverse[:, : len(near)] @ known[near]
        leverage = inverse[0] @ inverse[0]
        variance = np.square(design @ weights - known[near]).sum(axis=0) / (len(near) - terms)
        judged[row] = leverage <= _LEVERAGE
        predicted[row] = weights[0]
        deviations[row] += np.sqrt(variance * (1 + leverage))
    return judged, (observed - predicted)[judged], deviations[judged]
