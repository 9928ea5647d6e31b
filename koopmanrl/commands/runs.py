"""A stored run, for the commands that read one."""

from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    algorithm: str
    settings: AgentSettings
    policy: Policy

    @classmethod
    def open(cls, folder: str) -> "StoredRun":
        agent = find_algorithm(stored_config(folder)["algorithm"])
        return cls(Path(folder), agent.name, stored_settings(agent, folder), load_stored(folder))

    @property
    def label(self) -> str:
        """A run that departs from its preset in more than its length or its data must not pass for that preset."""
        changed = algorithm_changes(find_algorithm(self.algorithm), self.settings).keys() - {"total_timesteps"}
        return self._named("changed" if changed else "")

    @property
    def full_label(self) -> str:
        """With all that tells it from runs of other settings."""
        changes = algorithm_changes(find_algorithm(self.algorithm), self.settings)
        name = self.settings.exp_name
        own = f"{name}: " if name not in (None, self.algorithm) else ""
        return own + self._named(spelled_settings(changes))

    def _named(self, note: str) -> str:
        notes = [self.settings.preset] * (self.algorithm in ("sakc", "skvi")) + [note] * bool(note)
        return self.algorithm.upper() + (f" ({', '.join(notes)})" if notes else "")

    def check_fits(self, simulator: Simulator, env_id: str) -> None:
        mine, theirs = (self.policy.state_size, len(self.policy.low)), (simulator.state_size, simulator.action_size)
        if mine != theirs:
            raise InputError(f"the policy of {self.folder} has (states, actions) = {mine}, but {env_id} has {theirs}.")
