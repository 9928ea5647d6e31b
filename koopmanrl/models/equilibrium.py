"""A model's cheapest equilibrium, and the regulator of its linearisation there. All is in scaled units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.linearising import differentiate, half_hessian, riccati

Batched = Callable[[Array], Array]  # of rows (z, a)

_GRADIENT_STEP = 1e-3  # of central differences
_CURVATURE_STEP = 0.1
_STIFFNESS = 1e3  # of the penalty on moving, against a cost whose curvature is 1
_NEWTON_STEPS = 20
_CONVERGED = 1e-9
_WEAK = 1e-4  # of the largest: a weaker direction is given this curvature, or left out of a least-squares fit
# The least curvature that the regulator sees, as a share of the largest: where the cost is exact, and where it is not.
_EXACT_CURVATURE = 1e-9
_FITTED_CURVATURE = 1e-3
_FLAT = 1e-6  # a curvature below this, in typical costs, is none


@dataclass(frozen=True)
class Regulator:
    """a = a_eq − gain·e, with the cost-to-go gradient·e + eᵀ·curvature·e, where e = z − z_eq."""

    gain: Array
    gradient: Array
    curvature: Array
    discount: float


def steady_state(increment: Batched, cost: Batched, low: Array, high: Array) -> Array:
    """The cheapest (z, a) in the box with z′ = z, by Gauss–Newton steps on a stiff penalty, from the origin."""
    point = np.zeros(len(low)).clip(low, high)
    unit = np.abs(_half_hessian(cost, point)).max() + _FLAT * abs(cost(point[None])[0])
    unit = unit or 1.0
    stiffness = _STIFFNESS / (np.linalg.norm(_jacobian(increment, point), axis=1) + _CONVERGED)
    for _ in range(_NEWTON_STEPS):
        jacobian = stiffness[:, None] * _jacobian(increment, point)
        gradient = _gradient(cost, point) / unit / 2 + jacobian.T @ (stiffness * increment(point[None])[0])
        matrix = _convex(_steady_curvature(increment, cost, point) / unit, _WEAK) + jacobian.T @ jacobian
        pinned = ((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0))
        move = np.zeros_like(point)
        move[~pinned] = -np.linalg.solve(matrix[np.ix_(~pinned, ~pinned)], gradient[~pinned])
        point = (point + move / max(1.0, np.abs(move).max())).clip(low, high)
        if np.abs(move).max() < _CONVERGED:
            break
    return point


def regulator(
    increment: Batched, cost: Batched, equilibrium: Array, discount: float, exact_cost: bool
) -> Regulator | None:
    """The fixed point of value iteration through the linearisation at `equilibrium`, if there is one."""
    jacobian = _jacobian(increment, equilibrium)
    n = len(jacobian)
    jacobian[:, :n] += np.eye(n)
    try:
        gain, curvature = riccati(jacobian, cost_curvature(increment, cost, equilibrium, exact_cost), discount)
        # Holding a steady action has a price, so the cost-to-go has a gradient at the equilibrium.
        closed = np.vstack([np.eye(n), -gain])
        gradient = np.linalg.solve(
            np.eye(n) - discount * (jacobian @ closed).T, closed.T @ _gradient(cost, equilibrium)
        )
    except (np.linalg.LinAlgError, ValueError):
        return None
    return Regulator(gain, gradient, curvature, discount) if np.isfinite(gain).all() else None


def cost_curvature(increment: Batched, cost: Batched, equilibrium: Array, exact_cost: bool) -> Array:
    return _convex(
        _steady_curvature(increment, cost, equilibrium), _EXACT_CURVATURE if exact_cost else _FITTED_CURVATURE
    )


def _jacobian(function: Batched, point: Array) -> Array:
    return differentiate(function, point, np.full(len(point), _GRADIENT_STEP))


def _gradient(cost: Batched, point: Array) -> Array:
    return _jacobian(lambda rows: cost(rows)[:, None], point)[0]


def _half_hessian(cost: Batched, point: Array) -> Array:
    return half_hessian(cost, point, np.full(len(point), _CURVATURE_STEP))


def _steady_curvature(increment: Batched, cost: Batched, point: Array) -> Array:
    """Half the Hessian of the cost along steady states: that of the Lagrangian, since they lie on a curved set."""
    multipliers = np.linalg.lstsq(_jacobian(increment, point).T, -_gradient(cost, point), rcond=_WEAK)[0]
    return _half_hessian(lambda rows: cost(rows) + increment(rows) @ multipliers, point)


def _convex(curvature: Array, floor: float) -> Array:
    """The nearest symmetric matrix whose eigenvalues are at least `floor` of the largest (or are 1, if none counts)."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    least = floor * values.max() if values.max() > _FLAT else 1.0
    return vectors * np.maximum(values, least) @ vectors.T
