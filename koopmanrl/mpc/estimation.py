"""The sensors: their noise, how long they may stand still, and the Kalman filter that tells it from a disturbance."""

import numpy as np
import scipy.linalg
import scipy.special

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.models.predictor import Predictor, step_responses
from koopmanrl.mpc.spec import response_time, state_matrix
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.loop import WEAK
from koopmanrl.policies.predictive.sensors import BAND, PUSH

_FOURTH = np.array([1, -4, 6, -4, 1]) / np.sqrt(70)  # a difference that keeps white noise, and little of a signal
_QUIETEST = 1e-2  # of the noisiest sensor, so that the filter trusts none without bound
_CHANCE = 1e-9  # that a sound sensor is taken for frozen at a step
_NOISY = 0.5  # of its resolution. A quieter sensor may give one value for as long as the plant is steady.
_RUNS = 4  # a sensor may repeat a value for so many times its longest run in the log...
_FEWEST_REPEATS = 3  # ...and so often in any case
_CLEAR = 4.0  # a reading has responded once it has moved so many bands...
_GRACE = 3.0  # ...and it gets so many steps more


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
    return max(_FEWEST_REPEATS, np.ceil(np.log(_CHANCE) / np.log(chance)), _RUNS * longest_run)


def steps_to_answer(predictor: Predictor, design: Design) -> Array:
    """For each sensor, the steps within which it clearly responds to a large step in any action that moves it."""
    responses = step_responses(predictor.taps_at(design.rest)[None], len(design.rate), design.horizon + 1)[0]
    clear = PUSH * np.abs(responses) > _CLEAR * BAND * design.noise[:, None] + 1e-9
    clear = clear[:, : predictor.measured]
    return np.where(clear.any(axis=(0, 2)), clear.argmax(axis=0).max(axis=1), design.horizon) + _GRACE


def kalman_filter(
    predictor: Predictor, row: Array, m: int, noise: Array, drift: float, process_noise: float
) -> tuple[Array, Array, Array]:
    """A design's `correction`, `filter` and `variances` about a row, with a bias that walks at random.

    The variances of a step of that walk (`drift`) and of the `process_noise` are relative to that of the sensors.
    """
    n = predictor.n
    measured = predictor.measured
    entry = _bias_directions(predictor, row, m)
    a = scipy.linalg.block_diag(state_matrix(predictor, row), np.eye(measured))
    a[:n, -measured:] = entry
    r = np.diag(np.maximum(noise[:measured] / noise.max(), _QUIETEST) ** 2) if noise.any() else np.eye(measured)
    q = np.zeros_like(a)
    q[:n, :n] = process_noise * entry @ r @ entry.T
    q[-measured:, -measured:] = drift * r
    covariance = scipy.linalg.solve_discrete_are(a.T, np.eye(len(a), measured), q, r)
    gain = np.linalg.solve(covariance[:measured, :measured] + r, covariance[:measured]).T
    whole = scipy.linalg.block_diag(np.eye(len(a) - measured), entry)  # with a bias for each state
    transition = scipy.linalg.block_diag(a[:-measured, :-measured], np.eye(n))
    transition[:n, -n:] = np.eye(n)
    matrices = np.array([transition, whole @ q @ whole.T, whole @ covariance @ whole.T])
    return (whole @ gain @ np.eye(measured, n)).reshape(-1, n, n), matrices, r.diagonal().copy()


def _bias_directions(predictor: Predictor, row: Array, m: int) -> Array:
    """(n, sensors): where the bias enters the step.

    A latent model does not read the measured states, so there it enters as an action does, as far as actions move them.
    """
    measured = predictor.measured
    directions = np.eye(predictor.n, measured)
    if measured == predictor.n:
        return directions
    steps = predictor.dead_time[:m].max() + response_time(predictor, row, m)
    response = step_responses(predictor.taps_at(row)[None], m, steps)[0, -1, :measured]
    of_actions = predictor.steady_jacobian(row)[:, predictor.n :][:, :m]
    return directions + (of_actions - directions @ response) @ np.linalg.pinv(response, rcond=np.sqrt(WEAK))
