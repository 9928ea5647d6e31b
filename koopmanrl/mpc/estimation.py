"""The sensors' noise, and the Kalman filter that tells it from a change of load."""

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.reading import Log
from koopmanrl.models.held_out import some
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor

_FOURTH = np.array([1, -4, 6, -4, 1]) / np.sqrt(70)  # a difference that keeps white noise, and little of a signal
_ROWS = 20_000
_KICKS = 10.0  # the variance of passing disturbances, over that of lasting ones
_QUIETEST = 1e-2  # of the noisiest sensor, so that the filter trusts none without bound


def sensor_noise(log: Log, model: Model) -> Array:
    """The standard deviation for each state: the lesser of two upper bounds."""
    assert model.forecasts is not None
    bound, rows = model.forecasts.errors["model"][0], some(usable_rows(log, 1, len(_FOURTH) - 1), _ROWS)
    if not len(rows):
        return np.asarray(bound)
    return np.minimum(bound, root_mean_square(_FOURTH @ log.states[rows[:, None] + np.arange(len(_FOURTH))]))


def correction(predictor: Predictor, row: Array, noise: Array, drift: float) -> Array:
    """The steady Kalman gain about a row, for the remembered states and a bias that walks at random.

    `drift` is the variance of a step of that walk, over that of the noise.
    """
    n, size = predictor.n, predictor.n * predictor.model.history
    step = scipy.linalg.block_diag(np.eye(size, k=-n), np.eye(n))
    step[:n] = np.hstack([predictor.slopes_at(row)[:, :size], np.eye(n)])
    variance = np.maximum(noise / noise.max(), _QUIETEST) ** 2 if noise.any() else np.ones(n)
    pushes, seen = np.diag(drift * np.r_[_KICKS * variance, np.zeros(size - n), variance]), np.eye(n, size + n)
    covariance = scipy.linalg.solve_discrete_are(step.T, seen.T, pushes, np.diag(variance))
    return np.asarray(np.linalg.solve(covariance[:n, :n] + np.diag(variance), covariance[:n]).T.reshape(-1, n, n))
