"""A stored run, for the commands that read one."""

from dataclasses import dataclass
from pathlib import Path

from koopmanrl._agents import find_agent
from koopmanrl._core.errors import InputError
from koopmanrl.control._policy import Policy
from koopmanrl.control._settings import AgentSettings
from koopmanrl.data._simulator import Simulator
from koopmanrl.runs._folder import stored_config
from koopmanrl.runs._loading import load_stored
from koopmanrl.runs._recording import stored_settings


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    algorithm: str
    settings: AgentSettings
    policy: Policy

    @classmethod
    def open(cls, folder: str) -> "StoredRun":
        agent = find_agent(stored_config(folder)["algorithm"])
        return cls(Path(folder), agent.name, stored_settings(agent, folder), load_stored(folder))

    @property
    def label(self) -> str:
        has_presets = self.algorithm in ("sakc", "skvi")
        return self.algorithm.upper() + (f" ({self.settings.preset})" if has_presets else "")

    def check_fits(self, simulator: Simulator, env_id: str) -> None:
        mine, theirs = (self.policy._state_size, len(self.policy._low)), (simulator.state_size, simulator.action_size)
        if mine != theirs:
            raise InputError(f"the policy of {self.folder} has (states, actions) = {mine}, but {env_id} has {theirs}.")
