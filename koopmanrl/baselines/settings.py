"""The baselines' settings."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting
from koopmanrl.core.settings import AgentSettings


@dataclass(frozen=True)
class LqrSettings(AgentSettings):
    linearize_at: tuple[float, ...] | None = setting(
        None, "the state whose Jacobians are used (auto: the reference point)"
    )
