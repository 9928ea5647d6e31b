"""A predictive controller as its user meets it: own units, and a loop for each row of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_floats, as_points
from koopmanrl.core.errors import InputError
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.base import Policy
from koopmanrl.policies.predictive.alarms import Alarms
from koopmanrl.policies.predictive.design import Design, row_limits
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.program import Program
from koopmanrl.policies.predictive.status import Status

FAR = 100.0  # units: a disturbance beyond that is left to the feedback, and so is an action so far past its bounds


def _is_empty(values: Any) -> bool:
    return getattr(values, "size", None) == 0 or (isinstance(values, list | tuple) and not values)


@dataclass(eq=False, repr=False)
class PredictivePolicy(Policy):
    """`names` are those of the states, the actions and the disturbances.

    `plants` (members, lags, n, columns) are the taps, at the setpoint, of the plants that the log leaves plausible.
    """

    kind = "predictive"

    predictor: Predictor
    design: Design
    names: list[str]
    plants: Array | None = None

    def __post_init__(self) -> None:
        self.program = Program(self.predictor, self.design)
        n = self.state_size
        ends = [n, n + len(self.low)]
        # As the user sees them, without any latent states.
        shown = self.predictor.shown
        self.units = Standardiser(self.predictor.units.centre[shown], self.predictor.units.scale[shown])
        self.limits = self.design.limits[:, shown[: ends[1]]]
        parts = (np.split(each, ends) for each in (self.units.centre, self.units.scale))
        self.states, self.actions, self.disturbances = map(Standardiser, *parts)
        self.farthest_applied = FAR + np.abs(self.limits[:, n:]).max()
        # For each keyword of `act`: its units, how far it may be from the data's middle, what a warning calls it, and
        # its first column.
        self._keywords = {
            "target": (self.states, np.inf, "the target of ", 0),
            "disturbance": (self.disturbances, FAR, "", ends[1]),
            "applied": (self.actions, self.farthest_applied, "the applied ", n),
        }
        self.reset()

    def reset(self) -> None:
        self._loops: list[Loop] = []
        self._alarms = Alarms(self.predictor, self.design, self.names)
        self.status: Any = Status.OK  # of the last step. For a batch it is an array, with one for each row.

    def restart(self, rows: Array) -> None:
        for row in np.flatnonzero(rows[: len(self._loops)]):
            self._loops[row] = Loop(self.program)

    def act(
        self,
        observations: ArrayLike | Mapping[str, Any],
        deterministic: bool = True,
        *,
        rng: np.random.Generator | None = None,
        target: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
        applied: ArrayLike | None = None,
        target_preview: ArrayLike | None = None,
        disturbance_preview: ArrayLike | None = None,
    ) -> Array:
        """(n,) -> (m,), or (batch, n) -> (batch, m), once in each time step. It is always deterministic.

        A `target` and a `disturbance` hold until the next one, or until `reset`. `applied` is the action that the
        system really got in the last step, if that was not the one returned. What is NaN is left to the model.

        A preview (steps, columns) has the values of the next steps, and its last row holds. It is followed until
        another is given, or a `target` or a `disturbance` departs from it. Only a horizon's rows are read.
        """
        x = as_points("observations", self._flat(observations), self.state_size, finite=False)
        if (disturbance is not None or disturbance_preview is not None) and not len(self.disturbances.scale):
            raise InputError("this controller knows no disturbance. Name the log's columns with --disturbance.")
        with np.errstate(all="ignore"):
            previews = {"target_preview": target_preview, "disturbance_preview": disturbance_preview}
            action = self._step(x, target=target, disturbance=disturbance, applied=applied, **previews)
            self._alarms.review(self._loops)
        return action

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        return self._step(x)

    def _step(self, x: Array, **keywords: ArrayLike | None) -> Array:
        given = {name: self._scaled(name, values, x) for name, values in keywords.items() if values is not None}
        measured = self.states(x.reshape(-1, self.state_size))
        measured[np.abs(measured) >= ABSURD] = np.nan
        self._loops = self._loops or [Loop(self.program) for _ in measured]
        if len(self._loops) != len(measured):
            raise InputError(
                f"observations has {len(measured)} row(s), but this policy remembers the past of {len(self._loops)}. "
                "Call reset() before it starts on other episodes."
            )
        actions = []
        for i, loop in enumerate(self._loops):
            of_row = {name: rows[i] for name, rows in given.items()}
            actions.append(loop.step(measured[i], **of_row, wrapped=self.design.periods is not None))
        self.status = np.array([loop.status for loop in self._loops], object).reshape(x.shape[:-1])[()]
        return self.actions.undo(np.array(actions)).clip(self.low, self.high).reshape(*x.shape[:-1], -1)

    def _scaled(self, keyword: str, values: Any, x: Array) -> Array:
        """With a row for each row of x, and NaN for what is absurd. A single column may be a plain number."""
        units, farthest, what, first = self._keywords[keyword.removesuffix("_preview")]
        size = len(units.scale)
        is_preview = keyword.endswith("_preview")
        if is_preview and _is_empty(values):  # a plan's end
            return np.empty((x.size // self.state_size, 0, size))
        array = np.atleast_1d(as_floats(keyword, values, finite=False))
        shape: tuple[int, ...] = (size,)
        if is_preview:
            array = array[:, None] if array.ndim == 1 and size == 1 else array
            shape = (*array.shape[-2:-1], size)
        if array.shape not in (shape, (*x.shape[:-1], *shape)) or len(shape) != 1 + is_preview:
            wanted = f"(steps, {size})" if is_preview else f"({size},)"
            raise InputError(f"{keyword} must have shape {wanted}, or one for each observation, not {array.shape}.")
        if is_preview:
            array = array[..., : self.design.horizon, :]
            shape = array.shape[-2:]
        rows = np.full((*x.shape[:-1], *shape), units(array)).reshape(x.size // self.state_size, *shape)
        if keyword.startswith("target"):  # that of a zone is not read
            rows = np.where(self.design.state_weights[:size] > 0, rows, self.design.rest[:size])
        absurd = ~(np.abs(rows) < farthest)
        rows[absurd] = np.nan
        for i in absurd.nonzero()[-1]:
            name = self.names[first + i]
            self._alarms.once(
                f"{what}{name!r} is missing or absurd. While it is, the controller keeps the value it had."
            )
        return rows.clip(-ABSURD, ABSURD)

    def steady_state(self, setpoint: Array | None = None) -> Array:
        """The nearest that can be held, by default to the design's own. It is a row, in the predictor's units."""
        design = self.design
        if setpoint is None:
            setpoint = design.rest[: self.predictor.n]
        return self.predictor.nearest_steady_state(
            setpoint, design.state_weights, row_limits(design.limits, design.rest)
        )
