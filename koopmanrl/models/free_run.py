"""Whether a law stays near its log when it is given the actions alone, from the first rows to the last."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import roll_out
from koopmanrl.data.logs.log import Log
from koopmanrl.models.law import StepLaw

FAR = 50  # standard deviations of a state
DRIFTED = 1000  # likewise: still within what the errors of an integrator add up to
_PIECES = (5000, 30_000)  # steps: a longer segment is run in pieces
_STEPS = 200_000  # a larger log is sampled
_GROWN = 2.0  # the long pieces are run only if the error has grown so much...
_EARLY = 500  # ...since so many steps


def departure(law: StepLaw, log: Log, scale: Array) -> float:
    """The farthest that it gets from the log, in units of `scale`."""
    for piece in _PIECES:
        misses = _misses(law, log, piece) / scale
        if not (misses < 1e100).all():
            return np.inf
        if log.lengths.max() <= piece or misses[:, _EARLY:].mean() <= _GROWN * misses[:, :_EARLY].mean():
            break
    return float(misses.max())


def _misses(law: StepLaw, log: Log, piece: int) -> Array:
    """(pieces, steps, n), and 0 beyond the end of a piece."""
    history = law.features.form.history
    ends = log.starts + log.lengths - 1
    length = min(int(log.lengths.max()), piece)
    pieces = np.where(log.lengths > history, -((history - log.lengths) // max(1, length - history)), 0)
    stretch = np.repeat(np.arange(len(pieces)), pieces)
    first = log.starts[stretch] + (np.arange(len(stretch)) - (np.cumsum(pieces) - pieces)[stretch]) * (length - history)
    chosen = some(np.arange(len(first)), _STEPS // length)
    wanted = first[chosen, None] + np.arange(length)
    last = ends[stretch[chosen], None]
    rows = np.minimum(wanted, last)
    paths = roll_out(law.at(log, rows[:, 0]), log.states[rows[:, :history]], log.actions[rows[:, :-1]])
    return np.where((wanted <= last)[..., None], np.abs(paths - log.states[rows]), 0.0)
