"""The time step of a log, and the steps that are not one time step long, from stamps that may be rounded."""

import numpy as np

from koopmanrl.core.arrays import Array

RESTARTS = 0.35  # the share of the steps at which time may go the other way
_LONG = 1.5  # of the time step: halfway to a lost row
_SHORT = 0.5  # halfway to a repeated one
_BLOCK = 12  # steps over which the rate is taken...
_STAMPS = 40  # ...or so many units of stamps that repeat
_SAME_RATE = 0.05  # rates differ by more than this share...
_JITTERS = 5.0  # ...and by so many times the usual difference of neighbouring blocks


def at_the_usual_rate(time: Array, linked: Array) -> Array:
    """The `linked` steps, without those of any part of the log that was taken faster or slower than most."""
    steps = np.diff(time)[linked]
    moving = np.mean(steps > 0) if len(steps) else 0.0
    size = _BLOCK if moving > 0.9 else int(_STAMPS / max(moving, 1e-9))
    if len(steps) < 4 * size:
        return linked
    blocks = steps[: len(steps) // size * size].reshape(-1, size)
    if moving > 0.9:  # Lost rows change a block's mean, and coarse stamps its median. Only another rate changes both.
        rates = [blocks.mean(axis=1), np.median(blocks, axis=1)]
    else:
        rates = [np.where(blocks > _LONG * np.median(steps[steps > 0]), 0, blocks).mean(axis=1)]
    usual = np.zeros(len(blocks), bool)
    for rate in np.log(np.maximum(rates, 1e-300)):
        tolerance = max(_SAME_RATE, _JITTERS * np.median(np.abs(np.diff(rate))))
        ranked = np.sort(rate)
        alike = np.searchsorted(ranked, ranked + tolerance, "right") - np.arange(len(ranked))
        usual |= np.abs(rate - ranked[alike.argmax() + alike.max() // 2]) <= tolerance
    others = np.convolve(~usual, [1, 1, 1], "same") > 1  # a block by itself is a burst of lost rows
    others = np.convolve(others & ~usual, [1, 1, 1], "same") > 0  # the rate changed within one of its neighbours
    kept = linked.copy()
    kept[linked] = ~others[np.minimum(np.arange(len(steps)) // size, len(blocks) - 1)]
    return kept


def regular_steps(time: Array, linked: Array) -> Array:
    """Which of the steps between rows (rows − 1,) are one time step long. Only `linked` steps can be.

    Stamps that are rounded more coarsely than the time step repeat and then jump, or mix steps of one and two units.
    Such a pattern is even, which lost rows are not.
    """
    regular = np.zeros_like(linked)
    where = np.flatnonzero(linked)
    steps = np.diff(time)[where]
    if not (steps > 0).any():
        return regular
    # Stamps with a fixed number of digits are rounded alike within each power of ten.
    size = np.maximum(np.abs(time[where]), np.abs(time[where + 1]))
    decade = np.floor(np.log10(np.maximum(size * (1 - 1e-12), 1e-30))).astype(np.int16)
    groups = [np.flatnonzero(decade == value) for value in np.unique(decade)]
    estimates = sorted((_mean_step(steps[group]), len(group)) for group in groups if steps[group].any())
    weights = np.cumsum([count for _, count in estimates])
    dt = estimates[np.searchsorted(weights, weights[-1] / 2)][0]
    coarsest = 0.0
    for group in reversed(groups):
        local = steps[group]
        good = (local > _SHORT * dt) & (local < _LONG * dt)
        # A decade with too few stamps to show its pattern may share the rounding of the one above.
        shared = coarsest and np.allclose(local / coarsest, np.round(local / coarsest), atol=0.01)
        unit = coarsest if shared else _rounding_unit(local, where[group], dt)
        if unit:
            units = np.round(local / unit)
            good |= (units >= np.floor(dt / unit)) & (units <= np.ceil(dt / unit))
        regular[where[group]] = good
        coarsest = unit
    return regular


def _mean_step(steps: Array) -> float:
    return steps[steps < 2.5 * np.median(steps[steps > 0])].mean()


def _rounding_unit(steps: Array, rows: Array, dt: float) -> float:
    """The unit that the stamps are rounded to, if it is coarse enough to look like gaps or repeats, and else 0."""
    if not steps.any():
        return 0.0
    repeats = steps == 0
    unit = np.median(steps[~repeats])
    if repeats.mean() > 0.1 or _evenly_spaced(repeats, rows):
        return unit
    return unit if unit < dt and _evenly_spaced(np.round(steps / unit) == 2, rows) else 0.0


def _evenly_spaced(marked: Array, rows: Array) -> bool:
    """Whether the marked steps come at a steady interval within unbroken runs of `rows`."""
    intervals = np.diff(np.flatnonzero(marked))
    intervals = intervals[intervals == np.diff(rows[marked])]
    return len(intervals) >= 3 and np.mean(np.abs(intervals - np.median(intervals)) <= 1) >= 0.9
