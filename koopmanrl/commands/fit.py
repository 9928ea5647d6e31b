"""Fit a forecasting model to measured logs in CSV, XLSX, MAT, NPZ or Parquet. What is left on auto is chosen
by the multi-step error on held-out rows."""

from __future__ import annotations

import csv
import io
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from koopmanrl.core.errors import noting
from koopmanrl.core.fields import fields_of
from koopmanrl.core.files import write_json, write_text
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.signals import unbroken
from koopmanrl.core.storage import FORMAT_VERSION
from koopmanrl.core.threads import threads
from koopmanrl.core.version import VERSION
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.runs.cli import Parser, command_line, note_driver, settings_from
from koopmanrl.runs.display import progress, table
from koopmanrl.runs.folder import MODEL, SUMMARY, claimed, require_free
from koopmanrl.runs.forecasting import FitSettings, checked_model

if TYPE_CHECKING:
    from koopmanrl.models.forecasts import Forecasts
    from koopmanrl.models.model import Model

_ERRORS = "errors.csv"
_FIGURE = "forecast.png"


def main(argv: list[str]) -> None:
    parser = Parser("fit", __doc__)
    parser.add_positional("logs", "a file with a row for each time step and a column for each signal", many=True)
    parser.usage = "%(prog)s LOG... --state COLUMN... --action COLUMN... [flags]"
    sections = {
        "most fits need only these": ["state", "action", "time", "episode"],
        "reading": fields_of(LogSettings),
        "the model": fields_of(FitSettings),
    }
    first = parser.add_settings(FitSettings, sections)[0]
    first.add_argument("--run_dir", "--output_dir", metavar="DIR", help="a new or empty folder [under runs/FIT]")
    given = parser.read(argv)
    paths = given.pop("logs")
    run_dir = given.pop("run_dir")
    settings = settings_from(FitSettings, given)
    if run_dir is not None:
        require_free(run_dir)
    note_driver(settings.lstsq_driver)

    from koopmanrl.models.reporting import findings

    noted: list[str] = []
    with threads(settings.threads), noting(noted):
        log = read_logs(paths, settings)
        print(_about_log(log))
        with progress("choosing a model") as update:
            model = checked_model(log, settings, update)

    from koopmanrl.figures.forecasts import draw_forecasts

    forecasts = model.forecasts
    assert forecasts is not None
    summary = _summary(paths, settings, log, model, forecasts) | findings(model) | {"warnings": noted}
    with unbroken(), claimed(run_dir, "fit", AgentSettings(exp_name="model"), Path(paths[0]).stem) as folder:
        model.save(folder / MODEL)
        write_text(folder / _ERRORS, _errors_csv(model, forecasts))
        write_json(folder / SUMMARY, summary)
        draw_forecasts(model, forecasts, folder / _FIGURE)
    print(f"{_about_model(model)}\n\n{_error_table(model, forecasts)}")
    print(f"\nSaved in {folder}, with {_FIGURE} and {_ERRORS}. Next:\n  {command_line('explain', folder)}")
    print(f"  in Python: koopmanrl.load({str(folder)!r}).simulate(states, actions)")


def _about_log(log: Log) -> str:
    count = len(log.lengths)
    step = "" if log.dt is None else f", time step {log.dt:.6g}"
    return f"{len(log.states):,} rows in {count:,} unbroken segment{'s' * (count > 1)}{step}"


def _about_model(model: Model) -> str:
    tensor = (model.prompt or model).tensor
    choice = model.choice
    assert choice is not None
    actions = f"{'times' if choice.structure.products else 'plus'} action {tensor.action_dictionary!r}"
    method = tensor.regressor + (f" {tensor.chosen_setting:g}" if tensor.chosen_setting else "")
    refined = ", refined on the multi-step error" if choice.refined else ""
    lines = [f"history {model.history}, state {tensor.state_dictionary!r} {actions}, {method}{refined}"]
    if model.latent_states:
        lines = [f"history {model.history}, {model.description}, trained on its simulation error"]
    if model.prompt:
        lines.append(f"dead time: {model.dead_times}; the model reads the last {model.prompt.history} state(s)")
    if choice.loads > 1:
        lines.append(f"the segments were under {choice.loads} different constant loads; the model is for the first")
    return "\n".join(lines)


def _error_table(model: Model, forecasts: Forecasts) -> str:
    errors = forecasts.errors
    horizon = len(forecasts.errors["model"])
    steps = sorted({1, *(step for step in (10, 100) if step < horizon), horizon})
    rows = [
        (name, step, *(f"{values[step - 1, i]:.3g}" for values in errors.values()))
        for i, name in enumerate(model.state_names)
        for step in steps
    ]
    header = ("state", "steps ahead", "model", f"linear (history {forecasts.linear_history})", "no change")
    kind = "held-out forecasts" if forecasts.held_out else "forecasts of the rows that it was fitted on"
    return f"RMS error of {forecasts.count:,} {kind}:\n{table(header, rows)}"


def _errors_csv(model: Model, forecasts: Forecasts) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["state", "step", *forecasts.errors])
    for i, name in enumerate(model.state_names):
        formula = name.startswith(("=", "+", "-", "@", "\t", "\r"))  # to a spreadsheet, which would run it
        cell = f"'{name}" if formula else name
        columns = np.column_stack([values[:, i] for values in forecasts.errors.values()])
        writer.writerows([cell, step, *row] for step, row in enumerate(columns.tolist(), 1))
    return text.getvalue()


def _summary(paths: list[str], settings: FitSettings, log: Log, model: Model, forecasts: Forecasts) -> dict[str, Any]:
    tensor = model.tensor
    choice = model.choice
    assert choice is not None
    regressor = None if model.latent_states else tensor.regressor
    fitted = {"regressor": regressor, "regressor_setting": tensor.chosen_setting, "refined": choice.refined}
    last = {
        name: [error if error < np.inf else None for error in values[-1].tolist()]
        for name, values in forecasts.errors.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "version": VERSION,
        "logs": paths,
        "settings": asdict(settings),
        "rows": len(log.states),
        "stretches": len(log.lengths),
        "dt": log.dt,
        "chosen": asdict(choice.structure) | fitted,
        "relative_error": model.error,
        "horizon": len(forecasts.errors["model"]),
        "held_out_forecasts": forecasts.count,
        "rms_error_at_horizon": last,
    }
