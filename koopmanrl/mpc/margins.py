"""Stability margins, from a loop's sensitivity at the plant's input."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.mpc.linear_loop import LinearLoop

_POWER_ROUNDS = 7


def disk_peaks(loop: LinearLoop) -> Array:
    """For each member, the peak p of |S − ½| over the frequencies: the inverse of the balanced disk margin.

    A stable loop stays so if the gain of each action is multiplied or divided by anything up to (2p + 1)/(2p − 1).
    """
    m = loop.sensitivity.shape[-1]
    sizes = np.abs(loop.sensitivity - np.eye(m) / 2) + 1e-12
    # The Perron root bounds the structured singular value, whatever the units of the actions.
    vector = np.ones(sizes.shape[:-1])
    for _ in range(_POWER_ROUNDS if m > 1 else 1):
        last = vector
        vector = np.einsum("...ij,...j->...i", sizes, last)
    return (vector / last).max(axis=(1, 2))


def loop_gains(loop: LinearLoop) -> Array:
    """(members, m, frequencies): of the loop broken at each action, with the other loops closed."""
    return (1 / np.diagonal(loop.sensitivity, axis1=2, axis2=3) - 1).swapaxes(1, 2)


def classical_margins(loop: LinearLoop) -> Array:
    """(members, 3): the factors to which the gain may fall and rise, and the steps of delay that may be added.

    Each is that of the action for which it is least.
    """
    with np.errstate(all="ignore"):
        gains = loop_gains(loop)
        factors = -1 / np.concatenate([_at_zeros(gains.imag, gains.real), gains.real[..., -1:]], axis=-1)
        level = np.log(np.abs(gains))
        delays = np.angle(-_at_zeros(level, gains)) % (2 * np.pi) / _at_zeros(level, loop.frequencies)
    lowest = factors.max(axis=(1, 2), where=factors < 1, initial=0.0)
    highest = factors.min(axis=(1, 2), where=factors > 1, initial=np.inf)
    return np.c_[lowest, highest, delays.min(axis=(1, 2), where=delays >= 0, initial=np.inf)]


def _at_zeros(curve: Array, values: Array) -> Array:
    """The values where the curve crosses zero between two frequencies, and NaN where it does not."""
    before = curve[..., :-1]
    after = curve[..., 1:]
    share = np.where(before * after < 0, before / (before - after), np.nan)
    return values[..., :-1] + share * np.diff(values)
