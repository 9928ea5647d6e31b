"""A quadratic cost of many states, in which each is priced by itself."""

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Standardiser, root_mean_square
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import symmetric_form
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.tasks.quadratic import QuadraticCost

_PENALTY = 1e-11
_HELD_OUT = 10  # one row in so many


def diagonal_cost(data: Transitions, on_arrival: bool) -> QuadraticCost:
    """Fitted to the costs of the states that steps leave, or of those that they arrive at. Its error is held out.

    Either way the result prices the state that is left: over an episode that changes the first and the last step alone.
    """
    x = data.x_next if on_arrival else data.x
    n, m, units = x.shape[1], data.u.shape[1], Standardiser.of_spread(np.hstack([x, data.u]))
    z, a = np.split(units(np.hstack([x, data.u])), [n], axis=1)
    design, held = np.hstack([z, z * z, Monomials(2)(a)]), np.arange(len(z)) % _HELD_OUT == 0
    weights = ridge_solve(design[~held].T @ design[~held], design[~held].T @ data.cost[~held], _PENALTY)
    error = float(root_mean_square(design[held] @ weights - data.cost[held]) / (data.cost.std() or 1.0))
    of_actions = symmetric_form(weights[2 * n :], m)
    matrix = scipy.linalg.block_diag(of_actions[0, 0], np.diag(weights[n : 2 * n]), of_actions[1:, 1:])
    matrix[0, 1:] = matrix[1:, 0] = np.r_[weights[:n] / 2, of_actions[0, 1:]]
    return QuadraticCost(units, matrix, error)
