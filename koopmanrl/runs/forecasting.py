"""A forecasting model of measured logs, for `koopmanrl fit` and `koopmanrl.fit`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from koopmanrl.core.fields import checked, setting
from koopmanrl.core.threads import threads
from koopmanrl.data.excitation import check_excitation
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.models.settings import ModelSettings

if TYPE_CHECKING:
    from koopmanrl.models.model import Model
    from koopmanrl.runs.display import Update


@dataclass(frozen=True)
class FitSettings(ModelSettings, LogSettings):
    threads: int = setting(1, "size of every numerical thread pool", least=1, most=256)


def checked_model(log: Log, settings: FitSettings, progress: Update | None = None) -> Model:
    """With a warning of whatever makes it doubtful."""
    from koopmanrl.models.fitting import fit_model
    from koopmanrl.models.reporting import warn_if_poor

    model = fit_model(log, settings, progress=progress)
    check_excitation(log, model.delays)
    warn_if_poor(model)
    return model


def fit(data: Any, values: Mapping[str, Any]) -> Model:
    from koopmanrl.data.logs.memory import as_logs

    settings = FitSettings(**checked(FitSettings, values))
    with threads(settings.threads):
        return checked_model(read_logs(as_logs(data), settings), settings)
