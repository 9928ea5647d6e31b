"""The Koopman tensor that contains a NARX model of the measured states."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.koopman_tensor.tensor import as_tensor, lifted_design

_PENALTY = 1e-12


def decoder_of(phi: Dictionary, width: int) -> Array:
    """(width, |φ|), for a dictionary that begins with 1 and the point."""
    units = phi.input_units(width)
    return np.hstack([units.centre[:, None], np.diag(units.scale), np.zeros((width, phi.size(width) - width - 1))])


def koopman_matrix(
    phi: Dictionary, psi: Dictionary, coefficients: Array, state_history: int, data: Transitions
) -> Array:
    """K, whose rows for x′ are the `coefficients` (|ψ|·|φ|, n) on ψ ⊗ φ, and whose rows for the delays are shifts.

    The rest are fitted on the transitions of z, with a slight pull towards no change where those leave them open.
    """
    n = coefficients.shape[1]
    width = data.x.shape[1]
    m = data.u.shape[1]
    units = phi.input_units(width)
    decoder = decoder_of(phi, width)
    size = phi.size(width)
    past = state_history * n
    after = np.zeros((len(coefficients), width))
    after[:, :n] = coefficients
    after[:size, n:past] = decoder[: past - n].T
    if width > past:
        actions = psi.input_units(m)
        after[0, past : past + m] = actions.centre
        after[size : size * (m + 1) : size, past : past + m] = np.diag(actions.scale)
        after[:size, past + m :] = decoder[past : width - m].T
    after[0] -= units.centre
    solution = np.hstack([np.eye(len(after), 1), after / units.scale])
    if size > width + 1:
        features = phi(data.x)
        design = lifted_design(features, psi(data.u))
        changes = ridge_fit(design, phi(data.x_next) - features, _PENALTY)
        solution = np.hstack([solution, (changes + np.eye(*changes.shape))[:, width + 1 :]])
    return as_tensor(solution)
