"""The horizon, the price of moves and the Kalman filter, by the linearised loop with each plausible plant.

The best design leaves the least absolute error after a step in the setpoint and one in the load, on average over those
plants, while it keeps its margins and noise moves its actions by no more than is allowed.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.estimation import kalman_gain
from koopmanrl.mpc.linear_loop import Controller, LinearLoop, Plants, feedback_gain
from koopmanrl.mpc.margins import classical_margins, disk_peaks
from koopmanrl.mpc.spec import HORIZONS, MpcSpec, OperatingRange, response_time
from koopmanrl.policies.predictive.design import Design, spread_knots

# What a log cannot show is added to the plausible plants in turn: half a step more of delay; a gain that beyond the
# logged actions is so many times greater on one side and less on the other; and a weaker gain, under which an unstable
# plant can ring long before its margin is used up.
LATER, _BEND, _WEAKER = 0.5, 1.6, 0.6
_ACTUATORS = ((1, 1, 1), (1, 1 / _BEND, _BEND), (1, _BEND, 1 / _BEND), (_WEAKER, 1, 1))
# The gain may rise or fall by the first factor with the likeliest plant, and by the second with all but a few others.
_GAIN_MARGIN, _LEAST_GAIN_MARGIN, _FEW = 2.1, 1.7, 0.1
_HIGHEST_PEAK = 2.6  # of |S − ½|, likewise with all but a few
_STRICTNESS = np.array([6.0, 3.0, 3.0])  # missing a gain margin, the peak or the jitter counts as this power of error
_STEP = 2.0  # of the setpoint, in standard deviations of the states
_OF_LOAD = 0.25  # the error is a geometric mean of those after the two steps, with this weight on the load's
# A plant counts with at most so many times the median error. No design holds one whose gain has the other sign, and
# slowing its divergence would else be all that is tuned.
_LOST = 10.0
_WINDOW = (100, 250)  # steps for each, beyond three dead times
_FREE = 0.5  # the share of the horizon over which a plan may move
_WORTHWHILE = 0.003


class Knobs(NamedTuple):
    """Common logarithms, in eighths."""

    price: int  # of a move, over that of the weightiest state
    drift: int  # of the filter
    kicks: int = 16  # likewise, over the drift. With fewer, a saturating loop can fall into a limit cycle.
    horizon: int = 0  # over the plant's response time


_LOWEST, _HIGHEST = Knobs(-48, -96, 12, -8), Knobs(40, 24, 32, 4)
_PRICES, _DRIFTS, _CLOSER = range(-28, 21, 8), range(-72, 1, 12), (6, 3)  # the first look
_STRIDES = (Knobs(4, 4, 4, 2), Knobs(2, 2, 4, 1), Knobs(1, 1, 2, 1))
_DIRECTIONS = [*np.eye(4, dtype=int), (1, 1, 0, 0), (1, 2, 0, 0), (2, 1, 0, 0), (0, 1, -1, 0)]


class Tuning:
    """Of a controller with this `model`, for `plants` of which the first is the likeliest."""

    def __init__(self, model: Predictor, plants: list[Predictor], spec: MpcSpec, region: OperatingRange) -> None:
        self._model, self._spec, self._region = model, spec, region
        # The plants are dealt to the operating points, but the likeliest is at each.
        self._points = [region.middle] if plants[0].linear and model.linear else [region.setpoint, *region.ends]
        dealt = [[plants[0], *plants[1 + i :: len(self._points)]] for i in range(len(self._points))]
        self._plants = [_linearised(some, row, spec.m) for some, row in zip(dealt, self._points, strict=True)]
        self._wait = int(model.dead_time[: spec.m].max())
        self._response_time = response_time(model, region.middle, spec.m)
        self._steps = 3 * self._wait + int(np.clip(2 * self._response_time, *_WINDOW))
        self._filter = cache(lambda drift, kicks: kalman_gain(model, region.middle, spec.noise, drift, drift * kicks))
        self._gains: dict[tuple[int, int], list[tuple[Array, Array, Array]]] = {}
        self._taps = [model.taps_at(row) for row in self._points]
        self._score = cache(self._scored)
        self._stable = cache(lambda knobs: all(loop.stable(slice(1))[0] for loop in self.loops(knobs)))

    def best(self, least_price: int = _LOWEST.price) -> Knobs | None:
        """None if no design is stable with the likeliest plant."""
        free = np.array([self._spec.move_weights is None, True, True, self._spec.horizon is None])
        prices = sorted({max(price, least_price) for price in _PRICES}) if free[0] else [0]
        best = next(filter(self._stable, self._first_look(prices)), None)
        if best is None:
            return None
        lowest = _LOWEST._replace(price=least_price)
        for strides in _STRIDES:
            steps = [np.multiply(step, strides) * free * sign for step in _DIRECTIONS for sign in (1, -1)]
            while True:
                trials = [Knobs(*np.clip(best + step, lowest, _HIGHEST).tolist()) for step in steps]
                wanted = self._score(best) - _WORTHWHILE
                better = (i for i, trial in enumerate(trials) if self._score(trial) < wanted and self._stable(trial))
                if (i := next(better, None)) is None:
                    break
                best = trials[i]
                steps.insert(0, steps.pop(i))
        return best

    def _first_look(self, prices: list[int]) -> list[Knobs]:
        """Best first. Cheap moves with a slow filter rival dear ones with a quick one, so each price finds its own."""
        seen = []
        for price in prices:
            tried = [Knobs(price, drift) for drift in _DRIFTS]
            for stride in _CLOSER:
                drift = min(tried, key=self._score).drift
                tried += [Knobs(price, drift - stride), Knobs(price, drift + stride)]
            # The same passing disturbances with a slower bias, which suits a model with several slow poles.
            best = min(tried, key=self._score)
            seen += [*tried, Knobs(price, best.drift + best.kicks - _HIGHEST.kicks, _HIGHEST.kicks)]
        return sorted((knobs for knobs in seen if self._score(knobs) < np.inf), key=self._score)

    def design(self, knobs: Knobs) -> Design:
        given, (price, drift, kicks, stretch) = self._spec, 10 ** (np.array(knobs) / 8)
        horizon = given.horizon or int(np.clip(round(self._response_time * stretch), *HORIZONS))
        prices = given.move_weights
        if prices is None:
            prices = np.full(given.m, price * given.state_weights.max())
        of_states, of_actions, of_moves = (
            np.diag(np.sqrt(w)) for w in (given.state_weights, given.action_weights, prices)
        )
        stage = scipy.linalg.block_diag(of_states, np.block([[of_actions, 0 * of_actions], [of_moves, -of_moves]]))
        return Design(
            given.rest,
            given.limits,
            given.rate,
            given.noise,
            stage=stage[stage.any(axis=1)],
            final=of_states,
            horizon=self._wait + horizon,
            knots=spread_knots(given.moves, min(horizon - 1, max(round(_FREE * horizon), given.moves))),
            correction=self._filter(drift, kicks),
        )

    def loops(self, knobs: Knobs) -> list[LinearLoop]:
        """One for each operating point."""
        design, count = self.design(knobs), 1 if self._model.linear else len(self._points)
        if (key := (knobs.price, design.horizon)) not in self._gains:
            self._gains[key] = [feedback_gain(self._model, design, row) for row in self._points[:count]]
        controllers = [Controller.of(self._taps[i], self._gains[key][i], design.correction) for i in range(count)]
        return [LinearLoop(controllers[i % count], plants) for i, plants in enumerate(self._plants)]

    def jitter(self, loops: list[LinearLoop]) -> float:
        """The standard deviation of an action's moves at rest, over its range."""
        ranges = np.ptp(self._spec.limits[:, self._model.n :], axis=0)
        return float(np.max([loop.jitter(self._spec.noise) / ranges for loop in loops]))

    def _scored(self, knobs: Knobs) -> float:
        try:
            loops = self.loops(knobs)
            margins = [classical_margins(loop) for loop in loops]
        except (np.linalg.LinAlgError, ValueError):  # the Riccati equation, at the ends of the ranges
            return np.inf
        nearness = [np.maximum(each[:, 0], 1 / each[:, 1]) for each in margins]  # to instability, which is at 1
        shortfalls = (
            max(_GAIN_MARGIN * max(each[0] for each in nearness), _LEAST_GAIN_MARGIN * _of_most(nearness)),
            _of_most([disk_peaks(loop) for loop in loops]) / _HIGHEST_PEAK,
            self.jitter(loops) / self._spec.jitter,
        )
        errors = np.hstack([self._errors(loop, row) for loop, row in zip(loops, self._points, strict=True)])
        errors = np.fmin(errors, _LOST * np.median(errors, axis=1, keepdims=True))
        error = np.log(errors.mean(axis=1) + 1e-9) @ (1 - _OF_LOAD, _OF_LOAD)
        score = error + _STRICTNESS @ np.log(np.maximum(shortfalls, 1))
        return float(score) if np.isfinite(score) else np.inf

    def _errors(self, loop: LinearLoop, row: Array) -> Array:
        """(2, plants): the summed absolute errors after a step in the setpoint, and then one in the load."""
        spec, region, n = self._spec, self._region, self._model.n
        side = -1.0 if (row - region.middle)[:n] @ region.direction > 0.5 else 1.0  # from an end, the step is inwards
        targets = np.tile(side * _STEP * region.direction, (2 * self._steps, 1))
        loads = np.repeat([0 * region.load, side * region.load], self._steps, axis=0)
        # A setpoint on a bound would leave nothing to compare, so there is always room to undo the load.
        room = np.abs(region.load) * [[-1], [1]]
        bounds, covered = ((each - row[: each.shape[1]])[:, n : n + spec.m] for each in (spec.limits, self._model.box))
        bounds, covered = (np.array([np.minimum(a[0], room[0]), np.maximum(a[1], room[1])]) for a in (bounds, covered))
        states = loop.simulate(targets, loads, bounds, covered, np.resize(_ACTUATORS, (len(loop.sensitivity), 3)).T)
        errors = spec.error_weights @ np.abs(states - targets[..., None])
        return np.asarray(errors.reshape(2, self._steps, -1).sum(axis=1))


def _linearised(plants: list[Predictor], row: Array, m: int) -> Plants:
    taps = np.pad([plant.taps_at(row) for plant in plants], ((0, 0), (0, 1), (0, 0), (0, 0)))
    inputs = taps[1::3, :, :, plants[0].n :]
    inputs += LATER * (np.roll(inputs, 1, axis=1) - inputs)
    return Plants(taps, m)


def _of_most(values: list[Array]) -> float:
    return float(np.quantile(np.concatenate(values), 1 - _FEW))
