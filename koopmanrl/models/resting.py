"""Where the learnt model rests most cheaply, and the regulator of its linearisation there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.policies.linear import differentiate, half_hessian, riccati
from koopmanrl.tasks.cost import Cost

Batched = Callable[[Array], Array]  # of rows (z, a)


@dataclass(frozen=True)
class Regulator:
    """a = rest action − gain·e, with the cost-to-go slope·e + eᵀ·curvature·e, where e = z − rest state."""

    gain: Array
    slope: Array
    curvature: Array
    discount: float


def cheapest_state(cost: Cost, data: Transitions) -> Array:
    """Where the cost is least; along directions that it does not see, the middle of the data."""
    n, middle = data.x.shape[1], np.hstack([data.x, data.u]).mean(axis=0)
    if cost.source == "given":  # it is centred on its target
        return cost.units.centre[:n]
    if cost.bumps is not None or cost.error > 1e-3:  # such a fit cannot be trusted far from the data
        costs = cost(data.x, np.tile(middle[n:], (len(data), 1)))
        return np.asarray(data.x[np.argsort(costs, kind="stable")[: max(1, len(data) // 50)]].mean(axis=0))
    spread = np.hstack([data.x, data.u]).std(axis=0) + 1e-300
    matrix = cost.matrix_in(Standardiser(middle[:n], spread[:n]), Standardiser(middle[n:], spread[n:]))
    curvatures, directions = np.linalg.eigh(matrix[1:, 1:])
    seen = curvatures > 1e-7 * curvatures.max() + 1e-13 * np.abs(matrix).max()
    shift = directions[:, seen] @ (directions[:, seen].T @ matrix[1:, 0] / curvatures[seen])
    return np.asarray((middle - spread * shift)[:n])


def _convex(curvature: Array, floor: float) -> Array:
    """The nearest symmetric matrix whose eigenvalues are at least `floor` of the largest (or are 1, if none counts)."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    least = floor * values.max() if values.max() > 1e-6 else 1.0
    return np.asarray(vectors * np.maximum(values, least) @ vectors.T)


def _curvature(increment: Batched, cost: Batched, point: Array) -> Array:
    """Half the Hessian of the cost along steady states: that of the Lagrangian, since they lie on a curved set."""
    steps = np.full(len(point), 1e-3)
    slope = differentiate(lambda rows: cost(rows)[:, None], point, steps)[0]
    multipliers = np.linalg.lstsq(differentiate(increment, point, steps).T, -slope, rcond=1e-4)[0]
    return half_hessian(lambda rows: cost(rows) + increment(rows) @ multipliers, point, 100 * steps)


def steady_state(increment: Batched, cost: Batched, low: Array, high: Array) -> Array:
    """The cheapest (z, a) in the box with z′ = z, by Gauss–Newton steps on a stiff penalty, from the origin."""
    point, steps = np.zeros(len(low)).clip(low, high), np.full(len(low), 1e-3)
    unit = np.abs(half_hessian(cost, point, 100 * steps)).max() + 1e-6 * abs(cost(point[None])[0]) + 1e-300
    stiffness = 1e3 / (np.linalg.norm(differentiate(increment, point, steps), axis=1) + 1e-9)
    for _ in range(20):
        jacobian = stiffness[:, None] * differentiate(increment, point, steps)
        slope = differentiate(lambda rows: cost(rows)[:, None], point, steps)[0] / unit / 2
        slope += jacobian.T @ (stiffness * increment(point[None])[0])
        matrix = _convex(_curvature(increment, cost, point) / unit, 1e-4) + jacobian.T @ jacobian
        free = ~(((point <= low) & (slope > 0)) | ((point >= high) & (slope < 0)))
        move = np.zeros_like(point)
        move[free] = -np.linalg.solve(matrix[np.ix_(free, free)], slope[free])
        point = (point + move / max(1.0, np.abs(move).max())).clip(low, high)
        if np.abs(move).max() < 1e-9:
            break
    return point


def regulator(increment: Batched, cost: Batched, rest: Array, discount: float, exact_cost: bool) -> Regulator | None:
    """The fixed point of value iteration through the tensor's linearisation at `rest`, if there is one."""
    steps = np.full(len(rest), 1e-3)
    jacobian = differentiate(increment, rest, steps)
    n = len(jacobian)
    jacobian[:, :n] += np.eye(n)
    curvature = _convex(_curvature(increment, cost, rest), 1e-9 if exact_cost else 1e-3)
    try:
        gain, p = riccati(jacobian, curvature, discount)
        # Holding a steady action has a price, so the cost-to-go has a slope at the resting point.
        pull, closed = differentiate(lambda rows: cost(rows)[:, None], rest, steps)[0], np.vstack([np.eye(n), -gain])
        slope = np.linalg.solve(np.eye(n) - discount * (jacobian @ closed).T, closed.T @ pull)
    except (np.linalg.LinAlgError, ValueError):
        return None
    return Regulator(gain, slope, p, discount) if np.isfinite(gain).all() else None
