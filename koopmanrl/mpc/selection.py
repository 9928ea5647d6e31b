"""The choice of a model and a tuning, by simulating the whole controller with the plausible plants."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.simulation import simulate
from koopmanrl.mpc.spec import MpcSpec, OperatingRange, growth_time
from koopmanrl.mpc.tuning import EXTRA_DELAY, Parameters, Size, Tuning
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.program import Program

_PLANTS = 3  # plausible ones that are simulated
_STRONGER = 1.7  # the gain of one more. It is later too: friction passes for damping in a log, and flatters the phase.
_WINDOW = (60, 100)  # steps at each setpoint, beyond two dead times
# Saturation can start a limit cycle that no margin shows, so the stronger plant may have only so many times the error.
_OF_STRONGER = 4.0
_OF_CONTINUED = 1.1  # curves that go on beyond the log may multiply that again by so much
_CONTINUED = 0.75  # they go on by this share of the logged actions' range
_LAGS = (0.0, 2.0, 5.0)  # of the setpoint, which spare an unstable plant large moves, and leave the feedback as quick
_DETUNING = 4  # eighths of a decade, by which the weight on moves is otherwise raised...
_TRIES = 7  # ...until there have been so many designs
_DIVERGED = 5.0  # a mean error, in standard deviations of the logged states
_SWINGS = 2  # so many from bound to bound, in the second half of the time at a setpoint, are a limit cycle
_OF_A_CYCLE = 1e9  # its error
_UNSTABLE = 0.07  # the share of the plausible plants with which a design may be unstable
_SMALLER = 3  # plans that are simulated, which are every other one of those suggested...
_AS_GOOD = 0.015  # ...until one has no more than this share more error


@dataclass(frozen=True)
class Candidate:
    model: Predictor
    parameters: Parameters
    design: Design
    jitter: float
    unstable: float  # the share of the plausible plants
    errors: Array  # the mean absolute error with each plant that was simulated
    fragility: float  # above 1, a stronger plant does too badly

    @property
    def diverges(self) -> bool:
        return not self.errors.max() < _DIVERGED

    @property
    def sound(self) -> bool:
        return self.unstable <= _UNSTABLE and not self.diverges

    @property
    def risk(self) -> tuple[bool, float]:
        return not self.sound, max(self.fragility, 1.0)

    def beats(self, other: "Candidate", margin: float) -> bool:
        """By this share of the error, beyond the scatter of that gain."""
        if self.risk != other.risk:
            return self.risk < other.risk
        gains = np.log(other.errors / self.errors)
        return gains.mean() > margin + gains.std()


def select(
    models: list[Predictor],
    plants: list[Predictor],
    spec: MpcSpec,
    region: OperatingRange,
    margin: float,
    rival: Candidate | None = None,
) -> Candidate | None:
    """The first of the models that no later one beats by the margin, with the smallest plan that is about as good.

    None if none can be made stable, or beats the `rival`, which was designed for other plants.
    """
    chosen = None
    for model in models:
        trials = _Trials(model, plants, spec, region)
        candidate = min(trials.ever_more_cautious(), key=lambda each: each.risk, default=None)
        if candidate and (chosen is None or candidate.beats(chosen[0], margin)):
            chosen = candidate, trials
    if chosen is None:
        return None
    best, trials = chosen
    return trials.cheapest(best) if rival is None or best.beats(trials.again(rival), margin) else None


class _Trials:
    """Of designs with one model."""

    def __init__(self, model: Predictor, plants: list[Predictor], spec: MpcSpec, region: OperatingRange) -> None:
        self._model = model
        self._plants = plants
        self._spec = spec
        self._region = region
        self._tuning = Tuning(model, plants, spec, region)
        self._stronger_plants = plants[:1]
        self._lags: tuple[float, ...] = (0.0,)
        # An unstable plant is lost for good by one move that is too large, and its curves may go on beyond the log.
        if growth_time(plants[0], region.middle) and not plants[0].linear:
            self._stronger_plants.append(plants[0].with_curves_continued(_CONTINUED))
            self._lags = _LAGS

    def ever_more_cautious(self) -> Iterator[Candidate]:
        """Up to the first that is not fragile."""
        tuning = self._tuning
        lags = self._lags
        parameters = None
        for _ in range(_TRIES if self._spec.move_weights is None else 1):
            parameters = tuning.best(parameters.move_weight + _DETUNING) if parameters else tuning.best()
            if parameters is None:
                return
            for lag in lags:
                yield (candidate := self._tried(parameters, lag))
                if candidate.fragility <= 1 and not candidate.diverges:
                    return
            lags = lags[-2:]  # a plant that has proved fragile keeps a lag, since its curves are only a guess

    def cheapest(self, best: Candidate) -> Candidate:
        """The linear loop suggests smaller plans. They are tried, since limits may need a longer look ahead."""
        for size in islice(self._tuning.smaller(best.parameters), 0, 2 * _SMALLER, 2):
            candidate = self._tried(best.parameters, best.design.setpoint_lag, size)
            if candidate.risk <= best.risk and candidate.errors.sum() < (1 + _AS_GOOD) * best.errors.sum():
                return candidate
        return best

    def again(self, rival: Candidate) -> Candidate:
        """With the errors that it has on these plants.

        It keeps its fragility. A stronger plant goes beyond the log, where a model flatters only its own design.
        """
        return replace(rival, errors=self._simulated(rival.model, rival.design)[0])

    def _tried(self, parameters: Parameters, lag: float, size: Size | None = None) -> Candidate:
        tuning = self._tuning
        loops = tuning.loops(parameters, size)
        unstable = 1 - np.concatenate([loop.stable(slice(1, None)) for loop in loops]).mean()
        design = replace(tuning.design(parameters, size), setpoint_lag=lag)
        simulated = self._simulated(self._model, design)
        return Candidate(self._model, parameters, design, tuning.jitter(loops), unstable, *simulated)

    def _simulated(self, model: Predictor, design: Design) -> tuple[Array, float]:
        """A candidate's errors and fragility."""
        steps = 2 * self._tuning.dead_time + np.clip(self._tuning.response_time, *_WINDOW)
        error = partial(_simulated_error, Program(model, design), self._spec, self._region, steps)
        errors = np.array([error(plant) for plant in self._plants[1 : 1 + _PLANTS]])
        stronger, *continued = (error(plant, _STRONGER, EXTRA_DELAY) for plant in self._stronger_plants)
        fragility = max([stronger / errors.min() / _OF_STRONGER, *np.divide(continued, stronger) / _OF_CONTINUED])
        return errors, fragility


def _simulated_error(
    program: Program,
    spec: MpcSpec,
    region: OperatingRange,
    steps: int,
    plant: Predictor,
    gain: float = 1.0,
    delay: float = 0.0,
) -> float:
    """The mean absolute error of steps to both ends of the operating range and back, and then of a disturbance."""
    n = plant.n
    setpoints = np.repeat([*region.ends[::-1], region.middle, region.middle], steps, axis=0)[:, :n]
    disturbances = np.outer(np.repeat([0, 0, 0, -1], steps), region.disturbance)
    rows = simulate(program, plant, spec.steady_state(plant, region.middle), setpoints, disturbances, gain, delay)
    late_actions = rows[:, n:].reshape(-1, steps, spec.m)[:, steps // 2 :]
    travel = np.abs(np.diff(late_actions, axis=1)).sum(axis=1) / spec.action_ranges
    error = np.mean(np.abs(rows[:, :n] - setpoints) @ spec.error_weights) if travel.max() < _SWINGS else _OF_A_CYCLE
    return (error + 1e-9) / spec.error_weights.sum()
