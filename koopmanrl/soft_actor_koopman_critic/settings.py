"""SAKC's settings."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting
from koopmanrl.learning.settings import LogControlSettings
from koopmanrl.sac.settings import ValueSacSettings

_IMAGINED = ("critic", "imagined")


@dataclass(frozen=True)
class SakcSettings(LogControlSettings, ValueSacSettings):
    critic: str = setting(
        "networks", "twin networks as published, or steps imagined through the tensor", choices=("networks", "imagined")
    )
    imagined_steps: int = setting(32, "steps that the critic imagines", least=1, most=1000, only=_IMAGINED)
    actor_steps: int = setting(20, "actor updates after each fit of the value", least=1, only=_IMAGINED)
