"""The closed loop about a steady state, where a predictive controller that meets no limit is a linear one.

Controllers and plants are taps: `taps[lag, i, j]` is what signal j, so many steps ago, adds to signal i. A stack of
plants is analysed at once. All is in the predictor's units.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.loop import WEAK
from koopmanrl.policies.predictive.program import DAMPING

_SLOWEST, _FREQUENCIES, _PER_LAG = 5e-4, 240, 4  # in radians a step
_STABLE = 1 + 1e-6  # actions that the states do not tell apart have a pole at 1


def feedback_gain(predictor: Predictor, design: Design, row: Array) -> tuple[Array, Array, Array]:
    """The first move of the unconstrained plan: by the past rows (lags, m, n + m), by the bias and by the target."""
    n, m, horizon = predictor.n, len(design.rate), design.horizon
    taps = predictor.taps_at(row)[:, :, : n + m]
    lags, moves = len(taps), len(design.knots) * m
    # Each number of the line, as a linear function of the moves, the past rows, the bias and the target.
    of_moves, of_past, bias, target = np.split(
        np.eye(moves + lags * (n + m) + 2 * n), np.cumsum([moves, lags * (n + m), n])
    )
    line = np.zeros((lags + horizon, n + m, len(bias.T)))
    line[:lags] = of_past.reshape(lags, n + m, -1)[::-1]
    line[lags - 1 :, n:] = (design.basis @ of_moves.reshape(len(design.knots), -1)).reshape(horizon + 1, m, -1)
    reads = taps[:0:-1].swapaxes(0, 1).reshape(n, -1)
    for t in range(lags, len(line)):
        line[t, :n] = reads @ line[t - lags + 1 : t].reshape(reads.shape[1], -1) + bias

    total = taps.sum(axis=0)
    steady = np.linalg.pinv(total[:, n:], rcond=np.sqrt(WEAK)) @ (target - total[:, :n] @ target - bias)
    priced = np.concatenate([line[lags - 1 : -1], line[lags - 2 : -2, n:]], axis=1) - np.vstack(
        [target, steady, steady]
    )
    costs = np.vstack([*(design.stage @ priced), design.final @ (line[-1, :n] - target)])
    gram = costs[:, :moves].T @ costs
    curvature = gram[:, :moves] + (DAMPING * gram.trace() / moves + 1e-300) * np.eye(moves)
    past, by_bias, by_target = np.split(-np.linalg.solve(curvature, gram[:, moves:])[:m], [-2 * n, -n], axis=1)
    return past.reshape(m, lags, n + m).swapaxes(0, 1), by_bias, by_target


@dataclass(frozen=True)
class Controller:
    """Its signals are the readings y, the target r, the forecast p, the innovation e, the bias b and the action u."""

    taps: Array  # (lags, 5·n + m, 5·n + m)
    n: int

    @classmethod
    def of(cls, model: Array, gain: tuple[Array, Array, Array], correction: Array) -> Controller:
        """From the model's taps, its `feedback_gain`, and the Kalman filter's."""
        (past, by_bias, by_target), n = gain, model.shape[1]
        m = len(by_bias)
        y, r, p, e, b = (slice(i * n, (i + 1) * n) for i in range(5))
        u, taps = slice(5 * n, None), np.zeros((len(model) + 1, 5 * n + m, 5 * n + m))
        for lag in range(len(correction) - 1):
            # The estimate of an earlier state is its forecast, plus what each innovation since has corrected.
            for signal, weight, age in ((p, model[lag + 1, :, :n], 1), (u, past[lag, :, :n], 0)):
                taps[age + lag, signal, p] += weight
                taps[age : age + lag + 1, signal, e] += weight @ correction[: lag + 1][::-1]
        taps[:-1, p, u], taps[1, p, b] = model[:, :, n : n + m], np.eye(n)
        taps[0, e, y], taps[0, e, p] = np.eye(n), -np.eye(n)
        taps[1, b, b], taps[0, b, e] = np.eye(n), correction[-1]
        taps[:-1, u, u], taps[0, u, b], taps[0, u, r] = past[:, :, n:], by_bias, by_target
        return cls(taps, n)

    def response(self, frequencies: Array) -> Array:
        """(frequencies, m, n): from the readings to the actions."""
        n, own = self.n, _polynomial(self.taps[:, 2 * self.n :], frequencies)
        return np.linalg.solve(np.eye(own.shape[1]) - own[:, :, 2 * n :], own[:, :, :n])[:, 3 * n :]


class Plants:
    def __init__(self, taps: Array, m: int) -> None:
        """(members, lags, n, columns). Columns beyond the m actions are disturbances, which stay as they are."""
        self.n, self.m = taps.shape[2], m
        self.taps = taps[..., : self.n + m]
        self.frequencies = np.geomspace(_SLOWEST, np.pi, _FREQUENCIES + _PER_LAG * taps.shape[1])

    @cached_property
    def response(self) -> Array:
        """(members, frequencies, n, m)."""
        both = np.array([_polynomial(taps, self.frequencies) for taps in self.taps])
        return np.linalg.solve(np.eye(self.n) - both[..., : self.n], both[..., self.n :])


class LinearLoop:
    """One controller with each of some plants."""

    def __init__(self, controller: Controller, plants: Plants) -> None:
        self._controller, self._plants, self.frequencies = controller, plants, plants.frequencies

    @cached_property
    def _feedback(self) -> Array:
        return self._controller.response(self.frequencies)

    @cached_property
    def sensitivity(self) -> Array:
        """(members, frequencies, m, m), at the plant's input."""
        gains = np.einsum("fij,kfjl->kfil", self._feedback, self._plants.response, optimize=self._plants.m > 1)
        difference = np.eye(self._plants.m) - gains
        return 1 / difference if self._plants.m == 1 else np.linalg.inv(difference)

    def jitter(self, noise: Array) -> Array:
        """(m,): the standard deviation of an action's moves, with the first plant, under white noise on the sensors."""
        power = np.abs(self.sensitivity[0] @ self._feedback) ** 2 @ noise**2
        moves = (2 - 2 * np.cos(self.frequencies))[:, None] * power
        return np.asarray(np.sqrt(np.trapezoid(moves, self.frequencies, axis=0) / np.pi))

    @cached_property
    def _entries(self) -> tuple[Array, Array]:
        """The taps of the whole loop that are not zero: (count, 3) as (i, lag, j), and their values (count, members).

        The controller's signals are followed by v, the action that the plant gets.
        """
        own, plants, n, m = self._controller.taps.swapaxes(0, 1), self._plants.taps, self._plants.n, self._plants.m
        of_plants = np.argwhere(np.count_nonzero(plants, axis=0).swapaxes(0, 1))
        values = [plants[:, of_plants[:, 1], of_plants[:, 0], of_plants[:, 2]].T]
        of_plants[:, 2] += (of_plants[:, 2] >= n) * (4 * n + m)
        values.append(np.repeat(own[own != 0][:, None], len(plants), axis=1))
        return np.vstack([of_plants, np.argwhere(own)]), np.vstack(values)

    def stable(self, members: slice = slice(None)) -> Array:
        """For each member, from the poles of its loop."""
        entries, values = self._entries
        (i, lag, j), size = entries.T, self._controller.taps.shape[1]
        j = j - self._plants.m * (j >= size)  # without limits, the plant gets the action itself
        depths = np.zeros(size, int)
        np.maximum.at(depths, j, lag)
        starts = np.cumsum(depths) - depths  # in the state, of each signal's past
        companion, stable = np.eye(depths.sum(), k=-1), []
        for member in values.T[members]:
            taps = np.zeros((size, size + len(companion)))
            taps[i, np.where(lag == 0, j, size + starts[j] + lag - 1)] = member
            companion[starts[depths > 0]] = np.linalg.solve(np.eye(size) - taps[:, :size], taps[:, size:])[depths > 0]
            stable.append(np.abs(np.linalg.eigvals(companion)).max() < _STABLE)
        return np.array(stable)

    def simulate(self, targets: Array, loads: Array, bounds: Array, covered: Array, actuators: Array) -> Array:
        """The states (steps, n, members), with the actions clipped to their `bounds` (2, m).

        `actuators` (3, members) are each plant's gain, and the factors on it below and above the `covered` (2, m).
        """
        (entries, values), n, m = self._entries, self._plants.n, self._plants.m
        lags = entries[:, 1].max()
        signals = np.zeros((lags + len(targets), 5 * n + 2 * m, values.shape[1]))
        signals[lags:, n : 2 * n], signals[lags:, -m:] = targets[..., None], loads[..., None]
        ends = np.searchsorted(entries[:, 0], np.arange(5 * n + m + 1))
        _run(signals, lags, ends, *map(np.ascontiguousarray, (entries, values, bounds, covered, actuators)))
        return signals[lags:, :n]


