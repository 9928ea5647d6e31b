"""`explain --spectrum`: the eigenvalues of Kᵘ with their residuals, as a table, a CSV file and a figure."""

from pathlib import Path

import numpy as np

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.formulas import eigenvalue_table
from koopmanrl.commands.subject import Subject, idle_action
from koopmanrl.core import storage
from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.files import read_json, write_text
from koopmanrl.core.seeds import some, stream
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.rewards import read_rewarded
from koopmanrl.data.logs.settings import LogSettings, RewardSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.figures.spectrum import draw_spectrum
from koopmanrl.models.dead_time import moved_later
from koopmanrl.runs.folder import DATA, SUMMARY

_TABLE = "spectrum.csv"
_FIGURE = "spectrum.png"
_ROWS = 4000
_PATHS = 40
_SHOWN = 20


def spectrum_section(
    place: Path, subject: Subject, simulator: Simulator | None, dt: float | None, settings: ExplainSettings
) -> str:
    if (tensor := subject.tensor) is None:
        raise InputError(f"{place} has no tensor, and so no spectrum.")
    folder = place if place.is_dir() else place.parent
    data, origin = _transitions(folder, subject, simulator)
    data = subject.delayed(data)
    rows = some(np.arange(len(data)), _ROWS)
    at = settings.action or idle_action(tensor)
    spectrum = tensor.spectrum(data.x[rows], data.u[rows], data.x_next[rows], at=at)
    values = spectrum.eigenvalues
    columns = np.c_[values.real, values.imag, np.abs(values), spectrum.residuals]
    lines = ["real,imaginary,modulus,residual", *(",".join(map(repr, row)) for row in columns.tolist())]
    write_text(folder / _TABLE, "\n".join(lines) + "\n")
    generator = tensor.generator_dt is not None
    draw_spectrum(spectrum, data.x[rows], subject.names[0], generator, folder / _FIGURE)
    listing = eigenvalue_table(values, dt, None if settings.all_terms else _SHOWN, generator, spectrum.residuals)
    return (
        f"Eigenvalues of K^u at u = {', '.join(f'{entry:g}' for entry in at)}, the slowest to decay first\n"
        f"  Residuals are from {len(rows):,} {origin}. A large one marks a spurious eigenvalue, or noise.\n\n"
        f"{listing}\n\nWrote {_TABLE} and {_FIGURE} in {folder}."
    )


def _transitions(folder: Path, subject: Subject, simulator: Simulator | None) -> tuple[Transitions, str]:
    """New ones where the environment can be made, and else those that the tensor was fitted on."""
    if simulator:
        steps = min(_ROWS // _PATHS, simulator.episode_steps)
        return simulator.random_paths(_PATHS, steps, stream(0, "spectrum")), "new steps under random actions"
    if (folder / DATA).exists():
        data = storage.load(folder / DATA, {"transitions": lambda columns: Transitions(**columns)})
        return data, "steps of the run"
    given = subject.settings
    if given.get("reward"):
        names = fields_of(RewardSettings).keys() & given.keys()
        settings = RewardSettings(**checked(RewardSettings, {name: given[name] for name in names}))
        return read_rewarded(given["data"], settings).steps, "steps of the logs"
    if subject.model is None or not given:
        raise InputError(
            f"residuals are measured on transitions, and {folder} names no environment or log to take them from. "
            "In Python, give them to tensor.spectrum(x, u, x_next)."
        )
    reading = {name: given[name] for name in fields_of(LogSettings).keys() & given.keys()}
    reading["action"] = [*reading["action"], *given.get("disturbance", ())]
    paths = given.get("data") or read_json(folder / SUMMARY)["logs"]
    log = read_logs(paths, LogSettings(**checked(LogSettings, reading)))
    return subject.model.transitions(moved_later(log, subject.dead_time or (0,)), _ROWS), "steps of the logs"
