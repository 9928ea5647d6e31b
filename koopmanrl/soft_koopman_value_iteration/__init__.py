"""Soft Koopman value iteration (SKVI). Train it with `koopmanrl.train('skvi', ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.building import default_learner, required_simulator
from koopmanrl.soft_koopman_value_iteration.settings import SkviSettings
from koopmanrl.training.user_code import UserCode

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.training.learner import Learner


def _build(settings: SkviSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if settings.backup == "imagined":
        from koopmanrl.agents.actor_critic import Hyperparameters
        from koopmanrl.soft_koopman_value_iteration.imagined import ImaginedSkvi
        from koopmanrl.soft_koopman_value_iteration.policy_gradient import boltzmann_gradient

        hyper = Hyperparameters(first_temperature=settings.alpha)
        return default_learner(settings, simulator, code, ImaginedSkvi(settings), hyper, boltzmann_gradient)
    from koopmanrl.published.skvi import PublishedSkvi

    return PublishedSkvi(settings, required_simulator(settings, simulator), code.state_dictionary)


SKVI = Algorithm("skvi", "Soft Koopman value iteration.", SkviSettings, _build)
