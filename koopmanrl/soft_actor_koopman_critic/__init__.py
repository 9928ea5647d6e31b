"""The soft actor Koopman-critic (SAKC). Train it with `koopmanrl.train('sakc', ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.runs.agent import Agent
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.learning.learner import Learner


def _build(settings: SakcSettings, simulator: Simulator) -> Learner:
    if settings.critic == "imagined":
        from koopmanrl.learning.sources import SimulatorSource
        from koopmanrl.soft_actor_koopman_critic.imagined import ImaginedSakc

        return ImaginedSakc(settings, SimulatorSource(settings, simulator))
    from koopmanrl.soft_actor_koopman_critic.published import PublishedSakc

    return PublishedSakc(settings, simulator)


SAKC = Agent("sakc", "The soft actor Koopman-critic.", SakcSettings, _build)
