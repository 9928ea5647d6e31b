"""The soft actor Koopman-critic (SAKC). Train it with `koopmanrl.train('sakc', ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.learning.settings import UserCode
from koopmanrl.runs.agent import Agent
from koopmanrl.runs.building import default_learner, required_simulator
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.learning.learner import Learner


def _build(settings: SakcSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if settings.critic == "imagined":
        from koopmanrl.soft_actor_koopman_critic.by_trials import TrialSakc
        from koopmanrl.soft_actor_koopman_critic.imagined import ImaginedSakc

        return default_learner(settings, simulator, code, lambda source: ImaginedSakc(settings, source), TrialSakc)
    from koopmanrl.soft_actor_koopman_critic.published import PublishedSakc

    return PublishedSakc(settings, required_simulator(settings, simulator), code.state_dictionary)


SAKC = Agent("sakc", "The soft actor Koopman-critic.", SakcSettings, _build)
