"""A linear model that holds near a point, and its regulator. All is in scaled units."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.linearising import riccati
from koopmanrl.koopman_tensor.least_squares import ridge_solve

_PENALTY = 1e-8
_DISCOUNT = 0.9999  # the constant is a state that never decays, so some discount is needed


def nearness(e: Array, a: Array, share: float) -> Array:
    """The weight of each row, from its offsets from the point. The nearest `share` of the rows count about the same.

    What a linear model misses grows as the square of the distance.
    """
    squares = np.vecdot(e, e) + np.vecdot(a, a)
    return np.asarray(1 / (squares + np.quantile(squares, share) + np.finfo(float).tiny))


def linear_step(e: Array, a: Array, e_next: Array, weight: Array, wariness: float = 0.0) -> Array:
    """The matrix (n, 1 + n + m) that gives e′ from (1, e, a). Directions that the rows do not show decay at once.

    So do those that show less than `wariness` rows' worth of what the fit misses: they would only mimic nonlinearity.
    """
    design = np.c_[np.ones(len(e)), e, a] * weight[:, None]
    gram, targets = design.T @ design, e_next * weight[:, None]
    moments, least = design.T @ targets, _PENALTY * gram.diagonal()[1:].mean()
    misses = design @ ridge_solve(gram, moments, _PENALTY, least) - targets
    penalty = np.full(len(gram), least)
    penalty[1 : 1 + e.shape[1]] += wariness * np.square(misses).sum(axis=1).mean()
    return ridge_solve(gram, moments, _PENALTY, penalty).T


def linear_law(step: Array, cost: Array) -> Array | None:
    """The law (m, 1 + n) that gives the best a from (1, e), for a cost that is a quadratic form in (1, e, a)."""
    try:
        gain = riccati(np.vstack([np.eye(1, step.shape[1]), step]), cost, _DISCOUNT)[0]
    except (np.linalg.LinAlgError, ValueError):
        return None
    return -gain if np.isfinite(gain).all() else None
