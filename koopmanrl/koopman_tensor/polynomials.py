"""Exact algebra on monomials: changes of variables, and the tensor of a linear system."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.dictionaries import Monomials, monomial_recurrence, monomial_terms


def substitution(matrix: Array, offset: Array, order: int) -> Array:
    """S such that Monomials(order)(matrix·v + offset) = S·Monomials(order)(v)."""
    terms = monomial_terms(matrix.shape[1], order)
    position = {term: index for index, term in enumerate(terms)}
    lower = [term for term in terms if len(term) < order]
    times = [[position[tuple(sorted((*term, v)))] for term in lower] for v in range(matrix.shape[1])]
    parent, variable = monomial_recurrence(len(matrix), order)
    result = np.zeros((len(parent), len(terms)))
    result[0, 0] = 1
    for row, p, i in zip(result[1:], parent[1:], variable[1:], strict=True):
        row += offset[i] * result[p]
        for v in np.flatnonzero(matrix[i]):
            row[times[v]] += matrix[i, v] * result[p, : len(lower)]
    return result


def centre_and_scale(dictionary: object, n: int) -> tuple[Array, Array]:
    """Those of a built-in dictionary, one for each of the n variables."""
    centre, scale = getattr(dictionary, "centre", None), getattr(dictionary, "scale", None)
    return np.zeros(n) + (0 if centre is None else centre), np.ones(n) * (1 if scale is None else scale)


def expansion(monomials: Monomials, n: int) -> Array:
    """E such that monomials(x) = E·(the plain monomials of x)."""
    centre, scale = centre_and_scale(monomials, n)
    return substitution(np.diag(1 / scale), -centre / scale, monomials.order)


def in_plain_monomials(tensor: Array, phi: Monomials, psi: Monomials, n: int, m: int) -> Array:
    """A tensor on centred or scaled monomials of n states and m actions, rewritten for those of x and u themselves."""
    centre, scale = centre_and_scale(phi, n)
    back = substitution(np.diag(scale), centre, phi.order)
    return np.einsum("ai,ijz,jb,zc->abc", back, tensor, expansion(phi, n), expansion(psi, m), optimize=True)


def linear_tensor(a: Array, b: Array, state_order: int, action_order: int) -> Array:
    """The exact K of x′ = a·x + b·u. It exists when action_order is at least state_order."""
    n, m = b.shape
    states, actions = monomial_terms(n, state_order), monomial_terms(m, action_order)
    tensor = np.zeros((len(states), len(states), len(actions)))
    columns = substitution(np.hstack([a, b]), np.zeros(n), state_order).T
    for term, column in zip(monomial_terms(n + m, state_order), columns, strict=True):
        of_state, of_action = tuple(v for v in term if v < n), tuple(v - n for v in term if v >= n)
        tensor[:, states.index(of_state), actions.index(of_action)] = column
    return tensor
