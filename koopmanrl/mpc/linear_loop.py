"""The closed loop about a steady state, where a predictive controller that meets no limit is a linear one.

Controllers and plants are taps: `taps[lag, i, j]` is what signal j, so many steps ago, adds to signal i. A stack of
plants is analysed at once. All is in the predictor's units.
"""

from functools import cache

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.policies.predictive.loop import WEAK
from koopmanrl.policies.predictive.program import DAMPING, Program

_LOWEST_FREQUENCY = 5e-4  # in radians a step
_FREQUENCIES = 240  # on the grid...
_PER_LAG = 4  # ...and so many more for each lag, since a delay winds the phase
_STABLE = 1 + 1e-6  # actions that the states do not tell apart have a pole at 1


def feedback_gain(program: Program, row: Array) -> Array:
    """The first move of the unconstrained plan, as a matrix on the past rows, the bias and the setpoint."""
    n = program.n
    lags = program.now + 1
    size = lags * program.width + 2 * n
    past, bias, setpoint = np.split(np.eye(size), [-2 * n, -n])
    given = np.zeros((program.rows, program.width, size))
    given[:lags] = past.reshape(lags, -1, size)[::-1]
    given[lags:, :n] = bias
    change = program.predictor.steady_jacobian(row)
    steady = -np.linalg.pinv(change[:, program.actions], rcond=np.sqrt(WEAK)) @ (change[:, :n] @ setpoint + bias)
    jacobian = program.predictor.jacobian_at(row)
    _, hessian, gradient = program.condense(given, jacobian[..., None], np.vstack([setpoint, steady, steady]))
    hessian += (DAMPING * hessian.diagonal().mean() + 1e-300) * np.eye(program.moves)
    return -np.linalg.solve(hessian, gradient)[: program.m]


def controller_taps(model: Array, gain: Array, correction: Array) -> Array:
    """From the model's taps, the `feedback_gain` and the Kalman gain.

    The signals are the readings y, the setpoint r, the forecast p, the innovation e, the bias b and the action u.
    """
    lags, n, _ = model.shape
    m = len(gain)
    y, r, p, e, b = (slice(i * n, (i + 1) * n) for i in range(5))
    u = slice(-m, None)
    taps = np.zeros((lags + 1, 5 * n + m, 5 * n + m))
    past, taps[0, u, b], taps[0, u, r] = np.split(gain, [-2 * n, -n], axis=1)
    past = past.reshape(m, lags, -1).swapaxes(0, 1)
    for lag in range(len(correction) - 1):
        # The estimate of an earlier state is its forecast, plus what each innovation since has corrected.
        for signal, weight, age in ((p, model[lag + 1, :, :n], 1), (u, past[lag, :, :n], 0)):
            taps[age + lag, signal, p] += weight
            taps[age : age + lag + 1, signal, e] += weight @ correction[lag::-1]
    taps[:-1, p, u] = model[..., n : n + m]
    taps[:-1, u, u] = past[..., n : n + m]
    taps[1, p, b] = taps[1, b, b] = taps[0, e, y] = np.eye(n)
    taps[0, e, p] = -np.eye(n)
    taps[0, b, e] = correction[-1]
    return taps


class Plants:
    def __init__(self, taps: Array, m: int) -> None:
        """(members, lags, n, columns). Columns beyond the m actions are disturbances, which stay as they are."""
        _, lags, n, _ = taps.shape
        self.taps = taps[..., : n + m]
        self.frequencies = _frequencies(_FREQUENCIES + _PER_LAG * lags)
        both = _frequency_response(self.taps, len(self.frequencies))
        self.response = np.linalg.solve(np.eye(n) - both[..., :n], both[..., n:])  # (members, frequencies, n, m)


