"""What a sweep's folder is to hold. It is recorded in `sweep.json`, so that a later command cannot mix others in."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import checked
from koopmanrl.core.files import read_json, write_json
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION, check_version
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.cli import spelled
from koopmanrl.runs.config import as_config, departures, resolve
from koopmanrl_utils.sweep.campaign import Request, read_seeds

PLAN = "sweep.json"


@dataclass
class Cell:
    """Runs that differ only in their seed."""

    agent: Algorithm
    given: dict[str, Any]
    settings: AgentSettings  # with the seed left open
    folder: str  # below the sweep's
    seeds: list[int]

    def run_folder(self, seed: int) -> str:
        return f"{self.folder}/seed-{seed}"


def settings_of(config: Mapping[str, Any]) -> tuple[Algorithm, AgentSettings]:
    """The inverse of `as_config`. A setting that did not exist yet takes its field's default, which behaves as then."""
    agent = find_algorithm(config["algorithm"])
    values = {name: value for name, value in config.items() if name not in ("algorithm", "format_version")}
    return agent, agent.settings(**checked(agent.settings, values))


def unseeded(agent: Algorithm, env_id: str, given: Mapping[str, Any]) -> AgentSettings:
    """Resolved settings whose system seed, unless it is given, still follows the seed."""
    settings = resolve(agent, {**given, "env_id": env_id})
    return dataclasses.replace(settings, system_seed=given.get("system_seed"))


def seeded(settings: AgentSettings, seed: int) -> AgentSettings:
    system_seed = seed if settings.system_seed is None else settings.system_seed
    return dataclasses.replace(settings, seed=seed, system_seed=system_seed)


def difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """In words, or empty if the results would be the same."""

    def shown(values: Mapping[str, Any], name: str) -> str:
        return spelled(values[name]) if name in values else "not given"

    names = [name for name in {**before, **now} if name != "checkpoint_seconds"]
    changed = [name for name in names if before.get(name, ...) != now.get(name, ...)]
    return "; ".join(f"{name} was {shown(before, name)} and is now {shown(now, name)}" for name in changed)


def file_name(text: str, taken: set[str] | None = None) -> str:
    """A short name that any file system takes. With `taken`, it differs from those, and joins them."""
    stem = re.sub(r"[^A-Za-z0-9_.=+-]+", "-", text)[:100].strip(".-") or "unnamed"
    if taken is None:
        return stem
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def read_plan(folder: Path) -> list[Cell]:
    path = folder / PLAN
    content = read_json(path)
    if not {"format_version", "cells"} <= content.keys():
        raise InputError(f"{path} was not written by koopmanrl sweep, and nothing is written over.")
    check_version(path, content["format_version"])
    cells = []
    try:
        for entry in content["cells"]:
            agent, settings = settings_of(entry["config"])
            if not re.fullmatch(r"\w[\w.=+-]*/\w[\w.=+-]*", entry["folder"]):
                raise ValueError(f"{entry['folder']!r} is not one of its folders")
            given = checked(agent.settings, entry["given"])
            cells.append(Cell(agent, given, settings, entry["folder"], read_seeds(entry["seeds"])))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or from a later koopmanrl: {error}") from None
    return cells


def write_plan(folder: Path, cells: Iterable[Cell]) -> None:
    entries = [
        {
            "folder": cell.folder,
            "seeds": cell.seeds,
            "given": cell.given,
            "config": as_config(cell.agent, cell.settings),
        }
        for cell in cells
    ]
    write_json(folder / PLAN, {"format_version": FORMAT_VERSION, "cells": entries})


def merge(folder: Path, requests: list[Request]) -> tuple[list[Cell], list[Cell]]:
    """The cells that the requests ask for, and all that the folder then holds."""
    recorded = read_plan(folder) if (folder / PLAN).exists() else []
    by_request = {_key(cell.agent, cell.settings.env_id, cell.given): cell for cell in recorded}
    places = {_identity(cell): cell.folder for cell in recorded}
    taken: dict[str, set[str]] = {}
    for place in map(PurePosixPath, places.values()):
        taken.setdefault(place.parent.name.casefold(), set()).add(place.name.casefold())
    asked = []
    for request in requests:
        agent, settings = request.agent, unseeded(request.agent, request.env_id, request.given)
        cell = Cell(agent, request.given, settings, "", request.seeds)
        if known := by_request.get(_key(agent, request.env_id, request.given)):
            if changed := difference(vars(known.settings), vars(settings)):
                warn(f"{agent.name}'s preset has changed ({changed}). The sweep goes on as it began.")
            cell.settings = dataclasses.replace(known.settings, checkpoint_seconds=settings.checkpoint_seconds)
        if _identity(cell) not in places:
            parent = file_name(settings.place)
            places[_identity(cell)] = f"{parent}/{file_name(_name(cell), taken.setdefault(parent.casefold(), set()))}"
        cell.folder = places[_identity(cell)]
        asked.append(cell)
    _require_no_change(folder, recorded, asked)
    for cell in asked:
        known = by_request.setdefault(_key(cell.agent, cell.settings.env_id, cell.given), dataclasses.replace(cell))
        known.seeds = sorted({*known.seeds, *cell.seeds})
    return asked, list(by_request.values())


def _key(agent: Algorithm, env_id: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    return agent.name, env_id, frozenset(item for item in values.items() if item[0] != "checkpoint_seconds")


def _identity(cell: Cell) -> tuple[Any, ...]:
    return _key(cell.agent, "", vars(cell.settings))


def _name(cell: Cell) -> str:
    settings = cell.settings
    plain = vars(AgentSettings(exp_name=cell.agent.name))
    common = ("system_seed", "exp_name", "threads", "cuda", "torch_deterministic")
    changes = departures(cell.agent, settings) | {k: v for k in common if (v := getattr(settings, k)) != plain[k]}
    words = (f"{name}={spelled(value).replace(' ', '_')}" for name, value in changes.items())
    return "__".join([cell.agent.name, settings.preset, *words])


def _require_no_change(folder: Path, recorded: list[Cell], asked: list[Cell]) -> None:
    """A command may add to an algorithm's settings or leave some out. To do both is to change them."""

    def unmatched(cells: list[Cell], others: list[Cell]) -> list[Cell]:
        known = {other.folder for other in others} | {_key(other.agent, "", other.given) for other in others}
        return [cell for cell in cells if cell.folder not in known and _key(cell.agent, "", cell.given) not in known]

    dropped = {cell.agent.name: cell for cell in reversed(unmatched(recorded, asked))}
    for new in unmatched(asked, recorded):
        if old := dropped.get(new.agent.name):
            raise InputError(
                f"{folder} holds a sweep of {new.agent.name} with other settings: {difference(old.given, new.given)}. "
                "Choose another output_dir, or ask for the old settings together with the new."
            )
