"""Rows that repeat when the system did not: a frozen sensor, or a row that was logged twice."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.coupling import coupling
from koopmanrl.data.segments import segments

_FROZEN = 8  # a frozen reading lasts so many rows...
_RARE = 4.0  # ...and so many times as long as nearly all others
_CATCHING_UP = 4.0  # it ends with a jump of so many times the steps that follow...
_PUSHED = 0.5  # ...or an action moves by so many standard deviations meanwhile...
_FEW = 5  # ...and there are no more such runs than this. Friction makes many.
_MOVING = 5.0  # of a state's resolution: so fast, it does not stand still for one row


def frozen_runs(values: Array, n: int, linked: Array) -> list[tuple[int, int, int]]:
    """The first row, the row after the last, and the column of each run of one value that the system did not make."""
    found = []
    for column, readings in enumerate(values.T[:n]):
        starts, lengths = segments(np.append(True, (np.diff(readings) != 0) | ~linked))
        long = lengths >= max(_FROZEN, _RARE * np.quantile(lengths, 0.95, method="lower"))
        long &= (readings[starts] > np.nanmin(readings)) & (readings[starts] < np.nanmax(readings))  # not at a stop
        for start, stop in np.c_[starts, starts + lengths][long].tolist():
            pushed = long.sum() <= _FEW and _ignores_a_push(readings, values[:, n:], start, stop)
            if pushed or (start and linked[start - 1] and _catches_up(readings, linked, stop)):
                found.append((start, stop, column))
    return sorted(found)


def _catches_up(readings: Array, linked: Array, stop: int) -> bool:
    steps = np.abs(np.diff(readings[stop - 1 : stop + _FROZEN]))
    if len(steps) < 3 or not linked[stop - 1]:
        return False
    resolution = np.nanmin(np.diff(np.unique(readings[max(0, stop - 1000) : stop + 1000])))
    return steps[0] > _CATCHING_UP * max(np.median(steps[1:]), steps[1], resolution)


def _ignores_a_push(readings: Array, actions: Array, start: int, stop: int) -> bool:
    """For much longer than the readings elsewhere take to answer that action."""
    pushed = np.abs(actions[start:stop] - actions[start]) > _PUSHED * np.nanstd(actions, axis=0)
    waits = np.logical_or.accumulate(pushed).sum(axis=0)
    responses = zip(waits, coupling(readings, actions), strict=True)
    return any(wait > 2 * response[: wait + 2].argmax() + _FROZEN // 2 for wait, response in responses)


def doubled_rows(values: Array, n: int, time: Array | None, linked: Array) -> Array:
    """Which rows repeat the one before, stamp and all. `linked` says which rows may lead to the next."""
    repeats = linked if time is None else linked & (time[1:] == time[:-1])
    same = repeats & (values[1:] == values[:-1]).all(axis=1)
    # If no other stamp repeats, they are not merely rounded.
    if same.any() and (time is None or same.sum() < repeats.sum()):
        steps = np.abs(np.diff(values[:, :n], axis=0))
        steps = (steps / steps.min(axis=0, where=steps > 0, initial=np.inf)).max(axis=1)  # in each state's resolution
        fast = (steps > _MOVING) & linked
        moving = np.pad(fast[:-2] & fast[2:], 1)[: len(fast)]
        # Rounded noise repeats a row now and then, but more often it comes near to that. And where every other row is
        # a copy, the logger is simply quicker than the sensors.
        near = moving & (steps < 1.5) & ~same
        same &= moving
        same &= near.sum() <= same.sum() < len(values) / 4
    return np.append(False, same)
