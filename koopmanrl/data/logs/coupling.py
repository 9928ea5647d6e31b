"""How closely the steps of a state copy those of an action."""

import numpy as np

from koopmanrl.core.arrays import Array

_ROWS = 50_000
_LONGEST_DELAY = 200


def coupling(state: Array, actions: Array) -> Array:
    """(actions, delays): the size of the cross-correlation of their first differences."""
    steps = np.nan_to_num(np.diff(np.c_[state, actions][:_ROWS], axis=0)).T
    spectra = np.fft.rfft(steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300), 2 * steps.shape[1])
    return np.abs(np.fft.irfft(spectra[0] * spectra[1:].conj())[:, :_LONGEST_DELAY])
