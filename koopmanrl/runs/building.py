"""From an agent's settings to its learner. Nothing numerical is imported until one is built."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from koopmanrl.agents.settings import LOG_FIELDS, LogControlSettings
from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import fields_of
from koopmanrl.core.settings import AgentSettings
from koopmanrl.training.user_code import UserCode

if TYPE_CHECKING:
    from koopmanrl.agents.actor_critic import Hyperparameters, PolicyGradient
    from koopmanrl.agents.base import Agent
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.training.learner import Learner

_OF_A_TARGET = ("target", "state_weights", "action_weights", "dead_time", "latent_states")


def default_learner(
    settings: LogControlSettings,
    simulator: Simulator | None,
    code: UserCode,
    agent: Agent,
    hyper: Hyperparameters,
    gradient: PolicyGradient,
) -> Learner:
    from koopmanrl.training.choosing import loop_on_logs, loop_on_simulator
    from koopmanrl.training.loop import TrainingLoop
    from koopmanrl.training.offline import Offline
    from koopmanrl.training.online.method import Online

    if simulator is not None:
        refuse_log_settings(replace(settings, history=None))
        online = partial(Online, settings, code, hyper, gradient)
        return loop_on_simulator(settings, simulator, code, agent, online)
    require_no_environment(settings)
    if settings.trials:
        raise InputError("trials are real episodes, so they need an environment, and not data.")
    if not settings.offline:
        return loop_on_logs(settings, code, agent)
    given = [name for name in _OF_A_TARGET if getattr(settings, name) != getattr(LogControlSettings, name)]
    if code.cost or given:
        raise InputError(f"give reward or {(given or ['cost'])[0]}, not both.")
    return TrainingLoop(Offline(settings, code, hyper, gradient), None)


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
