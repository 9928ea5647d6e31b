"""What is wanted of a controller from logs, as its settings say it."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.delays import delay_state
from koopmanrl.data.offer import CostCallable
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.settings import LogControlSettings
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.function import as_given
from koopmanrl.tasks.quadratic import QuadraticCost


class LogGoal:
    """Bounds on the actions, and either a target with weights or the user's cost."""

    def __init__(
        self, settings: LogControlSettings, states: Sequence[str], actions: Sequence[str], function: CostCallable | None
    ) -> None:
        def per_column(name: str, columns: Sequence[str]) -> Array:
            values = getattr(settings, name)
            if not values:
                raise InputError(f"a controller from logs needs --{name}: a number for each of {', '.join(columns)}.")
            if len(values) != len(columns) and (len(values) > 1 or name == "target"):
                raise InputError(f"{name} has {len(values)} number(s), but the columns are {', '.join(columns)}.")
            return np.full(len(columns), values, np.float64)

        self._function, self._n = function, len(states)
        self.target = None if function and not settings.target else per_column("target", states)
        self.state_weights = per_column("state_weights", states)
        self._action_weights = per_column("action_weights", actions)
        self.low, self.high = per_column("action_low", actions), per_column("action_high", actions)
        if not (self.low < self.high).all():
            raise InputError(f"action_low must be below action_high, not {self.low.tolist()} and {self.high.tolist()}.")
        if not self.state_weights.any():
            raise InputError("state_weights are all zero, so there is nothing to control.")
        if function and (np.r_[self.state_weights, self._action_weights] != 1).any():
            raise InputError("give cost, or state_weights and action_weights, not both.")

    def delayed_target(self, history: int, action: Array) -> Array | None:
        """The delay state of having stayed on the target under `action`."""
        if self.target is None:
            return None
        return delay_state(np.tile(self.target, (history, 1)), np.tile(action, (history - 1, 1)))

    def cost(self, data: Transitions, delayed_target: Array | None = None) -> Cost:
        """Of the data's states, which may be delay states: the past costs nothing."""
        if (function := self._function) is not None:
            return as_given(lambda z, u: function(z[:, : self._n], u), data.x, data.u, self.low, self.high, "given")
        target = self.target if delayed_target is None else delayed_target
        assert target is not None
        return QuadraticCost.about(target, np.pad(self.state_weights, (0, len(target) - self._n)), self._action_weights)
