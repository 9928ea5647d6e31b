"""A `cost(x, u)` that an environment or a wrapper offers, and the wrapper that offers the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.core.arrays import Array, as_floats
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.observations import flattened, layout_of

CostCallable = Callable[[Array, Array], Any]  # (rows, n) and (rows, m) -> (rows,)


class UnpricedState(InputError):
    """The system went where the user's cost is not finite."""


def call_cost(function: CostCallable, x: Array, u: Array) -> Array:
    """A user's function on copies of the rows, with advice if it is not batched. The values may not be finite."""
    advice = f"cost(x, u) must be batched, so that shapes {x.shape} and {u.shape} give ({len(x)},)"
    try:
        values = np.asarray(function(x.copy(), u.copy()), np.float64)
    except InputError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{advice}, and must take states somewhat beyond the data, where it may return NaN. But it raised: {error}"
        ) from error
    if values.shape not in ((len(x),), (len(x), 1)):
        raise InputError(f"{advice}, not {values.shape}.")
    return values.ravel()


def finite_cost(function: CostCallable, x: Array, u: Array) -> Array:
    """The same at states and actions that really occurred, where it must be finite."""
    values = call_cost(function, x, u)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise UnpricedState(
            f"cost(x, u) is {values[bad[0]]} at x = {x[bad[0]].tolist()} and u = {u[bad[0]].tolist()}. "
            "It must be finite wherever the system can go: price a forbidden region with a large number."
        )
    return values


@dataclass(frozen=True)
class Offer:
    owner: Any  # the environment, or one of its wrappers
    hidden: bool  # behind other wrappers, which may change the units or the rewards

    @property
    def function(self) -> CostCallable:
        function: CostCallable = self.owner.cost
        return function

    @property
    def from_wrapper(self) -> bool:
        return isinstance(self.owner, gymnasium.Wrapper)

    def cost(self, x: Array, u: Array) -> Array:
        return finite_cost(self.function, x, u)

    def warn_if_unread(self) -> None:
        """For agents that go by the rewards. An environment's cost mirrors them, but a wrapper's is there to differ."""
        if self.from_wrapper and not isinstance(self.owner, Priced):
            warn(
                f"this agent goes by the rewards, and does not read the cost(x, u) of {type(self.owner).__name__}. "
                "To minimise that cost, pass it as train(..., cost=)."
            )


class Priced(gymnasium.Wrapper):
    """Pays −cost(x, u) in place of the reward, so that every agent and the evaluation follow it."""

    def __init__(self, env: gymnasium.Env, cost: CostCallable) -> None:
        super().__init__(env)
        self.cost, self._layout = cost, layout_of(env.observation_space)

    def _row(self, observation: Any) -> Array:
        return np.array(flattened(observation, self._layout) if self._layout else observation, np.float64).reshape(
            1, -1
        )

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._x = self._row(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        cost = finite_cost(self.cost, self._x, as_floats("the action", action).reshape(1, -1))
        observation, _, terminated, truncated, info = self.env.step(action)
        if np.isfinite(x := self._row(observation)).all():  # or else the step that follows is left out anyway
            self._x = x
        return observation, -cost.item(), terminated, truncated, info
