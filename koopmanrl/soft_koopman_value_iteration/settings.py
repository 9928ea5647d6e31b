"""SKVI's settings."""

from dataclasses import dataclass

from koopmanrl.agents.settings import LogControlSettings
from koopmanrl.core.fields import setting

_ONE_STEP = ("backup", "one_step")


@dataclass(frozen=True)
class SkviSettings(LogControlSettings):
    backup: str = setting(
        "one_step", "the value's targets: one step as published, or imagined returns", choices=("one_step", "imagined")
    )
    gamma: float | None = setting(
        0.99, "discount per step; one_step raises it to the power dt (auto: from the episode length)", above=0, most=1
    )
    alpha: float = setting(1.0, "the temperature; with imagined returns, relative to the typical cost", above=0)
    num_actions: int = setting(101, "points of the grid along each action", least=2, most=100_000)
    refine_actions: bool = setting(False, "let the deterministic action lie between grid points")
    batch_size: int = setting(16_384, "states in each fit of the value", least=2)
    num_training_epochs: int = setting(150, "most fits of the value", least=1, only=_ONE_STEP)
    bellman_tolerance: float = setting(0.01, "stop at this mean squared Bellman error", least=0, only=_ONE_STEP)
