"""A stored run, for the commands that read one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.base import Policy
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.cli import spelled_settings
from koopmanrl.runs.config import algorithm_changes
from koopmanrl.runs.folder import stored_config
from koopmanrl.runs.loading import load_stored
from koopmanrl.runs.recording import stored_settings
from koopmanrl.runs.training import simulator_for


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    algorithm: str
    settings: AgentSettings
    policy: Policy
    changes: dict[str, Any]  # where the algorithm departs from its preset

    @classmethod
    def open(cls, folder: str) -> "StoredRun":
        agent = find_algorithm(stored_config(folder)["algorithm"])
        settings = stored_settings(agent, folder)
        return cls(Path(folder), agent.name, settings, load_stored(folder), algorithm_changes(agent, settings))

    @property
    def label(self) -> str:
        """A run that departs from its preset in more than its length or its data must not pass for that preset."""
        return self._named("changed" if self.changes.keys() - {"total_timesteps"} else "")

    @property
    def full_label(self) -> str:
        """With all that tells it from runs of other settings."""
        name = self.settings.exp_name
        own = f"{name}: " if name not in (None, self.algorithm) else ""
        return own + self._named(spelled_settings(self.changes))

    def _named(self, note: str) -> str:
        notes = [self.settings.preset] * (self.algorithm in ("sakc", "skvi")) + [note] * bool(note)
        return self.algorithm.upper() + (f" ({', '.join(notes)})" if notes else "")

    @contextmanager
    def simulator(self, settings: AgentSettings, **keywords: Any) -> Iterator[Simulator]:
        """The environment of these settings, if the policy fits it."""
        with simulator_for(settings, **keywords) as simulator:
            mine = (self.policy.state_size, len(self.policy.low))
            theirs = (simulator.state_size, simulator.action_size)
            if mine != theirs:
                name = settings.env_id + settings.variation
                raise InputError(
                    f"the policy of {self.folder} has (states, actions) = {mine}, but {name} has {theirs}."
                )
            yield simulator
