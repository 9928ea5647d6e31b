"""The choice of a model and a tuning, by the whole controller in closed loop with the plausible plants."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.rehearsal import simulate
from koopmanrl.mpc.spec import MpcSpec, OperatingRange, growth_time, response_time
from koopmanrl.mpc.tuning import LATER, Tuning
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.program import Program

_PLANTS = 3  # plausible ones that are simulated
_STRONGER = 1.7  # the gain of one more. It is later too: friction passes for damping in a log, and flatters the phase.
_WINDOW = (60, 100)  # steps at each setpoint, beyond two dead times
# Saturation can start a limit cycle that no margin shows, so the stronger plant may have at most the first times the
# error. Curves that go on beyond the log may multiply that by the second.
_CYCLING, _LEANING = 4.0, 1.1
_LAGS = (0.0, 2.0, 5.0)  # of the setpoint, which spare an unstable plant large moves, and leave the feedback as quick
_CONTINUED = 0.75  # of the logged actions' range
_DEARER, _TRIES = 4, 7  # otherwise moves are made dearer, by eighths of a decade
_DIVERGED = 5.0  # a mean error, in standard deviations of the logged states
_SWINGS = 2  # so many from bound to bound, in the second half of the time at a setpoint, are a limit cycle
_OF_A_CYCLE = 1e9  # its error
_UNSTABLE = 0.07  # the share of the plausible plants with which a design may be unstable

_Case = tuple[Predictor, float, float]  # a plant, with the gain and the delay of its actuators


@dataclass(frozen=True)
class Candidate:
    model: Predictor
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
    def settled(self) -> bool:
        return self.fragility <= 1 and not self.diverges

    @property
    def risk(self) -> tuple[bool, float]:
        return not self.sound, max(self.fragility, 1.0)

    def beats(self, other: "Candidate", margin: float) -> bool:
        """By this share of the error, beyond the scatter of that gain."""
        if self.risk != other.risk:
            return self.risk < other.risk
        gains = np.log(other.errors / self.errors)
        return bool(gains.mean() > margin + gains.std())


def select(
    models: list[Predictor], plants: list[Predictor], spec: MpcSpec, region: OperatingRange, margin: float
) -> Candidate | None:
    """The first of the models that no later one beats by the margin. None if none can be made stable."""
    chosen = None
    for model in models:
        candidate = _safest(model, plants, spec, region)
        if candidate and (chosen is None or candidate.beats(chosen, margin)):
            chosen = candidate
    return chosen


def _safest(model: Predictor, plants: list[Predictor], spec: MpcSpec, region: OperatingRange) -> Candidate | None:
    tuning, tried = Tuning(model, plants, spec, region), list[Candidate]()
    cases = [*((plant, 1.0, 0.0) for plant in plants[1 : 1 + _PLANTS]), (plants[0], _STRONGER, LATER)]
    lags: tuple[float, ...] = _LAGS[:1]
    # An unstable plant is lost for good by one move that is too large, and its curves may well go on beyond the log.
    if growth_time(plants[0], region.middle) < np.inf and not plants[0].linear:
        cases.append((plants[0].with_curves_continued(_CONTINUED), _STRONGER, LATER))
        lags = _LAGS
    knobs = tuning.best()
    for attempt in range(1, _TRIES + 1):
        if knobs is None:
            break
        loops = tuning.loops(knobs)
        unstable = 1 - np.concatenate([loop.stable(slice(1, None)) for loop in loops]).mean()
        for lag in lags:
            design = replace(tuning.design(knobs), setpoint_lag=lag)
            errors, stronger = np.split(_simulated_errors(model, design, cases, spec, region), [_PLANTS])
            fragility = float(max([stronger[0] / errors.min() / _CYCLING, *(stronger[1:] / stronger[0] / _LEANING)]))
            tried.append(Candidate(model, design, tuning.jitter(loops), unstable, errors, fragility))
            if tried[-1].settled:
                break
        if tried[-1].settled or spec.move_weights is not None or attempt == _TRIES:
            break
        knobs = tuning.best(knobs.price + _DEARER)
        lags = lags[-2:]  # a plant that has proved fragile keeps a lag, since its curves are only a guess
    return min(tried, key=lambda candidate: candidate.risk, default=None)


def _simulated_errors(
    model: Predictor, design: Design, cases: list[_Case], spec: MpcSpec, region: OperatingRange
) -> Array:
    """Of steps to both ends of the operating range and back, and then a load."""
    n, program = model.n, Program(model, design)
    steps = 2 * int(model.dead_time[: spec.m].max()) + np.clip(response_time(model, region.middle, spec.m), *_WINDOW)
    targets = np.repeat([*region.ends[::-1], region.middle, region.middle], steps, axis=0)[:, :n]
    loads = np.repeat([0 * region.load, -region.load], [3 * steps, steps], axis=0)
    errors = []
    for plant, gain, delay in cases:
        start = spec.nearest_rest(plant, region.middle[:n])
        rows = simulate(model, program, plant, start, targets, loads, gain, delay)
        late = rows.reshape(-1, steps, rows.shape[1])[:, steps // 2 :, n:]
        travel = np.abs(np.diff(late, axis=1)).sum(axis=1) / np.ptp(spec.limits[:, n:], axis=0)
        errors.append(
            (np.abs(rows[:, :n] - targets) @ spec.error_weights).mean() if travel.max() < _SWINGS else _OF_A_CYCLE
        )
    return (np.array(errors) + 1e-9) / spec.error_weights.sum()
