"""The order of monomials, and exact algebra on their coefficients."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser


@cache
def monomial_terms(n: int, order: int) -> tuple[tuple[int, ...], ...]:
    """The variables that each monomial multiplies: (), (0,), (1,), (0, 0), (0, 1) ..."""
    return tuple(term for degree in range(order + 1) for term in combinations_with_replacement(range(n), degree))


@cache
def recurrence_of(terms: tuple[tuple[int, ...], ...]) -> tuple[Array, Array]:
    """`parent` and `variable` such that monomial i > 0 is monomial parent[i] times variable[i]."""
    position = {term: index for index, term in enumerate(terms)}
    return np.array([position[term[:-1]] for term in terms]), np.array([term[-1] if term else 0 for term in terms])


def substitution(matrix: Array, offset: Array, order: int) -> Array:
    """S such that Monomials(order)(matrix·v + offset) = S·Monomials(order)(v)."""
    terms = monomial_terms(matrix.shape[1], order)
    position = {term: index for index, term in enumerate(terms)}
    lower = [term for term in terms if len(term) < order]
    times = [[position[tuple(sorted((*term, v)))] for term in lower] for v in range(matrix.shape[1])]
    parent, variable = recurrence_of(monomial_terms(len(matrix), order))
    result = np.zeros((len(parent), len(terms)))
    result[0, 0] = 1
    for row, p, i in zip(result[1:], parent[1:], variable[1:], strict=True):
        row += offset[i] * result[p]
        for v in np.flatnonzero(matrix[i]):
            row[times[v]] += matrix[i, v] * result[p, : len(lower)]
    return result


def expansion(units: Standardiser, order: int) -> Array:
    """E such that the monomials of units(x) are E times the monomials of x."""
    return substitution(np.diag(1 / units.scale), -units.centre / units.scale, order)


def symmetric_form(coefficients: Array, n: int) -> Array:
    """Coefficients of the monomials of n variables up to degree 2, as the matrix of the quadratic form in (1, v)."""
    matrix = np.zeros((n + 1, n + 1))
    matrix[np.triu_indices(n + 1)] = coefficients
    return (matrix + matrix.T) / 2


def monomial_coefficients(matrix: Array) -> Array:
    """The inverse of `symmetric_form`."""
    return (2 * matrix - np.diag(np.diag(matrix)))[np.triu_indices(len(matrix))]
