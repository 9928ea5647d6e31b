"""What is asked of a predictive controller from logs, and the steady states about which it is designed."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor, step_responses
from koopmanrl.policies.predictive.design import row_limits

DISTURBANCE = 0.5  # on an input, in its standard deviations in the logs...
_MOST_DISTURBANCE = 1 / 6  # ...and at most this share of its range
_REACH = 1.4  # of the states' standard deviation: the ends of the operating range lie so far from the logs' middle
_UNMOVED = 1e-3
SHORTEST_HORIZON = 10
LONGEST_HORIZON = 200
_SETTLED = 0.05  # of a step response
_GROWTH = np.log(30.0)  # of an unstable mode over the horizon, as a logarithm
_DETERMINED = 0.2  # the least singular value with which some states fix the steady state
_GIVING_WAY = 1e-3


@dataclass
class MpcSpec:
    """In the predictor's units, as in a `Design`. What is None is tuned."""

    operating_point: Array
    limits: Array
    rate: Array
    noise: Array
    state_weights: Array
    action_weights: Array
    move_weights: Array | None
    horizon: int | None
    moves: int | None
    jitter: float
    guards_limits: bool = False  # whether a setpoint may drive a state at one of its limits

    def steady_state(self, plant: Predictor, near: Array) -> Array:
        """The row within the limits whose states are nearest to those of this row."""
        return plant.nearest_steady_state(
            near[: plant.n], self.state_weights, row_limits(self.limits, self.operating_point)
        )

    def with_latent_states(self, count: int) -> "MpcSpec":
        """They have no sensors, no weights and no limits."""
        places = [len(self.noise)] * count
        return replace(
            self,
            operating_point=np.insert(self.operating_point, places, 0),
            limits=np.insert(self.limits, places, np.outer([-np.inf, np.inf], np.ones(count)), axis=1),
            noise=np.pad(self.noise, (0, count)),
            state_weights=np.pad(self.state_weights, (0, count)),
        )

    @property
    def m(self) -> int:
        return len(self.rate)

    @property
    def action_ranges(self) -> Array:
        return np.ptp(self.limits[:, -self.m :], axis=0)

    @property
    def error_weights(self) -> Array:
        """Of the states' absolute errors."""
        return np.sqrt(self.state_weights / self.state_weights.max())


class OperatingRange:
    """Steady states at the `setpoint`, at the `middle` of the logs, and near both `ends` of what they cover.

    `direction` (n,) leads from the first end to the second, and the input `disturbance` (m,) pushes the same way.
    """

    def __init__(self, plant: Predictor, spec: MpcSpec, reach: float = _REACH) -> None:
        n = plant.n
        self.setpoint = spec.steady_state(plant, spec.operating_point)
        self.middle = spec.steady_state(plant, np.zeros(n))
        # Along the steady states, since a setpoint off them would only measure how far off it is. The states move by
        # different amounts, since some plants find that much harder than to move all alike.
        along = _steady_directions(plant, self.middle, spec.m)
        wanted = (spec.error_weights * 0.5 ** np.arange(n))[: plant.measured]
        self.direction = along @ np.linalg.pinv(along[: plant.measured], rcond=_UNMOVED) @ wanted
        self.direction /= np.abs(self.direction[: plant.measured]).max() or 1.0
        self.ends = [spec.steady_state(plant, self.middle[:n] + step * self.direction) for step in (-reach, reach)]
        signs = np.where((self.ends[1] < self.ends[0])[n : n + spec.m], -1, 1)
        self.disturbance = signs * np.minimum(DISTURBANCE, _MOST_DISTURBANCE * spec.action_ranges)


def state_matrix(predictor: Predictor, row: Array) -> Array:
    """A of the remembered states, about this steady state."""
    companion = np.eye(predictor.n * predictor.model.delays, k=-predictor.n)
    companion[: predictor.n] = predictor.jacobian_at(row)[:, : len(companion)]
    return companion


def growth_time(predictor: Predictor, row: Array) -> float | None:
    """Steps in which an unstable plant, left to itself, runs out of bounds. None if that is beyond any horizon."""
    rate = np.log(np.abs(np.linalg.eigvals(state_matrix(predictor, row))).max() + 1e-300)
    return _GROWTH / rate if rate * LONGEST_HORIZON > _GROWTH else None


def response_time(predictor: Predictor, row: Array, m: int) -> int:
    """Steps beyond the dead time in which the step response settles, or grows out of bounds."""
    steps = growth_time(predictor, row)
    if steps is None:
        wait = predictor.dead_time[:m].max()
        response = step_responses(predictor.taps_at(row)[None], m, wait + 2 * LONGEST_HORIZON)
        response = response[0, wait:, : predictor.measured]
        unsettled = np.abs(response - response[-1]) > _SETTLED * np.abs(response).max(axis=(0, 1))
        steps = unsettled.nonzero()[0].max(initial=0)
    return int(np.clip(steps, SHORTEST_HORIZON, LONGEST_HORIZON))


def default_weights(predictor: Predictor, spec: MpcSpec) -> Array:
    """All alike. But of more states than actions, those with limits give way, if the others fix the steady state."""
    unlimited = np.isinf(spec.limits[:, : predictor.n]).all(axis=0)
    along = _steady_directions(predictor, np.zeros(predictor.width), spec.m)
    determined = np.sum(np.linalg.svdvals(along[unlimited]) >= _DETERMINED) == along.shape[1]
    return np.where(unlimited, 1.0, _GIVING_WAY if determined else 1.0)


def _steady_directions(predictor: Predictor, row: Array, m: int) -> Array:
    """(n, m): the states' part of the orthonormal directions in which a steady state stays steady."""
    return scipy.linalg.null_space(predictor.steady_jacobian(row)[:, : predictor.n + m])[: predictor.n]
