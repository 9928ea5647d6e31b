"""The part of a log that a controller is learnt from."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.delays import delay_transitions
from koopmanrl.data.logs.reading import Log
from koopmanrl.learning.settings import TensorSettings
from koopmanrl.learning.world import ACCURATE, state_units
from koopmanrl.models.model_choice import choose_model
from koopmanrl.policies.base import box_units
from koopmanrl.tasks.cost import Cost

MANY_EPISODES = 20  # from so many on, their first states show where episodes begin
_MAX_ROWS, _PIECE, _LEAST_ROWS = 100_000, 200, 400
_REACHES = (16, 8, 4, 2)  # costs, as multiples of the dearest start's


def _heads(log: Log, starts: Array, lengths: Array) -> Log:
    """The stretches of these lengths from these rows on."""
    starts, lengths = starts[lengths > 1], lengths[lengths > 1]
    rows = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return Log(log.states[rows], log.actions[rows], lengths, log.state_names, log.action_names, log.dt)


def thinned(log: Log) -> Log:
    """Evenly spread pieces of a long log."""
    if len(log.states) <= _MAX_ROWS:
        return log
    offsets = np.arange(len(log.states)) - np.repeat(log.starts, log.lengths)
    starts = np.flatnonzero(offsets % _PIECE == 0)
    lengths, every = np.diff(starts, append=len(offsets)), -(-len(offsets) // _MAX_ROWS)
    return _heads(log, starts[::every], lengths[::every])


def near_the_starts(settings: TensorSettings, log: Log, cost: Cost, low: Array, high: Array) -> tuple[Log, float]:
    """Each episode until it has wandered far beyond the starts, and the held-out error of a model without delays there.

    Random actions carry an unstable system to where no controller will go, and those rows spoil the fit where it
    matters. The region shrinks for as long as that clearly helps.
    """

    def error_on(part: Log) -> float:
        data = delay_transitions(part, 1)
        states = state_units(cost, data, data.x[data.first], scaled=True)
        return choose_model(settings, data, states, box_units(low, high)).error

    costs = cost(log.states, np.zeros_like(log.actions))
    offsets = np.arange(len(costs)) - np.repeat(log.starts, log.lengths)
    best, error, tried = log, error_on(log), len(costs)
    for reach in _REACHES if len(log.lengths) >= MANY_EPISODES else ():
        beyond = np.where(costs > reach * costs[log.starts].max(), offsets, len(costs))
        lengths = np.minimum(np.minimum.reduceat(beyond, log.starts), log.lengths)
        if error < ACCURATE / 5 or (lengths - 1).sum() < _LEAST_ROWS:
            break
        if lengths.sum() < 0.95 * tried:
            part, tried = _heads(log, log.starts, lengths), lengths.sum()
            if (trial := error_on(part)) < 0.8 * error:
                best, error = part, trial
    return best, error
