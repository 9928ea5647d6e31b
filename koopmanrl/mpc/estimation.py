"""The sensors: their noise, how long they may stand still, and the Kalman filter that tells noise from a load."""

import numpy as np
import scipy.linalg
import scipy.special

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.models.predictor import Predictor, step_responses
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.sensors import BAND, PUSH

_FOURTH = np.array([1, -4, 6, -4, 1]) / np.sqrt(70)  # a difference that keeps white noise, and little of a signal
_QUIETEST = 1e-2  # of the noisiest sensor, so that the filter trusts none without bound
_CHANCE = 1e-9  # that a sound sensor is taken for frozen at a step
_NOISY = 0.5  # of its resolution. A quieter sensor may give one value for as long as the plant rests.
_RUNS, _FEWEST_REPEATS = 4, 3  # times the longest run of one value in the log; and in any case
_CLEAR, _GRACE = 4.0, 3  # a reading has answered once it has moved so many bands, and gets some steps more


def sensor_noise(log: Log, innovations: Array) -> Array:
    """The standard deviation for each state: the lesser of two upper bounds."""
    rows = usable_rows(log, 1, len(_FOURTH) - 1)
    if not len(rows):
        return innovations
    return np.minimum(innovations, root_mean_square(_FOURTH @ log.states[rows[:, None] + np.arange(len(_FOURTH))]))


def most_repeats(readings: Array, noise: float) -> float:
    """How often in a row the sensor that gave these readings may repeat one, before it is taken for frozen."""
    resolution = np.diff(np.unique(readings)).min(initial=np.inf)
    if noise < _NOISY * resolution:
        return np.inf
    # Rounding is a part of the noise that was measured. A value in the middle of a count is the likeliest to repeat.
    chance = scipy.special.erf(resolution / np.sqrt(8 * (noise**2 - resolution**2 / 12)))
    longest_run = np.diff(np.flatnonzero(np.r_[True, np.diff(readings) != 0, True])).max() - 1
    return float(max(_FEWEST_REPEATS, np.ceil(np.log(_CHANCE) / np.log(chance)), _RUNS * longest_run))


def steps_to_answer(predictor: Predictor, design: Design) -> Array:
    """For each state, the steps within which it clearly answers a hard push of any action that moves it."""
    responses = step_responses(predictor.taps_at(design.rest)[None], len(design.rate), design.horizon + 1)[0]
    clear = PUSH * np.abs(responses) > _CLEAR * BAND * design.noise[:, None] + 1e-9
    return np.where(clear.any(axis=(0, 2)), clear.argmax(axis=0).max(axis=1), design.horizon) + float(_GRACE)


def kalman_gain(predictor: Predictor, row: Array, noise: Array, drift: float, kicks: float) -> Array:
    """The steady gain about a row, for the remembered states and a bias that walks at random.

    `drift` is the variance of a step of that walk, and `kicks` that of passing disturbances, over that of the noise.
    """
    n, size = predictor.n, predictor.n * predictor.model.history
    step = scipy.linalg.block_diag(np.eye(size, k=-n), np.eye(n))
    step[:n] = np.hstack([predictor.slopes_at(row)[:, :size], np.eye(n)])
    variance = np.maximum(noise / noise.max(), _QUIETEST) ** 2 if noise.any() else np.ones(n)
    pushes, seen = np.diag(np.r_[kicks * variance, np.zeros(size - n), drift * variance]), np.eye(n, size + n)
    covariance = scipy.linalg.solve_discrete_are(step.T, seen.T, pushes, np.diag(variance))
    gain = np.linalg.solve(covariance[:n, :n] + np.diag(variance), covariance[:n]).T
    return np.ascontiguousarray(gain).reshape(-1, n, n)  # laid out as a stored one is, so that both give the same bits
