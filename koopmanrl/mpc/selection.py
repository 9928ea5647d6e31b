"""The choice of a model and a tuning, by the whole controller in closed loop with the plausible plants."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.mpc.rehearsal import simulate
from koopmanrl.mpc.spec import MpcSpec, OperatingRange, growth_time, response_time
from koopmanrl.mpc.tuning import LATER, Knobs, Tuning
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.program import Program

_PLANTS = 3  # plausible ones that are simulated
_STRONGER = 1.7  # the gain of one more. It is later too: friction passes for damping in a log, and flatters the phase.
_WINDOW = (60, 100)  # steps at each setpoint, beyond two dead times
# Saturation can start a limit cycle that no margin shows, so the stronger plant may have at most the first times the
# error. Curves that go on beyond the log may multiply that by the second: with the added delay, and without.
_CYCLING, _LEANING = 4.0, (1.5, 1.1)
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
    # An unstable plant is lost for good by one move that is too large, and its curves may well go on beyond the log.
    if growth_time(plants[0], region.middle) < np.inf and not plants[0].linear:
        continued = plants[0].with_curves_continued(_CONTINUED)
        cases += [(continued, _STRONGER, LATER), (continued, _STRONGER, 0.0)]

    def rehearsed(knobs: Knobs) -> Candidate:
        design, loops = tuning.design(knobs), tuning.loops(knobs)
        stable = np.concatenate([loop.stable(slice(1, None)) for loop in loops])
        errors, stronger = np.split(_simulated_errors(model, design, cases, spec, region), [_PLANTS])
        leaning = (error / stronger[0] / most for error, most in zip(stronger[1:], _LEANING, strict=False))
        fragility = float(max([stronger[0] / errors.min() / _CYCLING, *leaning]))
        return Candidate(model, design, tuning.jitter(loops), 1 - stable.mean(), errors, fragility)

    knobs, failed = tuning.best(), None
    while knobs:
        tried.append(rehearsed(knobs))
        if tried[-1].settled or spec.move_weights is not None or len(tried) == _TRIES:
            break
        knobs, failed = tuning.best(knobs.price + _DEARER), knobs
    # Dear moves have a risk of their own: an unstable plant rings once its gain falls. So half the last step is tried.
    if failed and tried[-1].settled and (between := tuning.best(failed.price + _DEARER // 2)):
        tried.insert(-1, rehearsed(between))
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
