"""Exact algebra on tensors of monomials: a change of variables, and the tensor of a linear system."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.dictionaries.algebra import expansion, monomial_terms, substitution
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials


def in_plain_monomials(tensor: Array, phi: Monomials, psi: Monomials, n: int, m: int) -> Array:
    """A tensor on centred or scaled monomials of n states and m actions, rewritten for those of x and u themselves."""
    states = phi.input_units(n)
    actions = psi.input_units(m)
    back = substitution(np.diag(states.scale), states.centre, phi.order)
    expansions = expansion(states, phi.order), expansion(actions, psi.order)
    return np.einsum("ai,ijz,jb,zc->abc", back, tensor, *expansions, optimize=True)


def linear_tensor(a: Array, b: Array, state_order: int, action_order: int) -> Array:
    """The exact K of x′ = a·x + b·u. It exists when action_order is at least state_order."""
    n, m = b.shape
    states = monomial_terms(n, state_order)
    actions = monomial_terms(m, action_order)
    tensor = np.zeros((len(states), len(states), len(actions)))
    columns = substitution(np.hstack([a, b]), np.zeros(n), state_order).T
    for term, column in zip(monomial_terms(n + m, state_order), columns, strict=True):
        of_state = tuple(v for v in term if v < n)
        of_action = tuple(v - n for v in term if v >= n)
        tensor[:, states.index(of_state), actions.index(of_action)] = column
    return tensor
