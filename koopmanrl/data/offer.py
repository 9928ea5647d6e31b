"""A `cost(x, u)` that an environment or a wrapper offers, and the wrapper that offers the user's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.core.arrays import Array, as_floats
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.observations import flat_row, layout_of
from koopmanrl.environments.inspecting import may_alter, wrappers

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
    if not (finite := np.isfinite(values)).all():
        row = finite.argmin()
        raise UnpricedState(
            f"cost(x, u) is {values[row]} at x = {x[row].tolist()} and u = {u[row].tolist()}. "
            "It must be finite wherever the system can go: price a forbidden region with a large number."
        )
    return values


@dataclass(frozen=True)
class Offer:
    owner: Any  # the environment, or one of its wrappers
    hidden: bool  # behind other wrappers, which may change the units or the rewards

    @property
    def function(self) -> CostCallable:
        return self.owner.cost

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


def outermost_offer(env: gymnasium.Env) -> Offer | None:
    layers = [*wrappers(env), env.unwrapped]
    for depth, layer in enumerate(layers):
        if _takes_two(getattr(layer, "cost", None)):
            return Offer(layer, hidden=any(map(may_alter, layers[:depth])))
    return None


def _takes_two(function: Any) -> bool:
    """An environment may have a `cost` of its own that is not a cost(x, u)."""
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a compiled function does not tell
        pass
    return True


class Priced(gymnasium.Wrapper):
    """Pays −cost(x, u) in place of the reward, so that every agent and the evaluation follow it."""

    def __init__(self, env: gymnasium.Env, cost: CostCallable) -> None:
        super().__init__(env)
        self.cost = cost
        self._layout = layout_of(env.observation_space)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._x = flat_row(observation, self._layout)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        cost = finite_cost(self.cost, self._x[None], as_floats("the action", action).reshape(1, -1))
        observation, _, terminated, truncated, info = self.env.step(action)
        x = flat_row(observation, self._layout)
        if np.isfinite(x).all():  # or else the step that follows is left out anyway
            self._x = x
        return observation, -cost.item(), terminated, truncated, info
