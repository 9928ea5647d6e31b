"""Whether a law stays near its log when it is given the actions alone, from the first rows to the last."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import roll_out
from koopmanrl.data.logs.log import Log
from koopmanrl.models.law import StepLaw

FAR, DRIFTED = 50, 1000  # spreads: the second is still within what the errors of an integrator add up to
_LONGEST, _STEPS = 30_000, 200_000  # a longer stretch is run in pieces, and a larger log is sampled


def departure(law: StepLaw, log: Log, scale: Array) -> float:
    """The farthest that it gets from the log, in units of `scale`."""
    history, ends = law.features.form.history, log.starts + log.lengths - 1
    length = min(int(log.lengths.max()), _LONGEST)
    pieces = np.where(log.lengths > history, -((history - log.lengths) // max(1, length - history)), 0)
    stretch = np.repeat(np.arange(len(pieces)), pieces)
    first = log.starts[stretch] + (np.arange(len(stretch)) - (np.cumsum(pieces) - pieces)[stretch]) * (length - history)
    chosen = some(np.arange(len(first)), _STEPS // length)
    wanted, last = first[chosen, None] + np.arange(length), ends[stretch[chosen], None]
    rows = np.minimum(wanted, last)
    paths = roll_out(law.at(log, rows[:, 0]), log.states[rows[:, :history]], log.actions[rows[:, :-1]])
    misses = np.abs(paths - log.states[rows])[wanted <= last]
    return float((misses.max(axis=0) / scale).max()) if (misses < 1e100).all() else np.inf
