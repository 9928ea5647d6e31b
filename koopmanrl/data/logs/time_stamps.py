"""The time step of a log, and the steps that are not one time step long, from stamps that may be rounded."""

import numpy as np

from koopmanrl.core.arrays import Array

_LONG, _SHORT = 1.5, 0.5  # of the time step: halfway to a lost row, and to a repeated one


def regular_steps(time: Array, linked: Array) -> Array:
    """Which of the steps between rows (rows − 1,) are one time step long. Only `linked` steps can be.

    Stamps that are rounded more coarsely than the time step repeat and then jump, or mix steps of one and two units.
    Such a pattern is even, which lost rows are not.
    """
    regular = np.zeros(len(linked), bool)
    where = np.flatnonzero(linked)
    steps = time[where + 1] - time[where]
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
        regular[where[group]], coarsest = good, unit
    return regular


def _mean_step(steps: Array) -> float:
    return float(steps[steps < 2.5 * np.median(steps[steps > 0])].mean())


def _rounding_unit(steps: Array, rows: Array, dt: float) -> float:
    """The unit that the stamps are rounded to, if it is coarse enough to look like gaps or repeats, and else 0."""
    if not steps.any():
        return 0.0
    repeats = steps == 0
    if repeats.mean() > 0.1 or _evenly_spaced(repeats, rows):
        return float(np.median(steps[~repeats]))
    unit = float(np.median(steps[~repeats]))
    return unit if unit < dt and _evenly_spaced(np.round(steps / unit) == 2, rows) else 0.0


def _evenly_spaced(marked: Array, rows: Array) -> bool:
    """Whether the marked steps come at a steady interval within unbroken runs of `rows`."""
    index = np.flatnonzero(marked)
    intervals = np.diff(index)[np.diff(index) == np.diff(rows[index])]
    return len(intervals) >= 3 and bool(np.mean(np.abs(intervals - np.median(intervals)) <= 1) >= 0.9)
