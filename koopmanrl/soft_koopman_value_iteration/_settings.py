"""SKVI's settings, and the learner that they pick."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from koopmanrl._core.errors import InputError
from koopmanrl._core.fields import setting
from koopmanrl.control._settings import LOG_FIELDS, LogControlSettings
from koopmanrl.runs._agent import Agent

if TYPE_CHECKING:
    from koopmanrl.control._learner import Learner
    from koopmanrl.data._simulator import Simulator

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


def _build(settings: SkviSettings, simulator: Simulator | None) -> Learner:
    if simulator is not None:
        if given := [name for name in LOG_FIELDS if getattr(settings, name) != getattr(SkviSettings, name)]:
            raise InputError(f"{given[0]} is for a controller from logs: name the logs with --data, or leave it out.")
    elif settings.env_id != SkviSettings.env_id:
        raise InputError(
            "give an environment or data, not both. `koopmanrl evaluate --env_id` tries the result on one."
        )
    if settings.backup == "one_step":
        if simulator is None:
            raise InputError("the published SKVI collects its own data. For --data, use the default preset.")
        from koopmanrl.soft_koopman_value_iteration._published import PublishedSkvi

        return PublishedSkvi(settings, simulator)

    from koopmanrl.control.imagination._sources import SimulatorSource
    from koopmanrl.soft_koopman_value_iteration._imagined import ImaginedSkvi

    if simulator is not None:
        return ImaginedSkvi(settings, SimulatorSource(settings, simulator))
    from koopmanrl.control.imagination._log_source import LogSource

    return ImaginedSkvi(settings, LogSource(settings))


SKVI = Agent("skvi", "Soft Koopman value iteration.", SkviSettings, _build)
