"""The noise that a model's residuals show, and the terms of the model that stand out from it."""

import numpy as np

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.koopman_tensor.dictionaries.monomials import leading_order
from koopmanrl.koopman_tensor.least_squares import ridge_fit, ridge_solve
from koopmanrl.models.base import Noise
from koopmanrl.models.narx import Narx

_NOISY = 0.1  # residuals beyond this share of the steps are treated as noise
_VARIANCE_PENALTY = 1e-2  # squared residuals are wild, so their fit is drawn towards their mean
_LEAST_VARIANCE = 0.05  # of the mean variance
_SIGNIFICANT = 2.5  # standard errors
_PRUNING_PENALTY = 1e-8  # so that dependent features have a covariance too


def is_noisy(residuals: Array, steps: Array) -> bool:
    return not (root_mean_square(residuals) <= _NOISY * root_mean_square(steps))[steps.any(axis=0)].all()


def fit_noise(phi: Dictionary, width: int, features: Array, steps: Array, residuals: Array) -> Noise | None:
    """From rows of φ(z), of x′ − x, and of what the model leaves of it. None where that is hardly anything."""
    if not is_noisy(residuals, steps):
        return None
    design = features[:, : Monomials(min(2, leading_order(phi))).size(width)]
    squares = residuals**2
    variance = squares.mean(axis=0)
    coefficients = ridge_fit(design, squares - variance, _VARIANCE_PENALTY)
    coefficients[0] += variance
    floor = np.maximum(_LEAST_VARIANCE * variance, np.finfo(float).tiny)
    return Noise(coefficients, floor, residuals / Noise(coefficients, floor, residuals).deviations(design))


def pruned(narx: Narx, log: Log, rows: Array) -> Narx:
    """Under noise, the model fitted again: quiet rows count more, and insignificant terms become zero."""
    features = narx.features
    design, steps = features.problem(log, rows).block(slice(None))
    noise = fit_noise(features.phi, features.width, design, steps, steps - design @ narx.weights)
    if noise is None:
        return narx
    weights = narx.weights.copy()
    for state, deviation in enumerate(noise.deviations(design).T):
        if steps[:, state].any():
            # A weak linear effect may be all that connects an action to the cost, so the linear terms always stay.
            scaled = design / deviation[:, None], steps[:, state] / deviation
            weights[:, state] = significant_fit(*scaled, protected=features.linear_terms)
    return Narx(features, weights)


def significant_fit(design: Array, target: Array, protected: Array) -> Array:
    """Least squares under noise of unit variance, dropping the weakest term for as long as it is insignificant."""
    gram = design.T @ design
    covariance = ridge_solve(gram, np.eye(len(gram)), _PRUNING_PENALTY)
    solution = covariance @ (design.T @ target)
    doubtful = np.flatnonzero(~protected)
    while len(doubtful):
        scores = solution[doubtful] ** 2 / covariance.diagonal()[doubtful]
        if scores.min() >= _SIGNIFICANT**2:
            break
        weakest = doubtful[scores.argmin()]
        # The fit without a term is the fit with it, conditioned on its being zero.
        share = covariance[weakest] / covariance[weakest, weakest]
        solution -= share * solution[weakest]
        covariance -= np.outer(share, covariance[weakest])
        doubtful = doubtful[doubtful != weakest]
    return np.where(protected | np.isin(np.arange(len(gram)), doubtful), solution, 0.0)
