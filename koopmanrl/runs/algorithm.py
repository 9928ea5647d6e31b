"""An algorithm as the commands see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from koopmanrl.core.settings import AgentSettings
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
        return self.builder(settings, simulator, code or UserCode())
