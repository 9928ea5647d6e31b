"""Segments of a log under different constant disturbances. Each gets a constant of its own in the model's step."""

import numpy as np

from koopmanrl.core.arrays import Array, standardise
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.models.held_out import FLOOR

_FEWEST_ROWS = 100
_MOST_DISTURBANCES = 16
_HISTORY = 4
_ROWS = 6000
_PENALTY = 1e-10
_WORTH_A_SEARCH = 0.97  # of some state's squared one-step residuals, that the disturbances must leave at most


def long_segments(log: Log) -> Array | None:
    """For each row, the number of its segment among the long ones, if there are a few. The rest go with the first."""
    long = log.lengths >= _FEWEST_ROWS
    return np.repeat((np.cumsum(long) - 1) * long, log.lengths) if 1 < long.sum() <= _MOST_DISTURBANCES else None


def indicators(disturbances: Array | None, rows: Array) -> Array:
    """(rows, disturbances − 1): under which disturbance each row was taken, if not under the first."""
    if disturbances is None:
        return np.zeros((len(rows), 0))
    return np.eye(int(disturbances.max()) + 1)[disturbances[rows], 1:]


def disturbances_may_differ(log: Log) -> bool:
    """Whether the `disturbances` explain steps that neither the past nor a curve in each present value does."""
    if log.disturbances is None:
        return False
    rows = some(usable_rows(log, _HISTORY), _ROWS)
    now = standardise(np.hstack([log.states[rows], log.actions[rows]]))
    design = np.c_[np.ones(len(rows)), standardise(delay_rows(log, rows, _HISTORY)), now, now**2, now**3]
    steps = standardise(log.states[rows + 1] - log.states[rows])

    def squares(columns: Array) -> Array:
        residuals = columns @ ridge_fit(columns, steps, _PENALTY) - steps
        return np.square(residuals).mean(axis=0) + FLOOR**2

    return bool((squares(np.c_[design, indicators(log.disturbances, rows)]) < _WORTH_A_SEARCH * squares(design)).any())
