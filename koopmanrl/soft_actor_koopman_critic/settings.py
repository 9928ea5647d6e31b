"""SAKC's settings."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting
from koopmanrl.published.settings import KoopmanSacSettings

_IMAGINED = ("critic", "imagined")


@dataclass(frozen=True)
class SakcSettings(KoopmanSacSettings):
    critic: str = setting(
        "networks", "twin networks as published, or steps imagined through the tensor", choices=("networks", "imagined")
    )
    policy_lr: float | None = setting(3e-4, "the actor's learning rate (auto: by the method)", above=0)  # type: ignore[assignment]
    hidden_size: int | None = setting(  # type: ignore[assignment]
        256, "width of the two hidden layers (auto: by the method)", least=1, most=4096
    )
    imagined_steps: int = setting(32, "steps that the critic imagines", least=1, most=1000, only=_IMAGINED)
    actor_steps: int = setting(20, "actor updates after each fit of the value", least=1, only=_IMAGINED)
