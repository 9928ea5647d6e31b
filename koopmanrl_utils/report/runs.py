"""Every run below a folder, with those that a sweep there has yet to make."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.settings import AgentSettings
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.cli import spelled_settings
from koopmanrl.runs.config import algorithm_changes, departures
from koopmanrl.runs.folder import CONFIG, RETURNS, stored_config, stored_returns, stored_summary
from koopmanrl.runs.idle import idle_settings, logs_monitoring, method_of, switched_off_by
from koopmanrl_utils.sweep.plan import PLAN, read_plan, seeded, settings_of
from koopmanrl_utils.sweep.state import state_of


@dataclass(frozen=True)
class Variant:
    """An algorithm, its preset and the settings that depart from that preset."""

    algorithm: str
    preset: str
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def family(self) -> "Variant":
        return Variant(self.algorithm, self.preset)

    @property
    def departures(self) -> str:
        return spelled_settings(dict(self.changes))

    def __str__(self) -> str:
        return f"{self.algorithm.upper()} {self.preset}" + (f", {self.departures}" if self.changes else "")


@dataclass
class Run:
    folder: str  # below the report's
    state: str  # finished, diverged, failed, unfinished, missing, unreadable or repeated
    reason: str = ""
    variant: Variant | None = None
    settings: AgentSettings | None = None
    returns: Array = field(default_factory=lambda: np.empty((0, 2)))
    # Infinite if the final policy diverged, and NaN if there is no such measure.
    mean_cost: float = math.nan
    cost_ratio: float = math.nan
    reference: str = ""
    env_steps: float = math.nan
    seconds: float = math.nan
    evaluations: dict[int, Array] = field(default_factory=dict)  # by the steps learnt from: each episode's return
    monitored: bool = False  # whether `returns` are of the deterministic policy from one start, and not of training
    idle: frozenset[str] = frozenset()  # those of the variant's changes that had no effect on the policy


def find_runs(root: Path) -> list[Run]:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder." if root.exists() else f"there is no folder {root}.")
    runs: dict[Path, Run] = {}
    visited = set()
    for place, below, names in os.walk(root, followlinks=True):
        folder = Path(place)
        if (real := folder.resolve()) in visited:
            below.clear()
            continue
        visited.add(real)
        below[:] = sorted(name for name in below if not name.startswith("."))
        if PLAN in names:
            runs |= _planned(root, folder)
        if CONFIG in names and (run := _stored(root, folder, runs.get(folder))):
            runs[folder] = run
    if not runs:
        raise InputError(f"there are no runs in or below {root}. A run's folder holds {CONFIG} and {RETURNS}.")
    found = [runs[folder] for folder in sorted(runs)]
    _mark_repeats(found)
    return found


def _described(root: Path, folder: Path, agent: Algorithm, settings: AgentSettings) -> Run:
    variant = Variant(agent.name, settings.preset, tuple(departures(agent, settings).items()))
    return Run(folder.relative_to(root).as_posix(), *state_of(folder), variant, settings)


def _planned(root: Path, folder: Path) -> dict[Path, Run]:
    try:
        cells = read_plan(folder)
    except InputError as error:
        return {folder / PLAN: Run((folder / PLAN).relative_to(root).as_posix(), "unreadable", str(error))}
    places = {folder / cell.run_folder(seed): (cell, seed) for cell in cells for seed in cell.seeds}
    runs = {
        place: _described(root, place, cell.agent, seeded(cell.settings, seed))
        for place, (cell, seed) in places.items()
    }
    for run in runs.values():
        if run.state == "finished":  # until its folder is read
            run.state, run.reason = "unreadable", f"it has no {CONFIG}"
    return runs


def _stored(root: Path, folder: Path, planned: Run | None) -> Run | None:
    run = planned or Run(folder.relative_to(root).as_posix(), "unreadable")
    try:
        run = _described(root, folder, *settings_of(stored_config(folder)))
        if run.state == "finished":
            _read_results(run, folder)
    except (InputError, AttributeError, KeyError, TypeError, ValueError) as error:
        if run.variant is None and not (folder / RETURNS).exists():
            return None  # some other program's config.json
        reason = str(error) if isinstance(error, InputError) else f"its summary is damaged ({error!r})"
        return Run(run.folder, "unreadable", reason, run.variant, run.settings)
    return run


def _read_results(run: Run, folder: Path) -> None:
    summary, run.returns = stored_summary(folder) or {}, stored_returns(folder)
    if not np.isfinite(run.returns).all() or (np.diff(run.returns[:, 0]) < 0).any():
        raise InputError(f"{folder / RETURNS}: the numbers must be finite, and the steps in order.")
    if run.variant and (classes := summary.get("classes")):  # one user's agent is not another's
        changes = dict(run.variant.changes)
        changes["from_python"] = tuple(classes.get(part, part) for part in changes["from_python"])
        run.variant = replace(run.variant, changes=tuple(changes.items()))
    run.env_steps, run.seconds = float(summary["env_steps"]), float(summary["seconds"])
    for point in summary.get("curve", ()):
        run.evaluations[int(point["steps"])] = np.nan_to_num(np.array(point["returns"], float), nan=-np.inf)
    if run.variant and run.settings:
        run.monitored = logs_monitoring(run.variant.algorithm, run.settings, summary)
        run.idle = _idle(run.variant, run.settings, summary)
    if evaluation := summary["evaluation"]:
        cost, ratio = (
            math.inf if evaluation[name] is None else evaluation[name] for name in ("mean_cost", "cost_ratio")
        )
        run.mean_cost, run.reference = float(cost), str(evaluation["reference"] or "")
        run.cost_ratio = float(ratio) if run.reference else math.nan
    elif run.settings and run.settings.logs:
        run.mean_cost = float(summary.get("predicted_cost", math.nan))


def _idle(variant: Variant, settings: AgentSettings, summary: dict[str, Any]) -> frozenset[str]:
    names = [name for name, _ in variant.changes]
    idle = idle_settings(algorithm_changes(find_algorithm(variant.algorithm), settings), settings, method_of(summary))
    idle += [name for name in names if switched_off_by(settings, name)]
    if variant.algorithm == "lqr" or vars(settings).get("backup") == "one_step":  # they only log so many steps
        idle.append("total_timesteps")
    return frozenset(idle)


def _mark_repeats(runs: list[Run]) -> None:
    """A seed counts once, however often it was run or copied."""
    first: dict[tuple[Any, ...], Run] = {}
    for run in runs:
        if run.state == "finished" and (settings := run.settings):
            original = first.setdefault((run.variant, settings.place, settings.seed, settings.system_seed), run)
            if original is not run:
                run.state, run.reason = "repeated", f"the same settings and seed as {original.folder}"
