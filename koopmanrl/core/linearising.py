"""Jacobians and Hessians by finite differences, and the linear-quadratic regulator that they give."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array


def riccati(jacobian: Array, curvature: Array, discount: float = 1.0) -> tuple[Array, Array]:
    """The gain (m, n) and cost-to-go matrix (n, n) for x′ = jacobian·(x, u) and the cost (x, u)ᵀ·curvature·(x, u)."""
    n = len(jacobian)
    a = np.sqrt(discount) * jacobian[:, :n]
    b = np.sqrt(discount) * jacobian[:, n:]
    curvature = (curvature + curvature.T) / 2
    q = curvature[:n, :n]
    r = curvature[n:, n:]
    cross = curvature[:n, n:]
    p = scipy.linalg.solve_discrete_are(a, b, q, r, s=cross)
    return np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a + cross.T), p


def differentiate(function: Callable[[Array], Array], point: Array, steps: Array) -> Array:
    """The Jacobian (outputs, inputs) by central differences, of a function batched over rows."""
    return ((function(point + np.diag(steps)) - function(point - np.diag(steps))) / (2 * steps[:, None])).T


def half_hessian(function: Callable[[Array], Array], point: Array, steps: Array) -> Array:
    """Half the Hessian of a scalar function batched over rows: exact for a quadratic."""
    a = np.diag(steps)[:, None]
    b = np.diag(steps)[None]
    corners = [function((point + offset).reshape(-1, len(point))) for offset in (a + b, a - b, b - a, -a - b)]
    return (corners[0] - corners[1] - corners[2] + corners[3]).reshape(len(point), -1) / (8 * np.outer(steps, steps))
