"""LQR, both soft actor-critics and REINFORCE. Train them with `koopmanrl.train`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.baselines.settings import LqrSettings
from koopmanrl.core.settings import ActorSettings
from koopmanrl.published.settings import SacSettings, ValueSacSettings
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.training.user_code import UserCode

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.training.learner import Learner


def _lqr(settings: LqrSettings, simulator: Simulator, _: UserCode) -> Learner:
    from koopmanrl.baselines.lqr import Lqr

    return Lqr(settings, simulator)


def _sac(settings: SacSettings, simulator: Simulator, _: UserCode) -> Learner:
    from koopmanrl.published.sac import SacLearner

    return SacLearner(settings, simulator, "network" if isinstance(settings, ValueSacSettings) else "critics")


def _reinforce(settings: ActorSettings, simulator: Simulator, _: UserCode) -> Learner:
    from koopmanrl.baselines.reinforce import Reinforce

    return Reinforce(settings, simulator)


LQR = Algorithm("lqr", "The linear-quadratic regulator on the true model.", LqrSettings, _lqr)
SAC_Q = Algorithm("sac_q", "Soft actor-critic with twin critics and their targets.", SacSettings, _sac)
SAC_V = Algorithm("sac_v", "Soft actor-critic with a value network.", ValueSacSettings, _sac)
REINFORCE = Algorithm(
    "reinforce", "The Monte Carlo policy gradient, with standardised returns.", ActorSettings, _reinforce
)
