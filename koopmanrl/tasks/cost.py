"""What a cost is. Its values are all that a kind must give: the rest has a general, slower default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, gradient_by_differences
from koopmanrl.core.storage import State

EXACT = 1e-5  # a relative error below this is the rounding of float32 observations
_CHEAPEST_SHARE = 0.02  # of the states, whose mean stands for the cheapest one
_NEAR = 0.05  # of the typical cost: states that are cheaper than this all count the same

# Scaled states and actions, stacked as (steps, n + m, batch), and whether the gradient is wanted
# -> the scaled costs (steps, batch), and the gradient in the shape of the input.
PathCost = Callable[[Array, bool], tuple[Array, Array | None]]


class Cost(ABC):
    """The price of a step from the state x under the action u."""

    error: float = 0.0  # of a fit: the RMS error over the standard deviation of the costs
    source: str = "given"

    @abstractmethod
    def __call__(self, x: Array, u: Array) -> Array:
        """(..., n) and (..., m) -> (...)."""

    def gradient(self, x: Array, u: Array) -> tuple[Array, Array]:
        """In x and in u, in their shapes. By default, from central differences."""
        n = x.shape[-1]
        both = gradient_by_differences(lambda v: self(v[..., :n], v[..., n:]), np.concatenate([x, u], axis=-1))
        return both[..., :n], both[..., n:]

    @classmethod
    def fit(cls, x: Array, u: Array, costs: Array) -> Self | None:
        """This kind fitted to the costs of some rows, with its `error`, or None if it does not suit them."""
        return None

    @property
    def exact(self) -> bool:
        """Whether it can be trusted far from the data."""
        return self.error < EXACT

    @property
    def form(self) -> str:
        return "as given"

    def describe(self) -> dict[str, object]:
        return {"source": self.source, "form": self.form, "relative_error": self.error}

    def cheapest_state(self, x: Array, u: Array) -> Array:
        """About where the cost is least, given rows of data."""
        order = np.argsort(self(x, np.broadcast_to(u.mean(axis=0), u.shape)), kind="stable")
        return x[order[: max(1, int(_CHEAPEST_SHARE * len(x)))]].mean(axis=0)

    def on_paths(self, states: Standardiser, actions: Standardiser, costs: Standardiser, dtype: np.dtype) -> PathCost:
        """The form that rollouts use, in these units."""
        n = len(states.scale)
        units = joint_units(states, actions)

        def scaled(v: Array) -> Array:
            points = units.undo(v)
            return costs(self(points[..., :n], points[..., n:]))

        def price(v: Array, gradient: bool) -> tuple[Array, Array | None]:
            v = v.swapaxes(1, 2)
            if not gradient:
                return scaled(v).astype(dtype), None
            if type(self).gradient is Cost.gradient:  # the same differences, but with steps that suit the data
                slope = gradient_by_differences(scaled, v)
            else:
                slope = np.concatenate(self.gradient(*np.split(units.undo(v), [n], axis=-1)), axis=-1)
                slope *= units.scale / costs.scale
            return scaled(v).astype(dtype), np.ascontiguousarray(slope.swapaxes(1, 2), dtype)

        return price

    def to_state(self) -> State:
        """The constructor's arguments, as numbers, texts and arrays."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)


def joint_units(states: Standardiser, actions: Standardiser) -> Standardiser:
    return Standardiser(np.r_[states.centre, actions.centre], np.r_[states.scale, actions.scale])


def importance(excess: Array) -> Array:
    """The weight of a state in a fit, from how much costlier than the cheapest it is, in typical costs.

    A controller spends its time where the cost is least, and unweighted, the far states would swamp those.
    """
    return (excess + _NEAR) ** -0.5
