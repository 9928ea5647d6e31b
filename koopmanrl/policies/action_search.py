"""Minimising a polynomial of the action over a box, for many states at once."""

from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.koopman_tensor import Dictionary

_MAX_GRID = 16_384
_SCATTERED_ACTIONS = 4096
MAX_SWEEPS = 100
# Of a search along an axis.
OFFSETS = np.linspace(-1, 1, 9)
FINEST_REACH = 1e-7


def action_set(low: Array, high: Array, per_action: int) -> Array:
    """The product grid while it is small; beyond that, evenly scattered (Sobol) points. Shape (actions, m)."""
    if is_grid(len(low), per_action):
        axes = np.meshgrid(*np.linspace(low, high, per_action).T, indexing="ij")
        return np.stack(axes, axis=-1).reshape(-1, len(low))
    from scipy.stats import qmc

    return low + (high - low) * qmc.Sobol(len(low), scramble=False).random(_SCATTERED_ACTIONS)


def is_grid(m: int, per_action: int) -> bool:
    return m == 1 or per_action**m <= _MAX_GRID


def minimise_quadratic(coefficients: Any, low: list[float], high: list[float], tolerance: float = 1e-9) -> list[Any]:
    """The minimiser of a quadratic over a box: in closed form for one action, by exact coordinate steps for several.

    `coefficients` has one entry per monomial of degree up to 2, and the result one per action. The entries are floats
    for a single state, or arrays for a batch.
    """
    m = len(low)
    single = isinstance(coefficients[0], float)
    if m > 1:
        columns = np.array(coefficients, np.float64).reshape(len(coefficients), -1)
        actions = _by_coordinates(np.ascontiguousarray(columns.T), np.array(low), np.array(high), tolerance).T
        return list(actions[:, 0] if single else actions)
    _, linear, curvature = coefficients
    # Without upward curvature the better end wins, which a tiny curvature about the middle also gives.
    middle = (low[0] + high[0]) / 2
    gradient = linear + 2 * curvature * middle
    if single:
        return [min(max(middle - gradient / (2 * max(curvature, 1e-20)), low[0]), high[0])]
    return [(middle - gradient / (2 * np.maximum(curvature, 1e-20))).clip(low[0], high[0])]


@kernel
def _by_coordinates(rows: Array, low: Array, high: Array, tolerance: float) -> Array:
    """That step for each action in turn, until a row has converged: (rows, monomials) -> (rows, m)."""
    m = len(low)
    actions = np.empty((len(rows), m))
    hessian = np.empty((m, m))
    for row in range(len(rows)):
        term = 1 + m
        action = actions[row]
        for i in range(m):
            action[i] = (low[i] + high[i]) / 2
            for j in range(i, m):
                hessian[i, j] = hessian[j, i] = rows[row, term] * (2 if i == j else 1)
                term += 1
        for _ in range(MAX_SWEEPS):
            farthest = 0.0
            for i in range(m):
                before = action[i]
                action[i] = (low[i] + high[i]) / 2
                gradient = rows[row, 1 + i]
                for j in range(m):
                    gradient += hessian[i, j] * action[j]
                action[i] = min(max(action[i] - gradient / max(hessian[i, i], 2e-20), low[i]), high[i])
                farthest = max(farthest, abs(action[i] - before) / (high[i] - low[i]))
            if farthest <= tolerance:
                break
    return actions


def narrowing(m: int) -> float:
    return 4 if m == 1 else 1.25  # coupled actions need many sweeps


def refine(coefficients: Array, psi: Dictionary, action: Array, low: Array, high: Array, reach: float) -> Array:
    """Improve actions (rows, m) by ever finer searches along each axis, starting at `reach` of the range."""
    rows = np.arange(len(action))
    while reach > FINEST_REACH:
        for i in range(len(low)):
            candidates = np.repeat(action[:, None], len(OFFSETS), axis=1)
            candidates[:, :, i] = (action[:, i, None] + reach * (high[i] - low[i]) * OFFSETS).clip(low[i], high[i])
            action = candidates[rows, np.vecdot(psi(candidates), coefficients[:, None]).argmin(axis=1)]
        reach /= narrowing(len(low))
    return action
