"""States that are angles, and wrap. A model is fitted to them unwrapped."""

from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, as_unit, nearest_turn
from koopmanrl.data.logs.coupling import coupling
from koopmanrl.data.logs.log import Log

_ANGLES = (2 * np.pi, 360.0)
_OTHER_TURNS = (1.0, 100.0, 400.0, 1000.0, 2000.0, 3600.0, 4000.0, *2.0 ** np.arange(8, 25))  # revolutions and counts
_SLACK = 0.02  # of a turn: how far noise may take a reading beyond it
_COVERED = 0.7  # of a turn: how much a wrap must span
_SMOOTH = 0.8  # this share of the wraps must unwrap to a step...
_ORDINARY = 0.99  # ...within twice this quantile of the other steps
_SWITCHED = 0.5  # a state whose steps correlate so with an action's is switched by it


def period_of(readings: Array, actions: Array, linked: Array) -> float:
    """The turn of a state that wraps, and else 0."""
    steps = np.diff(readings)[linked]
    if np.abs(steps).max() < _COVERED:
        return 0.0
    low, high = np.quantile(readings[np.append(linked, False)], [0.001, 0.999])
    for period in _ANGLES + _OTHER_TURNS:
        if not any(start - _SLACK <= low / period and high / period <= start + 1 + _SLACK for start in (0, -0.5)):
            continue
        wraps = np.abs(steps) > period / 2
        if not wraps.any() or wraps.mean() > 0.5:
            continue
        unwrapped = nearest_turn(steps, 0.0, period)
        usual = min(2 * np.quantile(np.abs(steps[~wraps]), _ORDINARY), (1 - _COVERED) * period)
        smooth = usual > 0 and np.mean(np.abs(unwrapped[wraps]) <= usual) >= _SMOOTH
        # A tank that is dumped when it is full falls like a count that wraps, but it never jumps up.
        both_ways = steps[wraps].min() < 0 < steps[wraps].max()
        if smooth and (period in _ANGLES or period > 255 or both_ways):
            # A quick plant under an action that switches also jumps from end to end, but it does not pass through.
            steady = np.diff(np.sign(unwrapped)) == 0
            passes = (steady[:-1] & steady[1:])[wraps[1:-1]]
            through = passes.sum() >= _SMOOTH * max(1, len(passes))
            return float(period) if through or coupling(readings, actions).max() < _SWITCHED else 0.0
    return 0.0


def in_one_turn(log: Log, middle: Array | None = None) -> Log:
    """With each segment of each angle moved by whole turns, to lie about `middle`, or else about the circular mean."""
    if log.periods is None:
        return log
    if middle is None:
        turns = as_unit(log.periods) / (2 * np.pi)
        middle = turns * np.angle(np.exp(1j * log.states / turns).mean(axis=0))
    means = np.add.reduceat(log.states, log.starts) / log.lengths[:, None]
    return replace(log, states=log.states + np.repeat(nearest_turn(means, middle, log.periods) - means, log.lengths, 0))
