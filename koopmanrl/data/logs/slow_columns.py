"""Columns that are logged at different rates. A model steps at that of its slowest state."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.coupling import coupling
from koopmanrl.data.segments import ages, latest

_ALONE = 0.8  # a column is sparse if this share of its readings have none in the next row...
_FEWEST = 8  # ...and at least so many
_HELD = 0.9  # readings are held if this share of their changes come at one interval...
_MOST_HELD = 50  # ...of at most so many rows
_STATIC = 0.95  # a state that so closely copies the steps of an action is held by that
_STEADY = 0.8  # of the intervals of an action that is logged by the clock, and not when it changes
_GAP = 1.5  # of a column's usual interval
_LONG_GAP = 10  # the same, for one that may be logged only when it changes


def resampled(
    values: Array, read: Array, apart: bool, n: int, time: Array, first: Array
) -> tuple[Array, Array, int] | None:
    """The rows at which the slowest state is read, all the values there, and that state. None if all keep one rate.

    Other states are interpolated. An action holds from each of its readings on, and is averaged over the step.
    `read` marks the cells that were logged, bad ones too. Columns are `apart` if each has stamps of its own.
    """
    counts = read.sum(axis=0)
    sparse = (read[:-1] & ~read[1:]).sum(axis=0) >= np.maximum(_ALONE * counts, _FEWEST)
    sparse |= apart & (counts < len(read))
    slowest = counts[:n].argmin()
    kept = read[:, slowest] if sparse[slowest] else _new_readings(values, n, first)
    if kept is None:
        if not sparse.any():
            return None
        # A row may be there only for an action with stamps of its own.
        kept = np.asarray(read[:, :n].any(axis=1) | ~read[:, sparse].any(axis=1))
    steps = np.nan_to_num(np.diff(time)).clip(0)
    clock = np.append(0, np.cumsum(np.where(first[1:], steps.max(), steps)))
    ready = np.ones_like(kept)
    columns = []
    for i, (column, known) in enumerate(zip(values.T, read.T, strict=True)):
        if sparse[i]:
            last = latest(known | first)
            ready &= known[last]  # an episode begins once every sparse column has been read
            column = _interpolated(column, known, last, clock, first) if i < n else _held(column, known, last, clock)
        columns.append(column[kept] if i < n else _means(column, clock, kept))
    return kept & ready, np.column_stack(columns)[ready[kept]], slowest


def _new_readings(values: Array, n: int, first: Array) -> Array | None:
    """Where the logger is quicker than all the sensors, and repeats each of their readings equally often."""
    changed = np.append(True, (values[1:, :n] != values[:-1, :n]).any(axis=1))
    intervals = np.diff(np.flatnonzero(changed))
    if len(intervals) < 2 * _FEWEST or not 1 < (usual := int(np.median(intervals))) <= _MOST_HELD:
        return None
    if np.mean(intervals % usual == 0) < _HELD or coupling(values[:, 0], values[:, n:]).max() > _STATIC:
        return None
    return ages(changed | first) % usual == 0


def _interpolated(state: Array, known: Array, last: Array, clock: Array, first: Array) -> Array:
    """Between the `last` reading and the next, unless a gap or the end of an episode parts them."""
    rows = np.flatnonzero(known)
    following = rows[(np.cumsum(known) - known).clip(max=len(rows) - 1)]
    near = clock[following] - clock[last] <= _GAP * np.median(np.diff(clock[known]))
    episode = np.cumsum(first)
    return np.where(near & (episode[following] == episode), np.interp(clock, clock[known], state[known]), np.nan)


def _held(action: Array, known: Array, last: Array, clock: Array) -> Array:
    """From the `last` reading on. An action that is logged by the clock is missing once its next is overdue."""
    intervals = np.diff(clock[known])
    usual = np.median(intervals) if len(intervals) else np.inf
    repeats = (np.diff(action[known]) == 0).any()  # which one that is logged when it changes never does
    by_the_clock = np.mean(np.isclose(intervals, usual, rtol=0.1)) > (0.5 if repeats else _STEADY)
    overdue = clock - clock[last] > (_GAP if repeats else _LONG_GAP) * usual
    return np.where(by_the_clock & overdue, np.nan, action[last])


def _means(held: Array, clock: Array, kept: Array) -> Array:
    """From each kept row to the next. They are taken about its value, so that a constant stays exact."""
    if kept.all():
        return held
    starts = np.flatnonzero(kept)
    weights = np.diff(clock, append=clock[-1]) + 1e-300
    changes = held - held[latest(kept)]
    return held[kept] + np.add.reduceat(changes * weights, starts) / np.add.reduceat(weights, starts)
