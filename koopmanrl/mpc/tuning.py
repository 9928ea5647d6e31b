"""The horizon, the weight on moves and the Kalman filter, by the linearised loop with each plausible plant.

The best design leaves the least absolute error after a step in the setpoint and one in an input disturbance, on average
over those plants, while it keeps its margins and noise moves its actions by no more than is allowed.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.estimation import kalman_filter
from koopmanrl.mpc.linear_loop import LinearLoop, Plants, controller_taps, feedback_gain
from koopmanrl.mpc.margins import classical_margins, disk_peaks
from koopmanrl.mpc.spec import LONGEST_HORIZON, SHORTEST_HORIZON, MpcSpec, OperatingRange, response_time
from koopmanrl.policies.predictive.design import USUAL_MOVES, Design, spread_knots
from koopmanrl.policies.predictive.program import Program

# What a log cannot show is added to the plausible plants in turn:
EXTRA_DELAY = 0.5  # steps
_BEND = 1.6  # beyond the logged actions, the gain is so many times greater on one side, and less on the other
_WEAKER = 0.6  # a gain under which an unstable plant can ring long before its margin is used up
_ACTUATORS = ((1, 1, 1), (1, 1 / _BEND, _BEND), (1, _BEND, 1 / _BEND), (_WEAKER, 1, 1))
_GAIN_MARGIN = 2.1  # up and down, with the likeliest plant
_MOST = 0.9  # this share of the plants keeps...
_LEAST_GAIN_MARGIN = 1.7  # ...this gain margin...
_HIGHEST_PEAK = 2.6  # ...and this peak of |S − ½|
_STRICTNESS = (6.0, 3.0, 3.0)  # missing a gain margin, the peak or the jitter counts as this power of error
_STEP = 2.0  # of the setpoint, in standard deviations of the states
_SHARES = (0.75, 0.25)  # in a geometric mean, of the errors after that step and after the disturbance
# A plant counts with at most so many times the median error. No design holds one whose gain has the other sign, and
# slowing its divergence would else be all that is tuned.
_LOST = 10.0
_WINDOW = (100, 250)  # steps for each, beyond three dead times
_CONTROL_HORIZON = 0.5  # of the prediction horizon
_WORTHWHILE = 0.003  # the least improvement of the score


class Parameters(NamedTuple):
    """Common logarithms, in eighths."""

    move_weight: int  # over the greatest weight of a state
    drift: int  # the variance of a step of the bias, over that of the sensors' noise
    process_noise: int = 16  # its variance, over the drift. With less, a saturating loop can fall into a limit cycle.
    horizon: int = 0  # over the plant's response time


class Size(NamedTuple):
    """Of a plan. A step's work grows with both."""

    horizon: int  # beyond the dead time
    moves: int


_LOWEST = Parameters(-48, -96, 12, -8)
_HIGHEST = Parameters(40, 24, 32, 4)
# The smaller plans that are tried, and by how much their score may be worse.
_SHORTER = (1.0, 0.7, 0.5, 0.35)
_FEWER = (6, 8, USUAL_MOVES)  # with fewer still, a plan could not follow a preview
_AS_GOOD = 0.005
# A coarse grid, then a pattern search.
_MOVE_WEIGHTS = range(-28, 21, 8)
_DRIFTS = range(-72, 1, 12)
_FINER_DRIFTS = (6, 3)
_STRIDES = ((4, 4, 4, 2), (2, 2, 4, 1), (1, 1, 2, 1))
_DIRECTIONS = [*np.eye(4, dtype=int), (1, 1, 0, 0), (1, 2, 0, 0), (2, 1, 0, 0), (0, 1, -1, 0)]


