"""Whether a law stays near its log when it is given the actions alone, from the first rows to the last."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.delays import roll_out
from koopmanrl.data.logs.reading import Log
from koopmanrl.models.held_out import some
from koopmanrl.models.law import StepLaw

_FAR = 50  # spreads
_LONGEST, _STEPS = 5000, 200_000  # a longer stretch is run in pieces, and a larger log is sampled


def runs_away(law: StepLaw, log: Log, scale: Array) -> bool:
    history, ends = law.features.form.history, log.starts + log.lengths - 1
    length = min(int(log.lengths.max()), _LONGEST)
    pieces = np.where(log.lengths > history, -((history - log.lengths) // max(1, length - history)), 0)
    stretch = np.repeat(np.arange(len(pieces)), pieces)
    first = log.starts[stretch] + (np.arange(len(stretch)) - (np.cumsum(pieces) - pieces)[stretch]) * (length - history)
    chosen = some(np.arange(len(first)), _STEPS // length)
    wanted, last = first[chosen, None] + np.arange(length), ends[stretch[chosen], None]
    rows = np.minimum(wanted, last)
    paths = roll_out(law.at(log, rows[:, 0]), log.states[rows[:, :history]], log.actions[rows[:, :-1]])
    return not (np.abs(paths - log.states[rows]) < _FAR * scale)[wanted <= last].all()
