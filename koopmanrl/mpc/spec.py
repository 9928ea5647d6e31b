"""What is asked of a predictive controller from logs, and the steady states about which it is designed."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor, step_responses

LOAD, _MOST_LOAD = 0.5, 1 / 6  # of the actions' standard deviation in the logs, and of their range
_REACH = 1.4  # of the states' standard deviation: the ends of the operating range lie so far from the logs' middle
_UNMOVED = 1e-3
HORIZONS = (10, 200)
_SETTLED, _GROWTH = 0.05, 30.0  # of a step response; and of an unstable mode over the horizon
_FIXES, _GIVING_WAY = 0.2, 1e-3


@dataclass(frozen=True)
class MpcSpec:
    """In the predictor's units. What is None is tuned."""

    rest: Array
    limits: Array
    rate: Array
    noise: Array
    state_weights: Array
    action_weights: Array
    move_weights: Array | None
    horizon: int | None
    moves: int
    jitter: float

    def nearest_rest(self, predictor: Predictor, target: Array) -> Array:
        disturbances = self.rest[self.limits.shape[1] :]
        return predictor.nearest_rest(target, self.state_weights, np.hstack([self.limits, [disturbances] * 2]))

    @property
    def m(self) -> int:
        return len(self.rate)

    @property
    def error_weights(self) -> Array:
        """Of the states' absolute errors."""
        return np.asarray(np.sqrt(self.state_weights / self.state_weights.max()))


@dataclass(frozen=True)
class OperatingRange:
    """Steady rows at the setpoint, at the middle of the logs, and near both ends of what they cover."""

    setpoint: Array
    middle: Array
    ends: list[Array]
    direction: Array  # (n,): from the first end to the second, of length 1 in the state that moves most
    load: Array  # (m,): it pushes the same way

    @classmethod
    def of(cls, plant: Predictor, spec: MpcSpec, reach: float = _REACH) -> "OperatingRange":
        n, middle = plant.n, spec.nearest_rest(plant, np.zeros(plant.n))
        # Along the steady states, since a setpoint off them would only measure how far off it is. The states move by
        # different amounts, since some plants find that much harder than to move all alike.
        along = _steady_directions(plant, middle, spec.m)
        direction = along @ np.linalg.pinv(along, rcond=_UNMOVED) @ (spec.error_weights * 0.5 ** np.arange(n))
        direction /= np.abs(direction).max() or 1.0
        ends = [spec.nearest_rest(plant, middle[:n] + side * reach * direction) for side in (-1, 1)]
        signs = np.where((ends[1] - ends[0])[n : n + spec.m] < 0, -1, 1)
        load = signs * np.minimum(LOAD, _MOST_LOAD * np.ptp(spec.limits[:, n:], axis=0))
        return cls(spec.nearest_rest(plant, spec.rest[:n]), middle, ends, direction, load)


def growth_time(predictor: Predictor, row: Array) -> float:
    """Steps in which the plant, left to itself, runs out of bounds. Infinite if that is beyond any horizon."""
    n = predictor.n
    companion = np.eye(n * predictor.model.history, k=-n)
    companion[:n] = predictor.slopes_at(row)[:, : len(companion)]
    growth = np.log(np.abs(np.linalg.eigvals(companion)).max() + 1e-300)
    return float(np.log(_GROWTH) / growth) if growth * HORIZONS[1] > np.log(_GROWTH) else np.inf


def response_time(predictor: Predictor, row: Array, m: int) -> int:
    """Steps beyond the dead time in which the response to a held action settles, or grows out of bounds."""
    if (steps := growth_time(predictor, row)) < np.inf:
        return int(max(steps, HORIZONS[0]))
    wait = int(predictor.dead_time[:m].max())
    response = step_responses(predictor.taps_at(row)[None], m, wait + 2 * HORIZONS[1])[0, wait:]
    unsettled = (np.abs(response - response[-1]) > _SETTLED * np.abs(response).max(axis=(0, 1))).any(axis=(1, 2))
    return int(np.clip(np.flatnonzero(unsettled).max(initial=0), *HORIZONS))


def default_weights(predictor: Predictor, limited: Array, m: int) -> Array:
    """All alike. But of more states than actions, those with limits give way, if the others fix the steady state."""
    along = _steady_directions(predictor, np.zeros(predictor.width), m)
    if (~limited).sum() < along.shape[1] or np.linalg.svd(along[~limited])[1].min(initial=1) < _FIXES:
        return np.ones(predictor.n)
    return np.where(limited, _GIVING_WAY, 1.0)


def _steady_directions(predictor: Predictor, row: Array, m: int) -> Array:
    """(n, m): the states' part of the orthonormal directions in which a steady row stays steady."""
    return np.asarray(scipy.linalg.null_space(predictor.steady_slopes(row)[:, : predictor.n + m])[: predictor.n])
