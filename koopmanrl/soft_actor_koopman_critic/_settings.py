"""SAKC's settings, and the learner that they pick."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from koopmanrl._core.fields import setting
from koopmanrl.control._settings import RoundSettings, ValueSacSettings
from koopmanrl.runs._agent import Agent

if TYPE_CHECKING:
    from koopmanrl.control._learner import Learner
    from koopmanrl.data._simulator import Simulator

_IMAGINED = ("critic", "imagined")


@dataclass(frozen=True)
class SakcSettings(RoundSettings, ValueSacSettings):
    critic: str = setting(
        "networks", "twin networks as published, or steps imagined through the tensor", choices=("networks", "imagined")
    )
    imagined_steps: int = setting(32, "steps that the critic imagines", least=1, most=1000, only=_IMAGINED)
    actor_steps: int = setting(20, "actor updates after each fit of the value", least=1, only=_IMAGINED)


def _build(settings: SakcSettings, simulator: Simulator) -> Learner:
    if settings.critic == "imagined":
        from koopmanrl.control.imagination._sources import SimulatorSource
        from koopmanrl.soft_actor_koopman_critic._imagined import ImaginedSakc

        return ImaginedSakc(settings, SimulatorSource(settings, simulator))
    from koopmanrl.soft_actor_koopman_critic._published import PublishedSakc

    return PublishedSakc(settings, simulator)


SAKC = Agent("sakc", "The soft actor Koopman-critic.", SakcSettings, _build)
