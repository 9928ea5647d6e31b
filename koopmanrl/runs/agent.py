"""An algorithm as the commands see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from koopmanrl.core.settings import AgentSettings

if TYPE_CHECKING:
    from koopmanrl.learning.learner import Learner


@dataclass(frozen=True)
class Agent:
    name: str
    description: str
    settings: type[AgentSettings]
    # (settings, simulator) -> learner. It imports the numerical code, which `--help` must not wait for.
    build: Callable[[Any, Any], Learner]
