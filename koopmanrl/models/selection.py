"""From a log to the forecasting model that suits it, with its held-out errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.reading import Log
from koopmanrl.koopman_tensor.tensor import check_regressor
from koopmanrl.models.candidates import Candidate, final_law
from koopmanrl.models.forecast import ForecastModel, roll_out
from koopmanrl.models.held_out import Split, in_standard_order, some, windows
from koopmanrl.models.search import Search
from koopmanrl.models.settings import ModelSettings
from koopmanrl.models.step_law import Form

_LIFTED_ROWS = 6000
_EXAMPLES = 6


@dataclass(frozen=True)
class Selection:
    """The model is fitted on all rows. The errors and examples come from its fit without the held-out ones."""

    model: ForecastModel
    form: Form
    regressor: str
    regressor_setting: float | None
    refined: bool
    errors: dict[str, Array]  # model, linear and no_change: the RMS (horizon, n), in the states' own units
    linear_history: int
    forecasts: int  # how many the errors are taken over
    measured: Array  # (examples, 1 + horizon, n), from the last known state
    forecast: Array  # the same, by the model


def select_model(
    log: Log, settings: ModelSettings | None = None, report: Callable[[int, int, str], None] | None = None
) -> Selection:
    """The simplest model whose held-out multi-step error is about the least. `report` hears of the progress."""
    settings, report = settings or ModelSettings(), report or (lambda done, total, remark: None)
    check_regressor(settings.regressor or "ridge", settings.regressor_setting)
    log = in_standard_order(log)
    split = Split(log, settings.horizon, settings.history)
    search = Search(split, settings, report)
    chosen = search.run()
    linear = search.linear(chosen.form.history)
    history, driver = chosen.form.history, settings.lstsq_driver
    rows = usable_rows(log, history)
    law = final_law(chosen, rows, usable_rows(log, history, split.horizon), driver)
    tensor = law.tensor(log, some(rows, _LIFTED_ROWS), chosen.regressor, chosen.setting, driver)
    report(len(search.histories) + 1, len(search.histories) + 1, "")
    starts = split.starts[chosen.errors.known]
    measured = windows(log, starts, 1, split.horizon)[0]
    forecasts = {"model": _forecast(chosen, starts), "linear": _forecast(linear, starts), "no_change": measured[:, :1]}
    with np.errstate(over="ignore", invalid="ignore"):
        squares = {name: np.mean((forecast - measured)[:, 1:] ** 2, axis=0) for name, forecast in forecasts.items()}
    examples = np.unique(np.linspace(0, len(starts) - 1, _EXAMPLES).astype(int))
    return Selection(
        ForecastModel(tensor, history, log.state_names, log.action_names, log.dt),
        chosen.form,
        chosen.regressor,
        chosen.setting,
        chosen.refined,
        {name: np.sqrt(np.where(np.isnan(value), np.inf, value)) for name, value in squares.items()},
        linear.form.history,
        len(starts),
        measured[examples],
        forecasts["model"][examples],
    )


def _forecast(candidate: Candidate, starts: Array) -> Array:
    """(count, 1 + horizon, n), from the last known state."""
    history = candidate.form.history
    states, actions = windows(candidate.split.log, starts, history, candidate.split.horizon)
    return roll_out(candidate.law, states[:, :history], actions)[:, history - 1 :]
