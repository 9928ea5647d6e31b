"""The horizon, the price of moves and the speed of the filter, from rehearsals in the model.

The best design leaves the least absolute error after a step in the target and one in the load, both in the model and
in a system that is stronger and later than that, while noise moves its actions by no more than is allowed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.estimation import correction
from koopmanrl.mpc.rehearsal import Plant, rehearse
from koopmanrl.policies.predictive.design import Design, spread_knots
from koopmanrl.policies.predictive.program import Program

LOAD = 0.5  # of the actions' spread in the logs
_HORIZONS = (10, 200)
_SETTLED, _GROWTH = 0.05, 30.0  # of a step response; and of an unstable mode over the horizon
_FREE = 0.5  # the share of the horizon over which a plan may move
_STRONGER, _LATER = 1.3, 0.1  # the spoilt system's gain; and its added delay, as a share of the dead time, plus a step
_REACH = 0.75  # of the states' spread: the rehearsed targets lie so far on either side of the logs' middle
_NOISY_STEPS, _WARM_UP = 100, 20
_FIRST = (0.1, 1e-3)  # the price of moves, and the filter's drift
# Those two and the horizon change by powers of these factors, within these ranges, in long strides and then in short.
_FACTORS, _RANGES, _STRIDES = (2.0, 1.7, 0.5), ((-14, 17), (-24, 15), (0, 3)), (3, 1)
_STRICTNESS = 3.0  # a jitter beyond the allowed counts as this power of the error
_WORTHWHILE = 0.01
_FIXES, _GIVING_WAY = 0.2, 1e-3
_NEIGHBOURS = ((1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (1, 1, 0), (-1, -1, 0), (0, 0, 1), (0, 0, -1))


@dataclass(frozen=True)
class Wishes:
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


def response_time(predictor: Predictor, row: Array, m: int) -> int:
    """Steps beyond the dead time in which the response to a held action settles, or grows out of bounds."""
    n, width, now, steps = predictor.n, predictor.width, int(predictor.lags.max()), 2 * _HORIZONS[1]
    slopes, wait = predictor.slopes_at(row), int(predictor.dead_time[:m].max())
    companion = np.eye(n * predictor.model.history, k=-n)
    companion[:n] = slopes[:, : len(companion)]
    growth = float(np.log(np.abs(np.linalg.eigvals(companion)).max() + 1e-300))
    if growth * _HORIZONS[1] > np.log(_GROWTH):
        return int(max(np.log(_GROWTH) / growth, _HORIZONS[0]))
    rows = np.zeros((now + wait + steps + 1, width, m))
    rows[now:, n : n + m] = np.eye(m)
    for t in range(now, len(rows) - 1):
        rows[t + 1, :n] = slopes @ rows[t - predictor.lags, predictor.columns]
    response = rows[now + wait :, :n]
    unsettled = (np.abs(response - response[-1]) > _SETTLED * np.abs(response).max(axis=(0, 1))).any(axis=(1, 2))
    return int(np.clip(np.flatnonzero(unsettled).max(initial=0), *_HORIZONS))


def default_weights(predictor: Predictor, limited: Array, m: int) -> Array:
    """All alike. But of more states than actions, those with limits give way, if the others fix the steady state."""
    along = _steady_directions(predictor, np.zeros(predictor.width), m)
    if (~limited).sum() < along.shape[1] or np.linalg.svd(along[~limited])[1].min(initial=1) < _FIXES:
        return np.ones(predictor.n)
    return np.where(limited, _GIVING_WAY, 1.0)


def _steady_directions(predictor: Predictor, row: Array, m: int) -> Array:
    """(n, m): the states' part of the orthonormal directions in which a steady row stays steady."""
    return np.asarray(scipy.linalg.null_space(predictor.steady_slopes(row)[:, : predictor.n + m])[: predictor.n])


