"""What is wanted of a controller from logs, as its settings say it."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.agents.settings import LogControlSettings, LogTaskSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.delays import delay_state
from koopmanrl.data.offer import CostCallable
from koopmanrl.data.transitions import Transitions
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.function import as_given
from koopmanrl.tasks.quadratic import QuadraticCost


def per_column(settings: object, name: str, columns: Sequence[str], default: float | None = None) -> Array:
    """A setting with a number for each column. Except for a target, one number may stand for all."""
    if not (values := getattr(settings, name)):
        if default is None:
            raise InputError(f"a controller from logs needs --{name}: a number for each of {', '.join(columns)}.")
        values = (default,)
    if len(values) != len(columns) and (len(values) > 1 or name == "target"):
        raise InputError(f"{name} has {len(values)} number(s), but the columns are {', '.join(columns)}.")
    return np.full(len(columns), values, np.float64)


def action_bounds(settings: LogTaskSettings, actions: Sequence[str], logged: Array | None = None) -> Array:
    """(2, m). The `logged` range stands in for a bound that is not given."""
    low, high = (
        per_column(settings, name, actions) if logged is None or getattr(settings, name) else logged[side]
        for side, name in enumerate(("action_low", "action_high"))
    )
    if not (low < high).all():
        raise InputError(f"action_low must be below action_high, not {low.tolist()} and {high.tolist()}.")
    return np.array([low, high])


def state_weights(settings: LogTaskSettings, states: Sequence[str]) -> Array:
    if not (weights := per_column(settings, "state_weights", states)).any():
        raise InputError(
            "state_weights are all zero, so there is nothing to control. For mpc, limits make a state a zone."
        )
    return weights


class LogGoal:
    """Bounds on the actions, and either a target with weights or the user's cost."""

    def __init__(
        self, settings: LogControlSettings, states: Sequence[str], actions: Sequence[str], function: CostCallable | None
    ) -> None:
        self._function = function
        self._n = len(states)
        self.target = None if function and not settings.target else per_column(settings, "target", states)
        self.state_weights = state_weights(settings, states)
        self._action_weights = per_column(settings, "action_weights", actions)
        self.low, self.high = action_bounds(settings, actions)
        if function and (np.r_[self.state_weights, self._action_weights] != 1).any():
            raise InputError("give cost, or state_weights and action_weights, not both.")

    def delayed_target(self, history: int, action: Array) -> Array | None:
        """The delay state of having stayed on the target under `action`."""
        if self.target is None:
            return None
        return delay_state(np.tile(self.target, (history, 1)), np.tile(action, (history - 1, 1)))

    def cost(self, data: Transitions, delayed_target: Array | None = None, steady_action: Array | None = None) -> Cost:
        """Of the data's states, which may be delay states: the past costs nothing."""
        if (function := self._function) is not None:
            return as_given(lambda z, u: function(z[:, : self._n], u), data.x, data.u, self.low, self.high, "given")
        target = self.target if delayed_target is None else delayed_target
        assert target is not None
        weights = np.pad(self.state_weights, (0, len(target) - self._n))
        return QuadraticCost.about(target, weights, self._action_weights, steady_action)
