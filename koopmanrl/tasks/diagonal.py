"""Quadratic costs of many states, for which a full quadratic would have too many unknowns."""

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import symmetric_form
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.tasks.quadratic import QuadraticCost, form_in

_PENALTY = 1e-11
_HELD_OUT = 10  # one row in so many


def diagonal_cost(data: Transitions, on_arrival: bool) -> QuadraticCost:
    """Without products of different states, fitted to the states that steps leave or to those that they arrive at.

    Either way the result is a cost of the state that is left: over an episode, that changes the first and the last step
    alone. Its error is held out.
    """
    x = data.x_next if on_arrival else data.x
    n = x.shape[1]
    m = data.u.shape[1]
    units = Standardiser.of_std(np.hstack([x, data.u]))
    z, a = np.split(units(np.hstack([x, data.u])), [n], axis=1)
    design = np.hstack([z, z * z, Monomials(2)(a)])
    held = np.arange(len(z)) % _HELD_OUT == 0
    weights = ridge_fit(design[~held], data.cost[~held], _PENALTY)
    error = float(root_mean_square(design[held] @ weights - data.cost[held]) / (data.cost.std() or 1.0))
    of_actions = symmetric_form(weights[2 * n :], m)
    matrix = scipy.linalg.block_diag(of_actions[0, 0], np.diag(weights[n : 2 * n]), of_actions[1:, 1:])
    matrix[0, 1:] = matrix[1:, 0] = np.r_[weights[:n] / 2, of_actions[0, 1:]]
    return QuadraticCost(units, matrix, error)


def projected_cost(data: Transitions, centre: Array, projection: Array) -> QuadraticCost | None:
    """A full quadratic in the action and in projection·(x − centre), if there are rows enough for it."""
    m = data.u.shape[1]
    if 2 * Monomials(2).size(len(projection) + m) >= len(data):
        return None
    fit = QuadraticCost.fit((data.x - centre) @ projection.T, data.u, data.cost)
    change = scipy.linalg.block_diag(1, projection, np.eye(m))
    matrix = form_in(fit.matrix, fit.units, Standardiser(np.zeros(len(change) - 1), np.ones(len(change) - 1)))
    units = Standardiser(np.r_[centre, np.zeros(m)], np.ones(len(centre) + m))
    return QuadraticCost(units, change.T @ matrix @ change, fit.error)
