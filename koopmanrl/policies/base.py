"""What every policy offers, and the value function that some carry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core import storage
from koopmanrl.core.arrays import Array, as_points, clip
from koopmanrl.core.checkpoint import snapshot
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike
from koopmanrl.core.storage import State
from koopmanrl.data.observations import flattened
from koopmanrl.data.simulator import Controller, Simulator
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_from_state, dictionary_state
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.kinds import cost_state


@dataclass(frozen=True)
class Value:
    """The cost-to-go weights·φ(x), up to a constant."""

    dictionary: Dictionary
    weights: Array

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.dictionary(x) @ self.weights)

    def to_state(self) -> State:
        return {"dictionary": dictionary_state(self.dictionary), "weights": self.weights}

    @classmethod
    def from_state(cls, state: State) -> Value:
        return cls(dictionary_from_state(state["dictionary"]), state["weights"])


@dataclass(eq=False, repr=False)
class Policy(ABC):
    """A trained controller. It needs neither the environment nor the training data.

    `value` is its cost-to-go function, up to a constant, or None. A policy of `mpc` also has `status`, the `Status` of
    its last step, which is an array for a batch.
    """

    kind: ClassVar[str] = "custom"  # its name in files

    # These fields, and those of a subclass, are what is saved.
    state_size: int
    low: Array
    high: Array
    value: Value | None

    observation_shape: tuple[int, ...] = field(default=(), init=False)  # of an observation that is not flat
    observation_layout: Sequence[Any] = field(default=(), init=False)  # of one that is a Dict or a Tuple
    action_shape: tuple[int, ...] | None = field(default=None, init=False)  # of the action space, where one is known
    action_dtype = "float32"  # likewise. A space of any wider type contains such actions too.

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def act(
        self,
        observations: ArrayLike | Mapping[str, Any],
        deterministic: bool = True,
        *,
        rng: np.random.Generator | None = None,
    ) -> Array:
        """The action for an observation, in float64 and within the bounds: (n,) -> (m,), or (batch, n) -> (batch, m).

        A discrete action comes as integers in the shape of its space, so one of `Discrete` is a single number.
        With `deterministic=False` the action is sampled, from `rng` or else from the policy's own seeded stream.
        Dict, Tuple and multidimensional observations are taken as the environment gives them, or flat.

        A policy with a memory must be called once in each time step, and each row of a batch is a loop of its own.
        A policy of `mpc` also takes the keywords `target`, `disturbance`, `applied`, `target_preview` and
        `disturbance_preview`.
        """
        x = as_points("observations", self._flat(observations), self.state_size)
        if deterministic:
            rng = None
        elif rng is None:
            rng = self._rng
        elif not isinstance(rng, np.random.Generator):
            raise InputError(f"rng must be a generator, such as numpy.random.default_rng(1), not {rng!r}.")
        action = self.action(x, rng)
        if np.count_nonzero(np.isnan(action)):
            row = int(np.isnan(action.reshape(-1, len(self.low))).any(axis=1).argmax())
            raise InputError(f"observations is so large in row {row} that the policy overflows.")
        return self._shaped(action.astype(self.action_dtype))[()] if self.discrete else action

    @property
    def discrete(self) -> bool:
        return np.dtype(self.action_dtype).kind in "iu"

    def _shaped(self, action: Array) -> Array:
        return action if self.action_shape is None else action.reshape((*action.shape[:-1], *self.action_shape))

    def predict(
        self,
        observation: ArrayLike | Mapping[str, Any],
        state: Any = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, None]:
        """Act as a model of Stable-Baselines3 does. Returns (action, None), in the action space's type and shape.

        The policy keeps its own memory, so `state` is not read. `episode_start` marks the rows that begin afresh.
        A policy from logs knows no action space, and gives flat float32 actions.
        """
        if episode_start is not None and np.any(episode_start):
            if np.all(episode_start):
                self.reset()
            else:
                self.restart(np.ravel(episode_start).astype(bool))
        exact = self.act(observation, deterministic)
        if self.discrete:
            return exact, None
        action = exact.astype(self.action_dtype)
        # Rounding must not carry an action over a bound.
        action = np.where(action > self.high, np.nextafter(action, -np.inf, dtype=action.dtype), action)
        action = np.where(action < self.low, np.nextafter(action, np.inf, dtype=action.dtype), action)
        return self._shaped(action), None

    def _flat(self, observations: Any) -> Any:
        if self.observation_layout and isinstance(observations, Mapping | tuple):
            observations = flattened(observations, list(self.observation_layout))
        if isinstance(observations, Mapping):
            raise InputError("this policy was not trained on Dict observations: give it an array.")
        if (axes := len(self.observation_shape)) and np.shape(observations)[-axes:] == self.observation_shape:
            observations = np.reshape(observations, (*np.shape(observations)[:-axes], -1))
        return observations

    def reset(self) -> None:  # noqa: B027
        """Forget the past, before a new episode. Only a policy with delays, or a predictive one, has any."""

    def restart(self, rows: Array) -> None:  # noqa: B027
        """Likewise, for the marked rows of a batch."""

    def suit(self, simulator: Simulator) -> None:
        """Take observations and give actions in the form of this environment's spaces."""
        observations = simulator.env.observation_space
        actions = simulator.env.action_space
        self.observation_layout = simulator.layout
        self.observation_shape = shape if len(shape := observations.shape or ()) > 1 else ()
        self.action_shape = actions.shape
        self.action_dtype = str(actions.dtype)

    def save(self, path: PathLike) -> None:
        """Write a file that `koopmanrl.load` opens."""
        storage.save(path, "policy", self.to_state())

    def action(self, x: Array, rng: np.random.Generator | None) -> Array:
        return clip(self.raw_action(x, rng), self.low, self.high)

    def controller(self, rng: np.random.Generator | None = None) -> Controller:
        """The policy as a simulator drives it: deterministic without `rng`."""

        def controller(x: Array, step: int) -> Array:
            if step == 0:
                self.reset()
            return self.action(x, rng)

        return controller

    @abstractmethod
    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        """What a subclass gives: states (..., n) -> actions (..., m), which are sampled if there is an `rng`."""

    def arguments(self) -> State:
        """What the constructor needs beyond the fields."""
        return {}

    @property
    def storable(self) -> bool:
        """A user's subclass is not, since files hold no code."""
        return "kind" in vars(type(self))

    def to_state(self) -> State:
        if not self.storable:
            raise InputError(f"no file can hold a policy of your class {type(self).__name__}.")
        state = {each.name: _stored(getattr(self, each.name)) for each in fields(self) if each.init}
        if self.observation_layout:
            state["layout"] = self.observation_layout
        if self.action_shape is not None:
            state["action_space"] = (self.action_shape, self.action_dtype)
        return state | {"kind": self.kind, "shape": self.observation_shape} | self.arguments()

    def __repr__(self) -> str:
        return f"<{self.kind} policy: {self.state_size} states -> {len(self.low)} actions>"


def _stored(part: Any) -> Any:
    if isinstance(part, Dictionary):
        return dictionary_state(part)
    return cost_state(part) if isinstance(part, Cost) else snapshot(part)
