"""What every policy offers, and the value function that some carry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl._core import storage
from koopmanrl._core.arrays import Array, Standardiser, as_points
from koopmanrl._core.errors import InputError
from koopmanrl._core.files import PathLike
from koopmanrl._core.storage import State
from koopmanrl.data._simulator import Controller
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor._dictionaries import dictionary_from_state


@dataclass(frozen=True)
class Value:
    """The cost-to-go weights·φ(x), up to a constant."""

    dictionary: Dictionary
    weights: Array

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.dictionary(x) @ self.weights)

    def state(self) -> State:
        return {"dictionary": self.dictionary._state(), "weights": self.weights}

    @classmethod
    def from_state(cls, state: State) -> Value:
        return cls(dictionary_from_state(state["dictionary"]), state["weights"])


def box_units(low: Array, high: Array) -> Standardiser:
    """Maps the box onto [−1, 1]."""
    return Standardiser((high + low) / 2, (high - low) / 2)


class Policy(ABC):
    """A trained controller. It needs neither the environment nor the training data."""

    _kind: ClassVar[str]
    _shape: tuple[int, ...] = ()  # of an observation that is not flat

    def __init__(self, state_size: int, low: Array, high: Array, value: Value | None) -> None:
        self._state_size, self._low, self._high, self._value = state_size, low, high, value
        self._rng: np.random.Generator | None = None

    def act(
        self, observations: ArrayLike, deterministic: bool = True, *, rng: np.random.Generator | None = None
    ) -> Array:
        """(n,) -> (m,), or (batch, n) -> (batch, m), within the action bounds.

        With `deterministic=False` the action is sampled, from `rng` or else from the policy's own seeded stream.
        """
        if self._shape and np.shape(observations)[-len(self._shape) :] == self._shape:
            observations = np.reshape(observations, (*np.shape(observations)[: -len(self._shape)], -1))
        x = as_points("observations", observations, self._state_size)
        if not deterministic:
            if rng is None:
                rng = self._rng = self._rng or np.random.default_rng(0)
            elif not isinstance(rng, np.random.Generator):
                raise InputError(f"rng must be a generator, such as numpy.random.default_rng(1), not {rng!r}.")
        action = self._bounded(x, None if deterministic else rng)
        if np.count_nonzero(np.isnan(action)):
            row = int(np.isnan(action.reshape(-1, len(self._low))).any(axis=1).argmax())
            raise InputError(f"observations is so large in row {row} that the policy overflows.")
        return action

    def reset(self) -> None:  # noqa: B027
        """Forget the past, before a new episode. Only a policy with delays has any."""

    def save(self, path: PathLike) -> None:
        """Write a file that `koopmanrl.load` opens."""
        storage.save(path, "policy", self._state())

    def _bounded(self, x: Array, rng: np.random.Generator | None) -> Array:
        return np.minimum(np.maximum(self._act(x, rng), self._low), self._high)

    def _controller(self, rng: np.random.Generator | None = None) -> Controller:
        """The policy as a simulator drives it: deterministic without `rng`."""

        def controller(x: Array, step: int) -> Array:
            if step == 0:
                self.reset()
            return self._bounded(x, rng)

        return controller

    @abstractmethod
    def _act(self, x: Array, rng: np.random.Generator | None) -> Array:
        """(..., n) -> (..., m), unchecked."""

    @abstractmethod
    def _arguments(self) -> State:
        """What the subclass's `_from_state` needs, beyond what every policy has."""

    def _state(self) -> State:
        common = {"state_size": self._state_size, "low": self._low, "high": self._high, "shape": self._shape}
        return {"kind": self._kind, "value": self._value and self._value.state(), **common, **self._arguments()}

    @classmethod
    def _from_state(cls, state: State) -> Policy:
        """`state` holds the constructor's arguments, with `value` already rebuilt."""
        return cls(**state)

    def __repr__(self) -> str:
        return f"<{self._kind} policy: {self._state_size} states -> {len(self._low)} actions>"
