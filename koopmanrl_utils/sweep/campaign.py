"""Campaigns: groups of algorithms, environments, seeds and settings, from a file or from flags."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.files import read_json
from koopmanrl.core.settings import MAX_SEED, AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION, check_version
from koopmanrl.environments.making import full_id
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.config import PRESET_FOLDER, read_config
from koopmanrl.runs.folder import stored_config

Group = dict[str, Any]

_TABLES = ("settings", "grid", "vary")
_KEYS = ("description", "algorithms", "environments", "seeds", "preset", "config_file", *_TABLES)
_OWN_KEY = {"seed": "seeds", "env_id": "environments"}
_MOST_RUNS = 100_000


@dataclass(frozen=True)
class Request:
    """One algorithm on one environment, with the settings that were asked for and nothing of the preset."""

    agent: Algorithm
    env_id: str
    given: dict[str, Any]
    seeds: list[int]


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted((PRESET_FOLDER / "campaigns").glob("*.json"))}


def read_campaign(source: str, flags: Group) -> list[Request]:
    """From a file or a shipped campaign. Flags pick among its algorithms and environments, and beat the rest."""
    path = Path(source)
    if not path.is_file() and path.name == source:
        if path.stem not in shipped():
            raise InputError(f"there is no file {source}, and it is an {unknown('campaign', source, shipped())}")
        path = shipped()[path.stem]
    content, flags = _by_name(read_json(path), str(path)), _checked_group(flags, Path())
    check_version(path, content.pop("format_version", FORMAT_VERSION))
    groups = content.pop("groups", [{}])
    if not (isinstance(groups, list) and groups and all(isinstance(group, dict) for group in groups)):
        raise InputError(f'{path}: groups must be a list of objects, such as [{{"algorithms": ["skvi"]}}].')
    algorithms, environments = flags.pop("algorithms", None), flags.pop("environments", None)
    requests: list[Request] = []
    place = str(path)
    try:
        shared = _checked_group(content, path.parent)
        layered = []
        for number, group in enumerate(groups, 1):
            place = f"{path}, group {number}" if group else str(path)
            layered.append((place, _over(_over(shared, _checked_group(group, path.parent)), flags)))
        # A setting that is meant for every group may suit only some of them.
        everyone = [agent for _, group in layered for agent in group.get("algorithms", [])]
        spared = {name for name in _names(shared) | _names(flags) if _has(everyone, name)}
        for place, group in layered:  # noqa: B007  (the handler names the place)
            requests += _expand(group, spared)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if algorithms:
        requests = _picked(
            requests, "algorithm", [agent.name for agent in algorithms], [r.agent.name for r in requests]
        )
    if environments:
        requests = _picked(requests, "environment", environments, [request.env_id for request in requests])
    return requests


def requests_of(flags: Group) -> list[Request]:
    return list(_expand(_checked_group(flags, Path()), set()))


def read_seeds(given: Any, name: str = "seeds") -> list[int]:
    """Whole numbers and ranges such as 1-5, each seed once."""
    seeds: list[int] = []
    for word in _words(re.sub(r"\s*[-–]\s*", "-", given) if isinstance(given, str) else given, name):
        found = re.fullmatch(r"([0-9]{1,10})(?:\.0|[-–]([0-9]{1,10}))?", word)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
        if not first <= last <= MAX_SEED:
            raise InputError(f"{name} are whole numbers from 0 to {MAX_SEED:,} or ranges such as 1-5, not {word!r}.")
        _require_few(len(seeds) + last - first + 1)
        seeds += range(first, last + 1)
    return list(dict.fromkeys(seeds))


def setting_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _picked(requests: list[Request], what: str, wanted: list[str], names: list[str]) -> list[Request]:
    for name in wanted:
        if name not in names:
            raise InputError(
                f"the campaign has no runs with the {what} {name}, only {', '.join(dict.fromkeys(names))}."
            )
    return [request for request, name in zip(requests, names, strict=True) if name in wanted]


def _require_few(runs: int) -> None:
    if runs > _MOST_RUNS:
        raise InputError(f"that makes {runs:,} runs, and a group holds at most {_MOST_RUNS:,}.")


def _words(given: Any, name: str) -> list[str]:
    items = given if isinstance(given, list) else [given]
    if any(isinstance(item, bool) or not isinstance(item, str | int | float) for item in items):
        raise InputError(f"{name} must be a list of plain values, not {given!r}.")
    if not (words := [word for item in items for word in re.split(r"[,;\s]+", str(item)) if word]):
        raise InputError(f"{name} is empty.")
    return words


def _by_name(content: Any, what: str) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise InputError(f"{what} must be an object of names and values, not {content!r}.")
    named: dict[str, Any] = {}
    for key, value in content.items():
        if named.setdefault(setting_name(key), value) is not value:
            raise InputError(f"{what} gives {setting_name(key)} twice.")
    return named


def _checked_group(content: Group, folder: Path) -> Group:
    """The group in one spelling, with its preset among its settings. Its config_file is relative to `folder`."""
    group = _by_name(content, "the group")
    for key in group:
        if key not in _KEYS:
            raise InputError(f'{unknown("key", key, _KEYS)} An algorithm\'s settings belong under "settings".')
    group |= {table: _by_name(group.get(table, {}), table) for table in _TABLES}
    if "preset" in group and group["settings"].setdefault("preset", group["preset"]) != group["preset"]:
        raise InputError("preset is given twice.")
    for name in _names(group):
        if name in _OWN_KEY:
            raise InputError(f"{name} is not a setting here: list its values as {_OWN_KEY[name]}.")
        if name in group["grid"] and (name in group["settings"] or name in group["vary"]):
            raise InputError(f"{name} is in the grid, so it cannot be fixed or varied as well.")
    for name, values in (group["grid"] | group["vary"]).items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{name} needs a list of values to go through, not {values!r}.")
    if "algorithms" in group:
        group["algorithms"] = [find_algorithm(name) for name in _words(group["algorithms"], "algorithms")]
    if "environments" in group:
        group["environments"] = [full_id(name) for name in _words(group["environments"], "environments")]
    if "seeds" in group:
        group["seeds"] = read_seeds(group["seeds"])
    if "config_file" in group:
        if not isinstance(group["config_file"], str):
            raise InputError(f"config_file must be a path, not {group['config_file']!r}.")
        group["config_file"] = folder / group["config_file"]
    return group


def _names(group: Group) -> set[str]:
    return {name for table in _TABLES for name in group[table]}


def _has(agents: list[Algorithm], name: str) -> bool:
    return any(name in fields_of(agent.settings) for agent in agents)


def _over(lower: Group, upper: Group) -> Group:
    """`upper` beats `lower`, setting by setting. What is varied keeps a fixed value to be varied from."""
    beaten = {"settings": upper["grid"], "grid": _names(upper), "vary": _names(upper)}
    kept = {table: {k: v for k, v in lower[table].items() if k not in beaten[table]} for table in _TABLES}
    return lower | upper | {table: kept[table] | upper[table] for table in _TABLES}


def _expand(group: Group, spared: set[str]) -> Iterator[Request]:
    """Each point of the grid, alone and with each varied value. A setting goes to the algorithms that have it."""
    if not (agents := group.get("algorithms")):
        raise InputError("name the algorithms to run.")
    for name in sorted(_names(group) - spared):
        if not _has(agents, name):
            known = [name for agent in agents for name in fields_of(agent.settings)]
            raise InputError(f"for {', '.join(agent.name for agent in agents)}: {unknown('setting', name, known)}")
    for agent in agents:
        fields = fields_of(agent.settings)
        fixed, grid, vary = ({k: v for k, v in group[table].items() if k in fields} for table in _TABLES)
        base = read_config(agent, group["config_file"]) if "config_file" in group else {}
        usual = stored_config(fixed["start_from"])["env_id"] if fixed.get("start_from") else AgentSettings.env_id
        env_id, seed = base.pop("env_id", usual), base.pop("seed", AgentSettings.seed)
        if base.get("system_seed") == seed:
            del base["system_seed"]  # in a run's own record it merely followed the seed
        environments, seeds = group.get("environments", [full_id(env_id)]), group.get("seeds") or read_seeds(seed)
        changes = [{}, *({name: value} for name, values in vary.items() for value in values)]
        _require_few(math.prod(map(len, (environments, seeds, changes, *grid.values()))))
        for env_id, point, change in itertools.product(environments, itertools.product(*grid.values()), changes):
            given = base | checked(agent.settings, fixed | dict(zip(grid, point, strict=True)) | change)
            yield Request(agent, env_id, given, seeds)
