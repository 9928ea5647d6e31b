"""The warnings of a running predictive controller. `policy.status` has what holds at each step."""

from itertools import compress

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.design import Design, row_limits
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.sensors import Verdict
from koopmanrl.policies.predictive.status import Status

_NOISES = 3.0  # a state is on its setpoint within so many standard deviations...
_NEAR = 0.02  # ...or this share of a unit
_BEYOND = 0.5  # of the range that the data covers
_HELD = 0.01  # of the greatest weight: a state with less is not held to its setpoint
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
    """A passing fault is reported once, and a lasting one whenever it begins."""

    def __init__(self, predictor: Predictor, design: Design, names: list[str]) -> None:
        self._predictor = predictor
        self._design = design
        self._names = names
        box = predictor.box[:, : predictor.measured]
        self._middle = box.mean(axis=0)
        self._far = (0.5 + _BEYOND) * np.ptp(box, axis=0)
        self._told: set[str] = set()
        self._faults: set[str] = set()
        self._missed: dict[int, tuple[Array, float]] = {}
        self._steps = 0
        self._unreachable = False

    def once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warn(message)

    def review(self, loops: list[Loop]) -> None:
        """After each step."""
        faults = set()
        for i, loop in enumerate(loops):
            for bit in loop.status:
                if bit in _OF_STATUS:
                    self.once(_OF_STATUS[bit])
            for name, sensor in zip(self._names, loop.sensors, strict=False):
                if sensor.verdict in _LASTING:
                    faults.add(f"{name!r} {_LASTING[sensor.verdict]}")
                elif sensor.verdict in _PASSING:
                    self.once(f"{name!r} {_PASSING[sensor.verdict]}.")
            if self._unreachable:
                continue
            if not self._predictor.linear:
                far = np.abs(loop.present[: len(self._middle)] - self._middle) > self._far
                for name in compress(self._names, far):
                    self.once(f"{name!r} is far outside the data that the model was fitted to.")
            if self._steps % self._design.horizon == 0:
                self._check_reach(i, loop)
        instead = "goes on by its model alone" if self._design.safe_action is None else "gives the safe action"
        for fault in sorted(faults - self._faults):
            warn(f"at step {self._steps}, {fault}. Until it is back, the controller {instead}.")
        self._faults = faults
        self._steps += 1

    def _check_reach(self, i: int, loop: Loop) -> None:
        """The model alone does not decide: a setpoint must also have been missed for a horizon, with no progress."""
        design = self._design
        setpoint = loop.setpoint.copy()
        earlier_setpoint, earlier_error = self._missed.pop(i, (setpoint, np.inf))
        if not (_misses(design, loop.present, setpoint) and _misses(design, loop.trajectory[-1], setpoint)):
            return
        error = np.abs(loop.present[: len(setpoint)] - setpoint) @ np.sqrt(design.state_weights[: len(setpoint)])
        self._missed[i] = setpoint, error
        if np.array_equal(earlier_setpoint, setpoint) and error > _PROGRESS * earlier_error:
            wanted = np.r_[setpoint, loop.steady, loop.disturbances]
            self._unreachable = warn_if_unreachable(self._predictor, design, wanted, loop.bias)


def warn_if_unreachable(predictor: Predictor, design: Design, row: Array, bias: Array | float = 0.0) -> bool:
    """Whether the model has no steady state within the limits at this row's states, under its disturbances."""
    n = predictor.measured
    setpoint = row[:n]
    limits = row_limits(design.limits, row)
    steady = predictor.nearest_steady_state(row[: predictor.n], design.state_weights, limits, bias)
    limits[:, : design.limits.shape[1]] = [[-np.inf], [np.inf]]
    # With more states than actions, a setpoint that the plant can hold is a little off the model's steady states.
    meant = predictor.nearest_steady_state(row[: predictor.n], design.state_weights, limits, bias)[:n]
    if not _misses(design, steady, meant if np.abs(meant - setpoint).max() < _MODEL_ERROR else setpoint):
        return False
    wanted, nearest = (", ".join(f"{x:.5g}" for x in predictor.units.undo(each)[:n]) for each in (row, steady))
    which = f"the target {wanted}" if np.abs(setpoint).max() < ABSURD else "so distant a target"
    warn(f"{which} cannot be held within the limits. The nearest steady state is about {nearest}.")
    return True


def _misses(design: Design, row: Array, setpoint: Array) -> bool:
    """Whether a state that counts is clearly off its setpoint."""
    n = len(setpoint)
    off = np.abs(row[:n] - setpoint) > np.maximum(_NOISES * design.noise[:n], _NEAR)
    return off[design.state_weights[:n] > _HELD * design.state_weights.max()].any()