class Tuning:
    def __init__(self, predictor: Predictor, wishes: Wishes) -> None:
        self._predictor, self._wishes = predictor, wishes
        n, m = predictor.n, len(wishes.rate)
        self._middle = wishes.nearest_rest(predictor, np.zeros(n))
        # Along the steady states, since a target off them would only measure how far off it is.
        along = _steady_directions(predictor, self._middle, m)
        direction = (along @ np.linalg.pinv(along))[:, int(wishes.state_weights.argmax())]
        direction *= _REACH / max(np.abs(direction).max(), _SETTLED)
        self._ends = [wishes.nearest_rest(predictor, self._middle[:n] + side * direction) for side in (-1, 1)]
        self._wait = int(predictor.dead_time[:m].max())
        self.response_time = response_time(predictor, self._middle, m)
        self._correction = cache(lambda drift: correction(predictor, self._middle, wishes.noise, drift))

    def best(self) -> Design:
        # The way there is found on the linearised model, whose rehearsals are far quicker.
        rough = self if self._predictor.linear else Tuning(self._predictor.linearised(self._middle), self._wishes)
        powers = rough.search((0, 0, 0), _STRIDES)
        return self._design(powers if rough is self else self.search(powers, _STRIDES[-1:]))

    def search(self, powers: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
        given = self._wishes
        fixed = (given.move_weights is not None, False, given.horizon is not None)
        score: Callable[[tuple[int, ...]], float] = cache(lambda powers: self._score(self._design(powers)))
        for stride in strides:
            steps = [
                np.multiply(step, (stride, stride, 1)) for step in _NEIGHBOURS if not np.any(np.multiply(step, fixed))
            ]
            while True:
                trials = [tuple(np.clip(powers + step, *np.transpose(_RANGES)).tolist()) for step in steps]
                better = next((i for i, trial in enumerate(trials) if score(trial) < score(powers) - _WORTHWHILE), None)
                if better is None:
                    break
                powers = trials[better]
                steps.insert(0, steps.pop(better))
        return powers

    def _design(self, powers: tuple[int, ...]) -> Design:
        given, (moving, drifting, shortening) = self._wishes, np.power(_FACTORS, powers)
        horizon = given.horizon or max(_HORIZONS[0], round(self.response_time * shortening))
        prices = given.move_weights
        if prices is None:
            prices = np.full(len(given.rate), _FIRST[0] * moving * given.state_weights.max())
        of_states, of_actions, of_moves = (
            np.diag(np.sqrt(w)) for w in (given.state_weights, given.action_weights, prices)
        )
        stage = scipy.linalg.block_diag(of_states, np.block([[of_actions, 0 * of_actions], [of_moves, -of_moves]]))
        knots = spread_knots(given.moves, min(horizon - 1, max(round(_FREE * horizon), given.moves)))
        parts = (
            stage[stage.any(axis=1)],
            of_states,
            self._wait + horizon,
            knots,
            self._correction(_FIRST[1] * drifting),
        )
        return Design(given.rest, given.limits, given.rate, given.noise, *parts)

    def _score(self, design: Design) -> float:
        plants = (Plant(), Plant(_STRONGER, 1 + round(_LATER * self._wait)))
        error = np.mean([np.log(self.error(design, plant) + 1e-9) for plant in plants])
        return float(error + _STRICTNESS * np.log(max(1.0, self.jitter(design) / self._wishes.jitter)))

    def error(self, design: Design, plant: Plant = Plant()) -> float:  # noqa: B008
        """The summed absolute error of the rehearsal, in spreads of the states."""
        (start, end), n, steps = (
            self._ends,
            self._predictor.n,
            3 * self._wait + max(self.response_time, 4 * _HORIZONS[0]),
        )
        loads = np.zeros((2 * steps, len(design.rate)))
        loads[steps:] = LOAD * np.sign(end - start)[n : n + len(design.rate)]
        targets, weights = np.tile(end[:n], (len(loads), 1)), np.sqrt(self._wishes.state_weights)
        rows = rehearse(self._predictor, Program(self._predictor, design), start, targets, loads, plant=plant)
        return float((np.abs(rows[:, :n] - targets) @ weights).sum() / weights.max())

    def jitter(self, design: Design) -> float:
        """The standard deviation of an action's moves at rest, over its range."""
        n, program, jitters = self._predictor.n, Program(self._predictor, design), []
        noise = design.noise * stream(0, "jitter").standard_normal((_WARM_UP + _NOISY_STEPS, n))
        for rest in self._ends[: 1 if self._predictor.linear else 2]:
            actions = rehearse(self._predictor, program, rest, np.tile(rest[:n], (len(noise), 1)), noise=noise)[:, n:]
            jitters.append(np.diff(actions[_WARM_UP:], axis=0).std(axis=0) / np.ptp(design.limits[:, n:], axis=0))
        return float(np.max(jitters))