def _polynomial(taps: Array, frequencies: Array) -> Array:
    """(lags, rows, columns) -> (frequencies, rows, columns)."""
    delays = _delays(len(taps), frequencies[0], len(frequencies))
    return np.asarray((delays @ taps.reshape(len(taps), -1)).reshape(-1, *taps.shape[1:]))


@cache
def _delays(lags: int, slowest: float, count: int) -> Array:
    return np.exp(-1j * np.outer(np.geomspace(slowest, np.pi, count), np.arange(lags)))


@kernel
def _run(
    signals: Array, first: int, ends: Array, entries: Array, values: Array, bounds: Array, covered: Array, gains: Array
) -> None:
    members, m = signals.shape[2], bounds.shape[1]
    for t in range(first, len(signals)):
        for i in range(len(ends) - 1):
            total = signals[t, i]
            for k in range(ends[i], ends[i + 1]):
                source, weights = signals[t - entries[k, 1], entries[k, 2]], values[k]
                for member in range(members):
                    total[member] += weights[member] * source[member]
        for j in range(m):
            i = len(ends) - 1 - m + j
            for member in range(members):
                u = signals[t, i, member] = min(max(signals[t, i, member], bounds[0, j]), bounds[1, j])
                below, above = min(u - covered[0, j], 0), max(u - covered[1, j], 0)
                bent = u + (gains[1, member] - 1) * below + (gains[2, member] - 1) * above
                signals[t, i + m, member] += gains[0, member] * bent
