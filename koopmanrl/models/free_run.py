"""Free runs: whether a model stays near its log when it is given the actions alone, from the first row to the last."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import roll_out
from koopmanrl.data.logs.log import Log
from koopmanrl.data.segments import ranges
from koopmanrl.models.narx import Narx

FAR = 50  # standard deviations of a state
DRIFTED = 1000  # likewise: still within what the errors of an integrator add up to
_PIECES = (5000, 30_000)  # steps: a longer segment is run in pieces
_STEPS = 200_000  # a larger log is sampled
_GROWN = 2.0  # the long pieces are run only if the error has grown so much...
_EARLY = 500  # ...since so many steps


def departure(narx: Narx, log: Log, scale: Array) -> float:
    """The farthest that it gets from the log, in units of `scale`."""
    for piece in _PIECES:
        residuals = _errors(narx, log, piece) / scale
        if not (residuals < 1e100).all():
            return np.inf
        if log.lengths.max() <= piece or residuals[:, _EARLY:].mean() <= _GROWN * residuals[:, :_EARLY].mean():
            break
    return float(residuals.max())


def _errors(narx: Narx, log: Log, piece: int) -> Array:
    """(pieces, steps, n), and 0 beyond the end of a piece."""
    history = narx.features.structure.history
    ends = log.starts + log.lengths - 1
    length = min(int(log.lengths.max()), piece)
    pieces = np.where(log.lengths > history, -((history - log.lengths) // max(1, length - history)), 0)
    segment = np.repeat(np.arange(len(pieces)), pieces)
    part = ranges(0, pieces)
    first = log.starts[segment] + part * (length - history)
    chosen = some(np.arange(len(first)), _STEPS // length)
    wanted = first[chosen, None] + np.arange(length)
    last = ends[segment[chosen], None]
    rows = np.minimum(wanted, last)
    paths = roll_out(narx.at(log, rows[:, 0]), log.states[rows[:, :history]], log.actions[rows[:, :-1]])
    return np.where((wanted <= last)[..., None], np.abs(paths - log.states[rows]), 0.0)
