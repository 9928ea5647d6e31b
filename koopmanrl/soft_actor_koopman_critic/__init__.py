"""The soft actor Koopman-critic (SAKC). Train it with `koopmanrl.train('sakc', ...)`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from koopmanrl.core.settings import ActorSettings
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.building import default_learner, required_simulator
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings
from koopmanrl.training.user_code import UserCode

if TYPE_CHECKING:
    from koopmanrl.agents.actor_critic import Hyperparameters
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.training.learner import Learner


def _build(settings: SakcSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if settings.critic == "imagined":
        from koopmanrl.soft_actor_koopman_critic.imagined import ImaginedSakc
        from koopmanrl.soft_actor_koopman_critic.policy_gradient import pathwise_gradient

        agent = ImaginedSakc(settings)
        return default_learner(settings, simulator, code, agent, _hyperparameters(settings), pathwise_gradient)
    from koopmanrl.published.sakc import PublishedSakc

    settings = replace(
        settings,
        hidden_size=settings.hidden_size or ActorSettings.hidden_size,
        policy_lr=settings.policy_lr or ActorSettings.policy_lr,
    )
    return PublishedSakc(settings, required_simulator(settings, simulator), code.state_dictionary)


def _hyperparameters(settings: SakcSettings) -> Hyperparameters:
    from koopmanrl.agents.actor_critic import Hyperparameters

    return Hyperparameters(
        batch_size=settings.batch_size,
        hidden_size=settings.hidden_size or Hyperparameters.hidden_size,
        actor_lr=settings.policy_lr or Hyperparameters.actor_lr,
        first_temperature=settings.alpha,
    )


SAKC = Algorithm("sakc", "The soft actor Koopman-critic.", SakcSettings, _build)
