"""The choice of a model and a tuning, by the whole controller in closed loop with the plausible plants."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.rehearsal import Actuator, simulate
from koopmanrl.mpc.spec import MpcSpec, OperatingRange, growth_time, response_time
from koopmanrl.mpc.tuning import Knobs, Tuning
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.program import Program

_PLANTS = 3  # plausible ones that are simulated
_STRONGER = Actuator(1.7)
# An unstable plant is lost for good by one move that is too large, so it must survive worse beyond the logged actions.
_BENT = (Actuator(1.7, 1 / 2, 2), Actuator(1.7, 2, 1 / 2))
_WINDOW = (60, 100)  # steps at each setpoint, beyond two dead times
# Saturation can start a limit cycle that no margin shows. Where a stronger plant has so many times the error, moves are
# made dearer by so many eighths of a decade, up to so many times.
_FRAGILE, _DEARER, _TRIES = 4.0, 5, 6
_DIVERGED = 5.0  # a mean error, in standard deviations of the logged states
_UNSTABLE = 0.07  # the share of the plausible plants with which a design may be unstable
_CLEARLY = 0.01  # a nonlinear model must gain this share of the error, beyond the scatter of that gain


@dataclass(frozen=True)
class Candidate:
    model: Predictor
    design: Design
    jitter: float
    unstable: float  # the share of the plausible plants
    errors: Array  # the mean absolute error with each plant that was simulated
    fragility: float  # the error with a stronger plant, over the least of those

    @property
    def diverges(self) -> bool:
        return not self.errors.max() < _DIVERGED

    @property
    def sound(self) -> bool:
        return self.unstable <= _UNSTABLE and not self.diverges

    @property
    def risk(self) -> tuple[bool, float]:
        return not self.sound, max(self.fragility, _FRAGILE)

    def clearly_beats(self, other: "Candidate") -> bool:
        if self.risk != other.risk:
            return self.risk < other.risk
        gains = np.log(other.errors / self.errors)
        return bool(gains.mean() > _CLEARLY + gains.std())


def select(models: list[Predictor], plants: list[Predictor], spec: MpcSpec) -> Candidate | None:
    """The first of the models that no later one clearly beats. None if none can be made stable."""
    region, chosen = OperatingRange.of(plants[0], spec), None
    for model in models:
        candidate = _safest(model, plants, spec, region)
        if candidate and (chosen is None or candidate.clearly_beats(chosen)):
            chosen = candidate
    return chosen


def _safest(model: Predictor, plants: list[Predictor], spec: MpcSpec, region: OperatingRange) -> Candidate | None:
    tuning, tried = Tuning(model, plants, spec, region), list[Candidate]()
    cases = [*((plant, Actuator()) for plant in plants[1 : 1 + _PLANTS]), (plants[0], _STRONGER)]
    if growth_time(plants[0], region.middle) < np.inf:
        cases += [(plants[0], actuator) for actuator in _BENT]
    knobs: Knobs | None = tuning.best()
    while knobs:
        design, loops = tuning.design(knobs), tuning.loops(knobs)
        stable = np.concatenate([loop.stable(slice(1, None)) for loop in loops])
        errors, stronger = np.split(_errors(model, design, cases, spec, region), [_PLANTS])
        fragility = float((stronger.max() if stronger.max() > _DIVERGED else stronger[0]) / errors.min())
        tried.append(Candidate(model, design, tuning.jitter(loops), 1 - stable.mean(), errors, fragility))
        settled = fragility <= _FRAGILE and not tried[-1].diverges
        if settled or spec.move_weights is not None or len(tried) == _TRIES:
            break
        knobs = tuning.best(knobs.price + _DEARER)
    return min(tried, key=lambda candidate: candidate.risk, default=None)


def _errors(
    model: Predictor, design: Design, cases: list[tuple[Predictor, Actuator]], spec: MpcSpec, region: OperatingRange
) -> Array:
    """Of steps to both ends of the operating range and back, and then a load."""
    n, program = model.n, Program(model, design)
    steps = 2 * int(model.dead_time[: spec.m].max()) + np.clip(response_time(model, region.middle, spec.m), *_WINDOW)
    targets = np.repeat([*region.ends[::-1], region.middle, region.middle], steps, axis=0)[:, :n]
    loads = np.repeat([0 * region.load, -region.load], [3 * steps, steps], axis=0)
    errors = []
    for plant, actuator in cases:
        rows = simulate(model, program, plant, spec.nearest_rest(plant, region.middle[:n]), targets, loads, actuator)
        errors.append((np.abs(rows[:, :n] - targets) @ spec.error_weights).mean())
    return (np.array(errors) + 1e-9) / spec.error_weights.sum()
