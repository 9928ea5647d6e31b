"""A predictive controller as its user meets it: own units, and a loop for each row of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_floats, as_points
from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.predictive.alarms import Alarms
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.program import Program
from koopmanrl.policies.predictive.status import Status

_FAR = 100.0  # units: a disturbance beyond that is left to the feedback, and so is an action so far past its bounds


class PredictivePolicy(Policy):
    """`names` are those of the states, the actions and the disturbances.

    `plants` (members, lags, n, columns) are the taps, at the target, of the plants that the log leaves plausible.
    """

    kind = "predictive"

    def __init__(
        self,
        state_size: int,
        low: Array,
        high: Array,
        value: Value | None,
        predictor: Predictor,
        design: Design,
        names: list[str],
        plants: Array | None = None,
    ) -> None:
        super().__init__(state_size, low, high, value)
        self.predictor, self.design, self.names = predictor, design, names
        self.plants = plants
        self.program = Program(predictor, design)
        # How far each kind of input may be from the data's middle.
        self.farthest = {"disturbance": _FAR, "applied": _FAR + np.abs(design.limits[:, state_size:]).max()}
        ends = [state_size, state_size + len(low)]
        centres, scales = np.split(predictor.units.centre, ends), np.split(predictor.units.scale, ends)
        self.states, self.actions, self.disturbances = map(Standardiser, centres, scales)
        self.reset()

    def reset(self) -> None:
        self._loops: list[Loop] = []
        self._alarms = Alarms(self.predictor, self.design, self.names, self.program.now)
        self.status: Any = Status.OK  # of the last step. For a batch it is an array, with one for each row.

    def restart(self, rows: Array) -> None:
        for row in np.flatnonzero(rows[: len(self._loops)]):
            self._loops[row] = Loop(self.predictor, self.program)

    def act(
        self,
        observations: ArrayLike | Mapping[str, Any],
        deterministic: bool = True,
        *,
        rng: np.random.Generator | None = None,
        target: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
        applied: ArrayLike | None = None,
    ) -> Array:
        """(n,) -> (m,), or (batch, n) -> (batch, m), once in each time step. It is always deterministic.

        A `target` and a `disturbance` hold until the next one, or until `reset`. `applied` is the action that the
        system really got in the last step, if that was not the one returned. What is NaN is left to the model.
        """
        x = as_points("observations", self._flat(observations), self.state_size, finite=False)
        if disturbance is not None and not len(self.disturbances.scale):
            raise InputError("this controller knows no disturbance. Name the log's columns with --disturbance.")
        given = {"target": (target, self.states), "disturbance": (disturbance, self.disturbances)}
        given["applied"] = (applied, self.actions)
        with np.errstate(all="ignore"):
            rows = {name: _rows(name, *pair, x) for name, pair in given.items() if pair[0] is not None}
            action = self._step(x, **rows)
            self._alarms.review(self._loops)
        return action

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        return self._step(x)

    def _step(
        self, x: Array, target: Array | None = None, disturbance: Array | None = None, applied: Array | None = None
    ) -> Array:
        measured, n, m = self.states(x.reshape(-1, self.state_size)), self.state_size, len(self.low)
        self._loops = self._loops or [Loop(self.predictor, self.program) for _ in measured]
        if len(self._loops) != len(measured):
            raise InputError(
                f"observations has {len(measured)} row(s), but this policy remembers the past of {len(self._loops)}. "
                "Call reset() before it starts on other episodes."
            )
        measured = np.where(np.abs(measured) < ABSURD, measured, np.nan)
        actions, statuses = np.empty((len(measured), m)), np.empty(len(measured), object)
        for i, loop in enumerate(self._loops):
            sound, told = True, None if applied is None else np.full(m, np.nan)
            if target is not None:
                sound &= self._take(target[i], np.inf, loop.target, "the target of ", 0)
            if disturbance is not None:
                sound &= self._take(disturbance[i], self.farthest["disturbance"], loop.disturbances, "", n + m)
            if applied is not None and told is not None:
                sound &= self._take(applied[i], self.farthest["applied"], told, "the applied ", n)
            if self.design.periods is not None:
                measured[i] = loop.unwrapped(measured[i], self.design.periods)
            actions[i] = loop.step(measured[i], told)
            statuses[i] = loop.status if sound else loop.status | Status.BAD_INPUT
        self.status = statuses.reshape(x.shape[:-1])[()]
        return np.minimum(np.maximum(self.actions.undo(actions), self.low), self.high).reshape(*x.shape[:-1], m)

    def _take(self, given: Array, limit: float, place: Array, what: str, first: int) -> bool:
        """Copy the numbers that are below the limit, and say whether all were. `first` is the column they begin at."""
        sound = np.abs(given) < limit
        np.copyto(place, np.minimum(np.maximum(given, -ABSURD), ABSURD), where=sound)
        if all_sound := bool(sound.all()):
            return all_sound
        for name in (f"{what}{self.names[first + column]!r}" for column in np.flatnonzero(~sound)):
            self._alarms.once(f"{name} is missing or absurd. While it is, the controller keeps the value it had.")
        return all_sound

    def nearest_rest(self, target: Array, disturbances: Array) -> Array:
        """A row, in the predictor's units."""
        limits = self.design.row_limits(disturbances)
        return self.predictor.nearest_rest(target, self.design.state_weights, limits)

    def arguments(self) -> State:
        parts = {"predictor": self.predictor.to_state(), "design": vars(self.design)}
        return parts | {"names": self.names, "plants": self.plants}

    @classmethod
    def from_state(cls, state: State) -> PredictivePolicy:
        parts: State = {"predictor": Predictor.from_state(state["predictor"]), "design": Design(**state["design"])}
        return cls(**state | parts)


def _rows(name: str, values: Any, units: Standardiser, x: Array) -> Array:
    """A keyword of `act`, scaled, with a row for each row of x. A single column may be a plain number."""
    array, size = np.atleast_1d(as_floats(name, values, finite=False)), len(units.scale)
    if array.shape not in ((size,), (*x.shape[:-1], size)):
        raise InputError(f"{name} must have shape ({size},), or a row for each observation, not {array.shape}.")
    return units(array) + np.zeros((x.size // x.shape[-1], 1)) if array.ndim == 1 else units(array).reshape(-1, size)
