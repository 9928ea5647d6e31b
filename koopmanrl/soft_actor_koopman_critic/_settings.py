"""SAKC's settings, and the learner that they pick."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from koopmanrl.control._settings import TensorSettings, ValueSacSettings
from koopmanrl.runs._agent import Agent

if TYPE_CHECKING:
    from koopmanrl.control._learner import Learner
    from koopmanrl.data._simulator import Simulator


@dataclass(frozen=True)
class SakcSettings(TensorSettings, ValueSacSettings):
    pass


def _build(settings: SakcSettings, simulator: Simulator) -> Learner:
    from koopmanrl.soft_actor_koopman_critic._published import PublishedSakc

    return PublishedSakc(settings, simulator)


SAKC = Agent("sakc", "The soft actor Koopman-critic.", SakcSettings, _build)
