"""From an agent's settings to its learner. Nothing numerical is imported until one is built."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import fields_of
from koopmanrl.core.settings import AgentSettings
from koopmanrl.learning.settings import LOG_FIELDS, LogControlSettings, UserCode

if TYPE_CHECKING:
    from koopmanrl.agents.actor_critic import Hyperparameters, PolicyGradient
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.learning.learner import Learner
    from koopmanrl.learning.rounds import RoundLearner
    from koopmanrl.learning.sources import Source


def default_learner(
    settings: LogControlSettings,
    simulator: Simulator | None,
    code: UserCode,
    by_rounds: Callable[[Source], RoundLearner],
    hyper: Hyperparameters,
    gradient: PolicyGradient,
) -> Learner:
    from koopmanrl.learning.log_source import LogSource
    from koopmanrl.learning.sources import SimulatorSource
    from koopmanrl.training.online import OnlineLearner
    from koopmanrl.training.stages import Stages

    if simulator is not None:
        given = (settings, required_simulator(settings, simulator), code)
        return Stages(
            *given,
            lambda: by_rounds(SimulatorSource(*given)),
            lambda replay: OnlineLearner(settings, replay, code, hyper, gradient),
        )
    require_no_environment(settings)
    if settings.trials:
        raise InputError("trials are real episodes, so they need an environment, and not data.")
    return by_rounds(LogSource(settings, code))


def required_simulator(settings: LogControlSettings, simulator: Simulator | None) -> Simulator:
    if simulator is None:
        raise InputError("the published algorithm collects its own data. For --data, use the default preset.")
    refuse_log_settings(settings)
    return simulator


def require_no_environment(settings: AgentSettings) -> None:
    if settings.env_id != AgentSettings.env_id or settings.variation:
        raise InputError(
            "give an environment or data, not both. `koopmanrl evaluate --env_id` tries the result on one."
        )


def refuse_log_settings(settings: AgentSettings) -> None:
    for name, field in fields_of(type(settings)).items():
        if name in LOG_FIELDS and getattr(settings, name) != field.default:
            raise InputError(f"{name} is for a controller from logs: name the logs with --data, or leave it out.")
