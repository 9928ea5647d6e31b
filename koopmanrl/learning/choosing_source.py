"""From an agent's settings to its source of data. Nothing numerical is imported until one is built."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.core.errors import InputError, warn
from koopmanrl.learning.settings import LOG_FIELDS, LogControlSettings, UserCode

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.learning.sources import Source


def source_for(settings: LogControlSettings, simulator: Simulator | None, code: UserCode) -> Source:
    from koopmanrl.learning.log_source import LogSource
    from koopmanrl.learning.sources import SimulatorSource

    if settings.cuda:
        warn("cuda has no effect here: this agent's model and policy are small, and stay on the CPU.")
    if simulator is not None:
        return SimulatorSource(settings, required_simulator(settings, simulator), code.state_dictionary)
    if settings.env_id != LogControlSettings.env_id:
        raise InputError(
            "give an environment or data, not both. `koopmanrl evaluate --env_id` tries the result on one."
        )
    return LogSource(settings, code)


def required_simulator(settings: LogControlSettings, simulator: Simulator | None) -> Simulator:
    if simulator is None:
        raise InputError("the published algorithm collects its own data. For --data, use the default preset.")
    for name in LOG_FIELDS:
        if getattr(settings, name) != getattr(LogControlSettings, name):
            raise InputError(f"{name} is for a controller from logs: name the logs with --data, or leave it out.")
    return simulator
