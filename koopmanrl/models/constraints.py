"""Keeping forecasts on a quadratic constraint that the data obeys, such as cos² + sin² = 1."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_coefficients, monomial_terms, symmetric_form
from koopmanrl.koopman_tensor.dictionaries.monomials import leading_order
from koopmanrl.models.narx import Narx

_CONSTRAINED = 1e-6  # float32 observations meet a constraint to about 1e-7
_PULL = 0.8  # the largest share of the way back that one step makes


def _constraints(z: Array) -> list[Array]:
    """The quadratic forms in (1, z) that are zero on all the rows."""
    _, singular, right = np.linalg.svd(Monomials(2)(z), full_matrices=False)
    return [symmetric_form(vector, z.shape[1]) for vector in right[singular < _CONSTRAINED * singular[0]]]


def held_to_constraints(narx: Narx, x: Array) -> Narx:
    """With cubic terms −κ·g·∇g that lead back to each constraint g = 0 of the states x, if the model has such terms.

    They are zero on the data, which says nothing of states off the constraint: paths would drift there.
    """
    features = narx.features
    if leading_order(features.phi) < 3 or features.structure.history > 1:
        return narx
    n = features.n
    z = features.units(x)
    if not (forms := _constraints(z)):
        return narx
    steepest = np.sum([(2 * Monomials(1)(z) @ form[:, 1:]) ** 2 for form in forms], axis=(0, 2)).max()
    position = {term: index for index, term in enumerate(monomial_terms(n, 3))}
    weights = narx.weights.copy()
    for form in forms:
        for term, coefficient in zip(monomial_terms(n, 2), monomial_coefficients(form), strict=True):
            for factor, slope in zip(monomial_terms(n, 1), 2 * form[:, 1:], strict=True):
                weights[position[tuple(sorted(term + factor))]] -= (
                    _PULL / steepest * coefficient * slope * features.units.scale
                )
    return Narx(features, weights)
