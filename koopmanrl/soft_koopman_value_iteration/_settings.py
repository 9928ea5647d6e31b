"""SKVI's settings, and the learner that they pick."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from koopmanrl._core.fields import setting
from koopmanrl.control._settings import AgentSettings, TensorSettings
from koopmanrl.runs._agent import Agent

if TYPE_CHECKING:
    from koopmanrl.control._learner import Learner
    from koopmanrl.data._simulator import Simulator

_ONE_STEP = ("backup", "one_step")


@dataclass(frozen=True)
class SkviSettings(TensorSettings, AgentSettings):
    gamma: float = setting(0.99, "discount: per unit of time for one-step backups, else per step", above=0, most=1)
    alpha: float = setting(1.0, "the temperature", above=0)
    num_actions: int = setting(101, "points of the grid along each action", least=2, most=100_000)
    refine_actions: bool = setting(False, "let the deterministic action lie between grid points")
    batch_size: int = setting(16_384, "states in each fit of the value", least=1)
    num_training_epochs: int = setting(150, "most fits of the value", least=1, only=_ONE_STEP)
    bellman_tolerance: float = setting(0.01, "stop at this mean squared Bellman error", least=0, only=_ONE_STEP)


def _build(settings: SkviSettings, simulator: Simulator) -> Learner:
    from koopmanrl.soft_koopman_value_iteration._published import PublishedSkvi

    return PublishedSkvi(settings, simulator)


SKVI = Agent("skvi", "Soft Koopman value iteration.", SkviSettings, _build)
