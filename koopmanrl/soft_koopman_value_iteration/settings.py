"""SKVI's settings."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting
from koopmanrl.published.settings import ValueIterationSettings


@dataclass(frozen=True)
class SkviSettings(ValueIterationSettings):
    backup: str = setting(
        "one_step", "the value's targets: one step as published, or imagined returns", choices=("one_step", "imagined")
    )
