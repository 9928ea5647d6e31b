"""Soft Koopman value iteration (SKVI). Train it with `koopmanrl.train('skvi', ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.core.errors import InputError
from koopmanrl.learning.settings import LOG_FIELDS
from koopmanrl.runs.agent import Agent
from koopmanrl.soft_koopman_value_iteration.settings import SkviSettings

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.learning.learner import Learner


def _build(settings: SkviSettings, simulator: Simulator | None) -> Learner:
    if simulator is not None:
        if given := [name for name in LOG_FIELDS if getattr(settings, name) != getattr(SkviSettings, name)]:
            raise InputError(f"{given[0]} is for a controller from logs: name the logs with --data, or leave it out.")
    elif settings.env_id != SkviSettings.env_id:
        raise InputError(
            "give an environment or data, not both. `koopmanrl evaluate --env_id` tries the result on one."
        )
    if settings.backup == "one_step":
        if simulator is None:
            raise InputError("the published SKVI collects its own data. For --data, use the default preset.")
        from koopmanrl.soft_koopman_value_iteration.published import PublishedSkvi

        return PublishedSkvi(settings, simulator)

    from koopmanrl.learning.sources import SimulatorSource
    from koopmanrl.soft_koopman_value_iteration.imagined import ImaginedSkvi

    if simulator is not None:
        return ImaginedSkvi(settings, SimulatorSource(settings, simulator))
    from koopmanrl.learning.log_source import LogSource

    return ImaginedSkvi(settings, LogSource(settings))


SKVI = Agent("skvi", "Soft Koopman value iteration.", SkviSettings, _build)
