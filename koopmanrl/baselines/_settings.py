"""The baselines' settings and learners."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from koopmanrl._core.fields import setting
from koopmanrl.control._settings import ActorSettings, AgentSettings, SacSettings, ValueSacSettings
from koopmanrl.runs._agent import Agent

if TYPE_CHECKING:
    from koopmanrl.control._learner import Learner
    from koopmanrl.data._simulator import Simulator


@dataclass(frozen=True)
class LqrSettings(AgentSettings):
    linearize_at: tuple[float, ...] | None = setting(
        None, "the state whose Jacobians are used (auto: the reference point)"
    )


def _lqr(settings: LqrSettings, simulator: Simulator) -> Learner:
    from koopmanrl.baselines._lqr import Lqr

    return Lqr(settings, simulator)


def _sac(settings: SacSettings, simulator: Simulator) -> Learner:
    from koopmanrl.control.sac._learner import SacLearner

    return SacLearner(settings, simulator, "network" if isinstance(settings, ValueSacSettings) else "critics")


def _reinforce(settings: ActorSettings, simulator: Simulator) -> Learner:
    from koopmanrl.baselines._reinforce import Reinforce

    return Reinforce(settings, simulator)


LQR = Agent("lqr", "The linear-quadratic regulator on the true model.", LqrSettings, _lqr)
SAC_Q = Agent("sac_q", "Soft actor-critic with twin critics and their targets.", SacSettings, _sac)
SAC_V = Agent("sac_v", "Soft actor-critic with a value network.", ValueSacSettings, _sac)
REINFORCE = Agent("reinforce", "The Monte Carlo policy gradient, with standardised returns.", ActorSettings, _reinforce)