class LinearLoop:
    """One controller with each of some plants. `sensitivity` (members, frequencies, m, m) is at the plant's input."""

    def __init__(self, controller: Array, plants: Plants) -> None:
        members, count, n, m = plants.response.shape
        self._n = n
        self._m = m
        self.frequencies = plants.frequencies
        own = _frequency_response(controller[:, 2 * n :], count)
        self._feedback = np.linalg.solve(np.eye(3 * n + m) - own[..., 2 * n :], own[..., :n])[:, -m:]
        difference = np.eye(m) - np.einsum("fij,kfjl->kfil", self._feedback, plants.response, optimize=m > 1)
        self.sensitivity = 1 / difference if m == 1 else np.linalg.inv(difference)

        # The taps of the whole loop that are not zero, in the order of the signals that they feed, with a weight for
        # each member. The controller's signals are followed by the action that the plant gets.
        own = controller.swapaxes(0, 1)
        of_plants = plants.taps.transpose(2, 1, 3, 0)
        used = of_plants.any(axis=-1)
        places = np.argwhere(used)
        places[places[:, 2] >= n, 2] += 4 * n + m
        self._places = np.vstack([places, np.argwhere(own)])
        self._weights = np.vstack([of_plants[used], np.outer(own[own != 0], np.ones(members))])

    def jitter(self, noise: Array) -> Array:
        """(m,): the standard deviation of an action's moves, with the first plant, under white noise on the sensors."""
        power = np.abs(self.sensitivity[0] @ self._feedback) ** 2 @ noise**2
        moves = (2 - 2 * np.cos(self.frequencies)) * power.T
        return np.sqrt(np.trapezoid(moves, self.frequencies) / np.pi)

    def stable(self, members: slice) -> list[bool]:
        """For each of these members, from the poles of its loop."""
        signal, lag, source = self._places.T
        size = 5 * self._n + self._m
        source = source - self._m * (source >= size)  # without limits, the plant gets the action itself
        depths = np.zeros(size, int)
        np.maximum.at(depths, source, lag)
        starts = np.cumsum(depths) - depths  # in the state, of each signal's past
        companion = np.eye(depths.sum(), k=-1)
        stable = []
        for weights in self._weights.T[members]:
            taps = np.zeros((size, size + len(companion)))
            taps[signal, np.where(lag, size + starts[source] + lag - 1, source)] = weights
            companion[starts[depths > 0]] = np.linalg.solve(np.eye(size) - taps[:, :size], taps[:, size:])[depths > 0]
            stable.append(np.abs(np.linalg.eigvals(companion)).max() < _STABLE)
        return stable

    def simulate(self, setpoint: Array, disturbances: Array, bounds: Array, covered: Array, actuators: Array) -> Array:
        """The errors (steps, n, members) under these input disturbances, with the actions clipped to `bounds` (2, m).

        `actuators` (members, 3) are each plant's gain, and the factors on it below and above the `covered` (2, m).
        """
        n = self._n
        lags = self._places[:, 1].max()
        signals = np.zeros((lags + len(disturbances), 5 * n + 2 * self._m, len(actuators)))
        signals[lags:, n : 2 * n] = setpoint[:, None]
        signals[lags:, -self._m :] = disturbances[..., None]
        _simulate(signals, lags, self._places, self._weights, bounds, covered, actuators)
        return signals[lags:, :n] - setpoint[:, None]


def _frequencies(count: int) -> Array:
    return np.geomspace(_LOWEST_FREQUENCY, np.pi, count)


@cache
def _delays(lags: int, count: int) -> Array:
    return np.exp(-1j * np.outer(_frequencies(count), range(lags)))


def _frequency_response(taps: Array, count: int) -> Array:
    """(..., lags, rows, columns) -> (..., frequencies, rows, columns)."""
    return np.moveaxis(np.tensordot(_delays(taps.shape[-3], count), taps, (1, -3)), 0, -3)


@kernel
def _simulate(
    signals: Array, lags: int, places: Array, weights: Array, bounds: Array, covered: Array, actuators: Array
) -> None:
    m = bounds.shape[1]
    members = len(actuators)
    for t in range(lags, len(signals)):
        for k in range(len(places)):
            total = signals[t, places[k, 0]]
            source = signals[t - places[k, 1], places[k, 2]]
            for member in range(members):
                total[member] += weights[k, member] * source[member]
        for j in range(m):
            action = signals[t, j - 2 * m]
            for member in range(members):
                u = action[member] = min(max(action[member], bounds[0, j]), bounds[1, j])
                below = (actuators[member, 1] - 1) * min(u - covered[0, j], 0)
                above = (actuators[member, 2] - 1) * max(u - covered[1, j], 0)
                signals[t, j - m, member] += actuators[member, 0] * (u + below + above)
