"""What a run is given beside its settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from koopmanrl.agents.base import Agent
    from koopmanrl.data.logs.memory import MemoryLog
    from koopmanrl.koopman_tensor import Dictionary
    from koopmanrl.models.base import DynamicsModel
    from koopmanrl.training.warm_start import WarmStart


@dataclass(frozen=True)
class UserCode:
    """What a learner is given beside its settings: the objects that `koopmanrl.train` takes, and an earlier run."""

    cost: Callable[[Any, Any], Any] | None = None
    state_dictionary: "Dictionary | None" = None
    tables: "Mapping[str, MemoryLog]" = field(default_factory=dict)  # by the name that the setting `data` has for each
    warm_start: "WarmStart | None" = None
    model: "DynamicsModel | None" = None
    agent: "Agent | None" = None

    def logs(self, names: Sequence[str]) -> "list[str | MemoryLog]":
        return [self.tables.get(name, name) for name in names]
