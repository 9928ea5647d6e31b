"""The warnings of a running predictive controller. `policy.status` has what holds at each step."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import warn
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.sensors import Verdict
from koopmanrl.policies.predictive.status import Status

_NOISES, _NEAR = 3.0, 0.02  # a state is on target within so many standard deviations, or this share of a unit
_BEYOND = 0.5  # of the range that the data covers
_HELD = 0.01  # of the greatest weight: a state with less is not held to its target
_MODEL_ERROR = 0.3  # units
_PROGRESS = 0.9  # an error that keeps this share of itself for a horizon is there to stay
_PASSING = {
    Verdict.MISSING: "is missing or absurd, so the model's forecast stands in for it",
    Verdict.WILD: "jumped, far from its forecast. One such reading is passed over",
}
_LASTING = {
    Verdict.DEAD: "has been missing for several steps, so its sensor is taken for dead",
    Verdict.STUCK: "stands still where it should move, so its sensor is taken for frozen or unplugged",
}
_OF_STATUS = {
    Status.SOLVER_FAILED: "the solver failed at a step, so the controller followed its last plan.",
    Status.MODEL_MISMATCH: "the plant does not answer as its model says. Check the actuators, the sensors and the "
    "load. `policy.status` shows for how long this lasts.",
}


class Alarms:
    """A passing fault is told once, and a lasting one whenever it begins. `now` is the present row of a loop."""

    def __init__(self, predictor: Predictor, design: Design, names: list[str], now: int) -> None:
        self._predictor, self._design, self._names, self._now = predictor, design, names, now
        box = predictor.box[:, : predictor.n]
        self._middle, self._far = box.mean(axis=0), (0.5 + _BEYOND) * np.ptp(box, axis=0)
        self._told: set[str] = set()
        self._faults: set[str] = set()
        self._missed: dict[int, tuple[Array, float]] = {}
        self._steps, self._unreachable = 0, False

    def once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warn(message)

    def review(self, loops: list[Loop]) -> None:
        """After each step."""
        faults = set()
        for i, loop in enumerate(loops):
            for bit in loop.status & (Status.SOLVER_FAILED | Status.MODEL_MISMATCH):
                self.once(_OF_STATUS[bit])
            for name, sensor in zip(self._names, loop.sensors, strict=False):
                if sensor.verdict in _LASTING:
                    faults.add(f"{name!r} {_LASTING[sensor.verdict]}")
                elif sensor.verdict in _PASSING:
                    self.once(f"{name!r} {_PASSING[sensor.verdict]}.")
            if not (self._predictor.linear or self._unreachable):
                far = np.abs(loop.rows[self._now, : self._predictor.n] - self._middle) > self._far
                for column in np.flatnonzero(far):
                    self.once(f"{self._names[column]!r} is far outside the data that the model was fitted to.")
            if self._steps % self._design.horizon == 0 and not self._unreachable:
                self._check_reach(i, loop)
        instead = "goes on by its model alone" if self._design.safe_action is None else "gives the safe action"
        for fault in sorted(faults - self._faults):
            warn(f"at step {self._steps}, {fault}. Until it is back, the controller {instead}.")
        self._faults, self._steps = faults, self._steps + 1

    def _check_reach(self, i: int, loop: Loop) -> None:
        """The model alone does not decide: a target must also have been missed for a horizon, with no progress."""
        design, present = self._design, loop.rows[self._now]
        target, before = self._missed.pop(i, (loop.target, np.inf))
        if not (_misses(design, present, loop.target) and _misses(design, loop.rows[-1], loop.target)):
            return
        error = float(np.abs(present[: self._predictor.n] - loop.target) @ np.sqrt(design.state_weights))
        self._missed[i] = loop.target.copy(), error
        stays = np.array_equal(target, loop.target) and error > _PROGRESS * before
        if stays and (message := out_of_reach(self._predictor, design, loop.target, loop.disturbances, loop.bias)):
            self._unreachable = True
            warn(message)


def out_of_reach(
    predictor: Predictor, design: Design, target: Array, disturbances: Array, bias: Array | float = 0.0
) -> str | None:
    """What to say if the model has no steady state at the target within the limits. All is in its units."""
    n, limits = predictor.n, design.row_limits(disturbances)
    rest = predictor.nearest_rest(target, design.state_weights, limits, bias)
    limits[:, : n + len(design.rate)] = [[-np.inf], [np.inf]]
    # With more states than actions, a target that the plant can hold is a little off the model's steady states.
    meant = predictor.nearest_rest(target, design.state_weights, limits, bias)[:n]
    if not _misses(design, rest, meant if np.abs(meant - target).max() < _MODEL_ERROR else target):
        return None
    units = Standardiser(predictor.units.centre[:n], predictor.units.scale[:n])
    wanted, nearest = (", ".join(f"{value:.5g}" for value in units.undo(row[:n])) for row in (target, rest))
    which = f"the target {wanted}" if np.abs(target).max() < ABSURD else "so distant a target"
    return f"{which} cannot be held within the limits. The nearest steady state is about {nearest}."


def _misses(design: Design, row: Array, target: Array) -> bool:
    """Whether a state that counts is clearly off its target."""
    weights, tolerance = design.state_weights, np.maximum(_NOISES * design.noise, _NEAR)
    return bool(((np.abs(row[: len(target)] - target) > tolerance) & (weights >= _HELD * weights.max())).any())
