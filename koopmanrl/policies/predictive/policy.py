"""A predictive controller as its user meets it: own units, a loop for each row of a batch, and warnings."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_floats, as_points
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.storage import State
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.loop import Loop
from koopmanrl.policies.predictive.program import Program

ABSURD = 100.0  # units from the data's middle: such a number is no reading
_NOISES, _NEAR = 3.0, 0.02  # a state is on target within so many standard deviations, or this share of a unit
_BEYOND = 0.5  # of the range that the data covers
_HELD = 0.01  # of the greatest weight: a state with less is not held to its target


class PredictivePolicy(Policy):
    """`names` are those of the states, the actions and the disturbances."""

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
    ) -> None:
        super().__init__(state_size, low, high, value)
        self.predictor, self.design, self.names = predictor, design, names
        self.program = Program(predictor, design)
        centres, scales = (
            np.split(part, [state_size, state_size + len(low)]) for part in vars(predictor.units).values()
        )
        self.states, self.actions, self.disturbances = map(Standardiser, centres, scales)
        box = predictor.box[:, :state_size]
        self._middle, self._far = box.mean(axis=0), (0.5 + _BEYOND) * np.ptp(box, axis=0)
        self.reset()

    def reset(self) -> None:
        self._loops: list[Loop] = []
        self._warned: set[str] = set()
        self._next_check = 0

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
        action = self._step(x, **{name: _rows(name, *pair, x) for name, pair in given.items() if pair[0] is not None})
        self._next_check -= 1
        for loop in self._loops:
            self._watch(loop)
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
        if target is not None and not (np.abs(target) < np.inf).all():
            raise InputError(f"target must be finite, not {self.states.undo(target).squeeze().tolist()}.")
        measured, actions = self._readings(measured, 0), np.empty((len(measured), m))
        disturbance = None if disturbance is None else self._readings(disturbance, n + m)
        applied = None if applied is None else self._readings(applied, n)
        for i, loop in enumerate(self._loops):
            if target is not None:
                loop.target = np.minimum(np.maximum(target[i], -ABSURD), ABSURD)
            if disturbance is not None:
                loop.disturbances = np.where(np.isnan(disturbance[i]), loop.disturbances, disturbance[i])
            actions[i] = loop.step(measured[i], None if applied is None else applied[i])
        return np.minimum(np.maximum(self.actions.undo(actions), self.low), self.high).reshape(*x.shape[:-1], m)

    def _readings(self, rows: Array, first: int) -> Array:
        """With NaN for what cannot be a reading. `first` is the column that they begin at."""
        if (sound := np.abs(rows) < ABSURD).all():
            return rows
        for name in (self.names[first + column] for column in np.flatnonzero(~sound.all(axis=0))):
            self._warn_once(name, f"{name!r} is missing or absurd. While it is, the controller goes on by its model.")
        return np.where(sound, rows, np.nan)

    def _watch(self, loop: Loop) -> None:
        if not loop.solved:
            self._warn_once("\0solver", "the solver failed at a step, so the controller followed its previous plan.")
        for name in compress(self.names, loop.glitches):
            self._warn_once(
                f"\0jump {name}", f"{name!r} jumped, far from its forecast. One such reading is passed over."
            )
        if not self.predictor.linear and "\0reach" not in self._warned:
            far = np.abs(loop.rows[self.program.now, : self.state_size] - self._middle) > self._far
            for name in compress(self.names, far):
                self._warn_once(f"\0far {name}", f"{name!r} is far outside the data that the model was fitted to.")
        # Finding the nearest steady state takes many steps' time, so it is done rarely, and only if a plan ends astray.
        if self._next_check <= 0 and "\0reach" not in self._warned and self.misses(loop.rows[-1], loop.target):
            self._next_check = self.design.horizon
            if message := self.out_of_reach(loop.target, loop.disturbances, loop.bias):
                self._warn_once("\0reach", message)

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warn(message)

    def misses(self, row: Array, target: Array) -> bool:
        """Whether a state that counts is clearly off its target."""
        weights, tolerance = self.design.state_weights, np.maximum(_NOISES * self.design.noise, _NEAR)
        return bool(((np.abs(row[: len(target)] - target) > tolerance) & (weights >= _HELD * weights.max())).any())

    def nearest_rest(self, target: Array, disturbances: Array, bias: Array | float = 0.0) -> Array:
        """A row, in the predictor's units."""
        limits = self.design.row_limits(disturbances)
        return self.predictor.nearest_rest(target, self.design.state_weights, limits, bias)

    def out_of_reach(self, target: Array, disturbances: Array, bias: Array | float = 0.0) -> str | None:
        if not self.misses(rest := self.nearest_rest(target, disturbances, bias), target):
            return None
        wanted, nearest = (
            ", ".join(f"{v:.5g}" for v in self.states.undo(row[: len(target)])) for row in (target, rest)
        )
        which = f"the target {wanted}" if np.abs(target).max() < ABSURD else "so distant a target"
        return f"{which} cannot be held within the limits. The nearest steady state is about {nearest}."

    def arguments(self) -> State:
        return {"predictor": self.predictor.to_state(), "design": vars(self.design), "names": self.names}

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
