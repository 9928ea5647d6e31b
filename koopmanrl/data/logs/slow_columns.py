"""Columns that are logged at different paces. A model steps at that of its slowest state."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.coupling import coupling

_ALONE, _FEWEST = 0.8, 8  # a column is sparse if this share of its readings, and so many, have none in the next row
_HELD, _MOST_HELD = 0.9, 50  # readings are held if this share of their changes come at one interval, of at most so many
_STATIC = 0.95  # a state that so closely copies the steps of an action is held by that
_STEADY = 0.8  # of the intervals of an action that is logged by the clock, and not when it changes
_GAP, _LONG_GAP = 1.5, 10  # of a column's usual interval; and of one's that may be logged only when it changes


def at_the_pace_of_the_states(
    values: Array, read: Array, apart: bool, n: int, time: Array | None, first: Array
) -> tuple[Array, Array, int] | None:
    """The rows at which the slowest state is read, all the values there, and that state. None if all keep one pace.

    Other states are interpolated. An action holds from each of its readings on, and is averaged over the step.
    `read` marks the cells that were logged, bad ones too. Columns are `apart` if each has stamps of its own.
    """
    sparse = np.asarray((read[:-1] & ~read[1:]).sum(axis=0) >= np.maximum(_ALONE * read.sum(axis=0), _FEWEST))
    sparse |= apart & ~read.all(axis=0)
    slowest = int(read[:, :n].sum(axis=0).argmin())
    kept = read[:, slowest] if sparse[slowest] else _new_readings(values, n, first)
    if kept is None and not sparse.any():
        return None
    if kept is None:  # a row may be there only for an action with stamps of its own
        kept = np.asarray(read[:, :n].any(axis=1) | ~read[:, sparse].any(axis=1))
    steps = np.ones(len(values) - 1) if time is None else np.nan_to_num(np.diff(time)).clip(0)
    clock, episode = np.r_[0, np.cumsum(np.where(first[1:], steps.max(), steps))], np.cumsum(first)
    columns = []
    for i, column in enumerate(values.T):
        latest = np.maximum.accumulate(np.where(read[:, i] | first, np.arange(len(values)), 0))
        if i >= n:
            columns.append(_means(_held(column, latest, clock, read[:, i]) if sparse[i] else column, clock, kept))
        elif sparse[i]:
            known = np.flatnonzero(read[:, i])
            following = known[np.searchsorted(known, np.flatnonzero(kept)).clip(max=len(known) - 1)]
            near = clock[following] - clock[latest[kept]] <= _GAP * np.median(np.diff(clock[known]))
            between = near & read[latest[kept], i] & (episode[following] == episode[kept]) & (following >= latest[kept])
            columns.append(np.where(between, np.interp(clock[kept], clock[known], column[known]), np.nan))
        else:
            columns.append(column[kept])
    filled = np.column_stack(columns)
    # An episode begins once every sparse column has been read.
    waiting = np.array([np.maximum.accumulate(episode * each) < episode for each in read[:, sparse].T], bool)
    ready = np.asarray(~waiting.reshape(-1, len(values)).any(axis=0))
    return kept & ready, filled[ready[kept]], slowest


def _new_readings(values: Array, n: int, first: Array) -> Array | None:
    """Where the logger is quicker than all the sensors, and repeats each of their readings equally often."""
    states = values[:, :n]
    changed = np.insert((states[1:] != states[:-1]).any(axis=1), 0, True)
    intervals = np.diff(np.flatnonzero(changed))
    if len(intervals) < 2 * _FEWEST or not 1 < (usual := int(np.median(intervals))) <= _MOST_HELD:
        return None
    if np.mean(intervals % usual == 0) < _HELD or coupling(states[:, 0], values[:, n:]) > _STATIC:
        return None
    rows = np.arange(len(states))
    return np.asarray((rows - np.maximum.accumulate(rows * (changed | first))) % usual == 0)


def _held(action: Array, latest: Array, clock: Array, read: Array) -> Array:
    """Until its next reading. One that is logged by the clock is missing once that is overdue."""
    intervals = np.diff(clock[read])
    usual = np.median(intervals) if len(intervals) else np.inf
    repeats = (np.diff(action[read]) == 0).any()  # which one that is logged when it changes never does
    by_the_clock = np.mean(np.isclose(intervals, usual, rtol=0.1)) > (0.5 if repeats else _STEADY)
    overdue = clock - clock[latest] > (_GAP if repeats else _LONG_GAP) * usual
    return np.where(by_the_clock & overdue, np.nan, action[latest])


def _means(held: Array, clock: Array, kept: Array) -> Array:
    """From each kept row to the next."""
    if kept.all():
        return held
    starts, weights = np.flatnonzero(kept), np.diff(clock, append=clock[-1]) + 1e-300
    changes = held - np.repeat(np.r_[0, held[starts]], np.diff(starts, prepend=0, append=len(held)))
    return np.asarray(held[starts] + np.add.reduceat(changes * weights, starts) / np.add.reduceat(weights, starts))
