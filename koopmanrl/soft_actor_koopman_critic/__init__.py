"""The soft actor Koopman-critic (SAKC). Train it with `koopmanrl.train('sakc', ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.learning.choosing_source import required_simulator, source_for
from koopmanrl.learning.settings import UserCode
from koopmanrl.runs.agent import Agent
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.learning.learner import Learner


def _build(settings: SakcSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if settings.critic == "imagined":
        from koopmanrl.soft_actor_koopman_critic.imagined import ImaginedSakc

        return ImaginedSakc(settings, source_for(settings, simulator, code))
    from koopmanrl.soft_actor_koopman_critic.published import PublishedSakc

    return PublishedSakc(settings, required_simulator(settings, simulator), code.state_dictionary)


SAKC = Agent("sakc", "The soft actor Koopman-critic.", SakcSettings, _build)
