"""A reduced-order model of many states: linear in their principal components, and most accurate near a setpoint."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.models.embedding import decoder_of
from koopmanrl.models.model import Choice, Model
from koopmanrl.models.narx import Structure
from koopmanrl.models.pca import PrincipalComponents

LOST_VARIANCE = 1e-9
_NEAR_SHARE = 0.2  # of the rows: those nearest to the setpoint count about the same
_PENALTY = 1e-8
# A direction that the data shows less than so many rows' worth of the fit's residual would only mimic nonlinearity.
# The ridge makes it decay at once.
_DOUBTFUL_ROWS = 100.0


def reduced_model(data: Transitions, setpoint: Array, actions: Standardiser) -> Model:
    """By weighted least squares, as in DMD with control."""
    components = PrincipalComponents.leading(data, LOST_VARIANCE)
    y = components(data.x)
    centre = components(setpoint)
    # One unit serves all components, so that weak ones stay weak.
    units = Standardiser(centre, np.full_like(centre, np.linalg.norm(root_mean_square(y - centre)) or 1.0))
    step, error = _local_fit(units(y), actions(data.u), units(components(data.x_next)))

    n = len(centre)
    m = len(actions.scale)
    matrices = np.zeros((1 + n, 1 + n, 1 + m))
    matrices[0, 0, 0] = 1
    matrices[1:, :, 0] = step[:, : 1 + n]
    matrices[1:, 0, 1:] = step[:, 1 + n :]
    tensor = KoopmanTensor(Monomials(1, **vars(units)), Monomials(1, **vars(actions)), "ridge")
    tensor = tensor.filled(matrices, decoder_of(tensor.state_dictionary, n), m, None)
    return Model(components.tensor(tensor), error=error, choice=Choice(Structure(1), False, len(data)))


def _local_fit(e: Array, a: Array, e_next: Array) -> tuple[Array, float]:
    """The matrix (n, 1 + n + m) that gives e′ from (1, e, a), and its weighted error relative to a step.

    The error of a linear model grows as the square of the distance, so a row's weight falls likewise.
    """
    squares = np.vecdot(e, e)[:, None]
    weight = 1 / (squares + np.quantile(squares, _NEAR_SHARE) + np.finfo(float).tiny)
    design = np.c_[np.ones(len(e)), e, a] * weight
    targets = e_next * weight
    gram = design.T @ design
    moments = design.T @ targets
    penalty = np.full(len(gram), _PENALTY * gram.diagonal()[1:].mean())
    residuals = design @ ridge_solve(gram, moments, _PENALTY, penalty) - targets
    penalty[1 : 1 + e.shape[1]] += _DOUBTFUL_ROWS * np.square(residuals).sum(axis=1).mean()
    error = np.linalg.norm(residuals) / (np.linalg.norm(targets - e * weight) or 1.0)
    return ridge_solve(gram, moments, _PENALTY, penalty).T, float(error)
