"""The noise that a tensor's residuals show, and the terms of the tensor that stand out from it."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.tensor import lifted_design
from koopmanrl.models.model_choice import increment_scale
from koopmanrl.tasks.cost import damped_fit

_NOISY = 0.1  # residuals beyond this share of the increments are treated as noise
_LEAST_VARIANCE = 0.05  # of the mean variance
_SIGNIFICANT = 2.5  # standard errors


@dataclass(frozen=True)
class Noise:
    """Each coordinate's variance as a polynomial of the state, all in the states' scaled units."""

    coefficients: Array  # (monomials, n)
    floor: Array  # (n,)
    deviations: Array  # (rows, n): the standard deviation at each row of the data
    residuals: Array  # (rows, n), divided by those


def fit_noise(tensor: KoopmanTensor, data: Transitions, states: Standardiser) -> Noise | None:
    """None where the tensor explains nearly all of each step."""
    residuals = data.x_next - tensor.predict(data.x, data.u)
    if (np.sqrt(np.mean(residuals**2, axis=0)) <= _NOISY * increment_scale(data)).all():
        return None
    monomials, residuals = tensor.state_dictionary.split()[0], residuals / states.scale
    assert isinstance(monomials, Monomials)
    design, squares = Monomials(min(2, monomials.order))(states(data.x)), residuals**2
    coefficients = damped_fit(design, squares - squares.mean(axis=0), 1e-2)
    coefficients[0] += squares.mean(axis=0)
    floor = _LEAST_VARIANCE * squares.mean(axis=0) + 1e-30
    deviations = np.sqrt(np.maximum(design @ coefficients, floor))
    return Noise(coefficients, floor, deviations, residuals / deviations)


def prune(tensor: KoopmanTensor, data: Transitions, states: Standardiser, noise: Noise) -> None:
    """Refit the rows of K that predict the state: quiet transitions count more, and insignificant terms become zero.

    Both dictionaries must begin with 1 and their scaled coordinates, as those of `choose_model` do.
    """
    n, design = len(states.scale), lifted_design(tensor.state_dictionary(data.x), tensor.action_dictionary(data.u))
    increments = (data.x_next - data.x) / states.scale
    # A weak linear effect may be all that connects an action to the cost, so the linear terms always stay.
    linear = np.zeros((tensor.K.shape[2], len(tensor.K)), bool)
    linear[0, 1 : 1 + n] = linear[1 : 1 + data.u.shape[1], 0] = True
    fits = [
        significant_fit(design / deviation[:, None], increment / deviation, linear.ravel())
        for increment, deviation in zip(increments.T, noise.deviations.T, strict=True)
    ]
    rows = np.reshape(fits, (n, -1, len(tensor.K))).transpose(0, 2, 1)
    rows[:, 1 : 1 + n, 0] += np.eye(n)
    tensor.K[1 : 1 + n] = rows


def significant_fit(design: Array, target: Array, protected: Array) -> Array:
    """Least squares under noise of unit variance, dropping the weakest term for as long as it is insignificant."""
    scale = np.linalg.norm(design, axis=0) + 1e-300
    design = design / scale
    covariance = np.linalg.inv(design.T @ design + 1e-8 * np.eye(len(scale)))
    solution, kept = covariance @ (design.T @ target), np.flatnonzero(~protected)
    while len(kept):
        scores = solution[kept] ** 2 / covariance.diagonal()[kept]
        if scores.min() >= _SIGNIFICANT**2:
            break
        weakest = kept[scores.argmin()]
        # The fit without a term is the fit with it, conditioned on its being zero.
        share = covariance[weakest] / covariance[weakest, weakest]
        solution -= share * solution[weakest]
        covariance -= np.outer(share, covariance[weakest])
        kept = kept[kept != weakest]
    return np.where(protected | np.isin(np.arange(len(scale)), kept), solution / scale, 0.0)