class Tuning:
    """Of a controller with this `model`, for `plants` of which the first is the likeliest."""

    def __init__(self, model: Predictor, plants: list[Predictor], spec: MpcSpec, region: OperatingRange) -> None:
        self._model = model
        self._spec = spec
        self._region = region
        # The plants are dealt to the operating points, but the likeliest is at each.
        points = self._points = (
            [region.middle] if plants[0].linear and model.linear else [region.setpoint, *region.ends]
        )
        self._plants = [
            _linearised([plants[0], *plants[1 + i :: len(points)]], row, spec.m) for i, row in enumerate(points)
        ]
        self.dead_time = int(model.dead_time[: spec.m].max())
        self.response_time = response_time(model, region.middle, spec.m)
        self._steps = 3 * self.dead_time + np.clip(2 * self.response_time, *_WINDOW)
        self._gains: dict[tuple[int, int, int], list[Array]] = {}
        self._filter = cache(
            lambda drift, ratio: kalman_filter(model, region.middle, spec.m, spec.noise, drift, drift * ratio)
        )
        self._score = cache(self._uncached_score)
        self._stable = cache(lambda *design: all(loop.stable(slice(1))[0] for loop in self.loops(*design)))

    def best(self, least_move_weight: int = _LOWEST.move_weight) -> Parameters | None:
        """None if no design is stable with the likeliest plant."""
        free = [self._spec.move_weights is None, True, True, self._spec.horizon is None]
        move_weights = sorted({max(weight, least_move_weight) for weight in _MOVE_WEIGHTS}) if free[0] else [0]
        best = next(filter(self._stable, self._grid(move_weights)), None)
        if best is None:
            return None
        lowest = _LOWEST._replace(move_weight=least_move_weight)
        for strides in _STRIDES:
            steps = [np.multiply(step, strides) * free * sign for step in _DIRECTIONS for sign in (1, -1)]
            while better := self._first_better(best, steps, lowest):
                best = better
        return best

    def _first_better(self, best: Parameters, steps: list[Array], lowest: Parameters) -> Parameters | None:
        """The step that succeeds moves to the front, to be tried first the next time."""
        for i, step in enumerate(steps):
            trial = Parameters(*np.clip(best + step, lowest, _HIGHEST))
            if self._score(trial) < self._score(best) - _WORTHWHILE and self._stable(trial):
                steps.insert(0, steps.pop(i))
                return trial
        return None

    def _grid(self, move_weights: list[int]) -> list[Parameters]:
        """Best first. A low weight with a slow filter rivals a high one with a quick filter, so each finds its own."""
        seen = []
        for weight in move_weights:
            tried = [Parameters(weight, drift) for drift in _DRIFTS]
            for stride in _FINER_DRIFTS:
                drift = min(tried, key=self._score).drift
                tried += [Parameters(weight, drift - stride), Parameters(weight, drift + stride)]
            # The same process noise with a slower bias, which suits a model with several slow poles.
            best = min(tried, key=self._score)
            slower = best.drift + best.process_noise - _HIGHEST.process_noise
            seen += [*tried, Parameters(weight, slower, _HIGHEST.process_noise)]
        return sorted((each for each in seen if self._score(each) < np.inf), key=self._score)

    def smaller(self, parameters: Parameters) -> Iterator[Size]:
        """The plans that are smaller and about as good, the least work first."""
        usual = self._size(parameters)
        # To stop before a limit may take the whole horizon, and to turn an action round takes its range over its rate.
        shortest = max(SHORTEST_HORIZON, np.max(self._spec.action_ranges / self._spec.rate))
        shares = (1.0,) if self._spec.horizon or self._spec.guards_limits else _SHORTER
        horizons = {min(usual.horizon, round(max(shortest, share * usual.horizon))) for share in shares}
        sizes = {Size(horizon, self._spec.moves or moves) for horizon in horizons for moves in _FEWER} - {usual}
        for size in sorted(sizes, key=lambda size: (size.horizon * (size.moves + _FEWER[-2]), size)):
            if self._score(parameters, size) < self._score(parameters) + _AS_GOOD and self._stable(parameters, size):
                yield size

    def _size(self, parameters: Parameters) -> Size:
        horizon = np.clip(round(self.response_time * 10 ** (parameters.horizon / 8)), SHORTEST_HORIZON, LONGEST_HORIZON)
        return Size(self._spec.horizon or int(horizon), self._spec.moves or USUAL_MOVES)

    def design(self, parameters: Parameters, size: Size | None = None) -> Design:
        spec = self._spec
        move_weight, drift, process_noise, _ = 10 ** np.divide(parameters, 8)
        horizon, moves = size or self._size(parameters)
        move_weights = spec.move_weights
        if move_weights is None:
            move_weights = np.full(spec.m, move_weight * spec.state_weights.max())
        stage = np.diag(np.sqrt(np.r_[spec.state_weights, spec.action_weights, move_weights]))
        stage[-spec.m :, -2 * spec.m :] = np.kron([1, -1], stage[-spec.m :, -spec.m :])  # a move is u − u₋₁
        correction, matrices, variances = self._filter(drift, process_noise)
        return Design(
            spec.operating_point,
            spec.limits,
            spec.rate,
            spec.noise,
            stage=stage[stage.any(axis=1)],
            final=np.diag(np.sqrt(spec.state_weights)),
            horizon=self.dead_time + horizon,
            knots=spread_knots(moves, min(horizon - 1, max(round(_CONTROL_HORIZON * horizon), moves))),
            correction=correction,
            filter=matrices,
            variances=variances,
        )

    def loops(self, parameters: Parameters, size: Size | None = None) -> list[LinearLoop]:
        """One for each operating point."""
        design = self.design(parameters, size)
        key = parameters.move_weight, design.horizon, len(design.knots)
        if key not in self._gains:
            program = Program(self._model, design)
            self._gains[key] = [feedback_gain(program, row) for row in self._points]
        return [
            LinearLoop(controller_taps(self._model.taps_at(row), gain, design.correction), plants)
            for row, gain, plants in zip(self._points, self._gains[key], self._plants, strict=True)
        ]

    def jitter(self, loops: list[LinearLoop]) -> float:
        """The standard deviation of an action's moves at steady state, over its range."""
        return float(np.max([loop.jitter(self._spec.noise) for loop in loops] / self._spec.action_ranges))

    def _uncached_score(self, parameters: Parameters, size: Size | None = None) -> float:
        try:
            loops = self.loops(parameters, size)
        except (np.linalg.LinAlgError, ValueError):  # the Riccati equation, at the ends of the ranges
            return np.inf
        # The inverse of each plant's gain margin, down or up.
        nearness = [np.maximum(margins[:, 0], 1 / margins[:, 1]) for margins in map(classical_margins, loops)]
        shortfalls = (
            max(_GAIN_MARGIN * max(each[0] for each in nearness), _LEAST_GAIN_MARGIN * _of_most(nearness)),
            _of_most(list(map(disk_peaks, loops))) / _HIGHEST_PEAK,
            self.jitter(loops) / self._spec.jitter,
        )
        errors = np.hstack(list(map(self._errors, loops, self._points)))
        errors = np.fmin(errors, _LOST * np.median(errors, axis=1, keepdims=True))
        score = np.log(errors.mean(axis=1) + 1e-9) @ _SHARES + np.log(np.maximum(shortfalls, 1)) @ _STRICTNESS
        return score if np.isfinite(score) else np.inf

    def _errors(self, loop: LinearLoop, row: Array) -> Array:
        """(2, plants): the summed absolute errors after a step in the setpoint, and then one in the disturbance."""
        region = self._region
        n = self._model.n
        actions = slice(n, n + self._spec.m)
        side = -1 if (row - region.middle)[:n] @ region.direction > 0.5 else 1  # from an end, the step is inwards
        disturbances = np.outer(np.repeat([0, side], self._steps), region.disturbance)
        # The bounds, and the logged range. A setpoint on a bound would leave nothing to compare, so there is always
        # room to reject the disturbance.
        ranges = np.array([self._spec.limits[:, actions], self._model.box[:, actions]]) - row[actions]
        room = np.abs(region.disturbance)
        ranges[:, 0] = np.minimum(ranges[:, 0], -room)
        ranges[:, 1] = np.maximum(ranges[:, 1], room)
        actuators = np.resize(_ACTUATORS, (len(loop.sensitivity), 3))
        errors = loop.simulate(side * _STEP * region.direction, disturbances, ranges[0], ranges[1], actuators)
        return (self._spec.error_weights @ np.abs(errors)).reshape(2, self._steps, -1).sum(axis=1)


def _linearised(plants: list[Predictor], row: Array, m: int) -> Plants:
    """Every third gets the extra delay."""
    taps = np.pad([plant.taps_at(row) for plant in plants], ((0, 0), (0, 1), (0, 0), (0, 0)))
    inputs = taps[1::3, ..., plants[0].n :]
    inputs += EXTRA_DELAY * (np.roll(inputs, 1, axis=1) - inputs)
    return Plants(taps, m)


def _of_most(values: list[Array]) -> float:
    return np.quantile(np.concatenate(values), _MOST)
