"""An algorithm as the commands see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.settings import AgentSettings, imagines
from koopmanrl.training.user_code import UserCode

if TYPE_CHECKING:
    from koopmanrl.training.learner import Learner


@dataclass(frozen=True)
class Algorithm:
    name: str
    description: str
    settings: type[AgentSettings]
    # (settings, simulator, code) -> learner. It imports the numerical code, which `--help` must not wait for.
    builder: Callable[[Any, Any, UserCode], Learner]

    def build(self, settings: AgentSettings, simulator: Any, code: UserCode | None = None) -> Learner:
        if simulator and simulator.discrete and not imagines(vars(settings)):
            raise InputError(
                f"this agent needs continuous actions, not {simulator.env.action_space}. "
                "sakc and skvi take discrete ones, under the default preset."
            )
        return self.builder(settings, simulator, code or UserCode())
