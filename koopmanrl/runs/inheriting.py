"""`start_from`: the settings that a new run takes over from an earlier run's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from koopmanrl.agents.settings import LIMITS, LOG_FIELDS
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.settings import EnvironmentSettings
from koopmanrl.environments.making import full_id, same_id
from koopmanrl.runs import folder as folders
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.migration import migrated

_OF_THE_TASK = (
    *fields_of(EnvironmentSettings),
    "screen_readings",
    "eval_episodes",
    "curve_episodes",
    "seed",
    "threads",
)
_OF_LOGS = (*LOG_FIELDS, "steady_action")
_ITS_OWN = ("format_version", "algorithm", "preset", "exp_name", "start_from", "from_python")


def with_inherited(agent: Algorithm, given: Mapping[str, Any]) -> dict[str, Any]:
    """What is given, over the settings of the run that it names. Another algorithm or preset gives only its task."""
    if "num_rounds" not in fields_of(agent.settings) or given.get("preset", "default") != "default":
        raise InputError("start_from is for sakc, skvi and mpc under the default preset.")
    values = dict(given)
    folder = Path(given["start_from"]).absolute()
    config = migrated(folders.stored_config(folder))
    earlier = {name: value for name, value in config.items() if name not in _ITS_OWN}
    if (config["algorithm"], config.get("preset")) != (agent.name, "default"):
        earlier = _of_the_task(agent, earlier, folder)
    earlier = checked(agent.settings, earlier)

    had_logs = earlier.get("data", ())
    objects_then = config.get("from_python", ())
    objects_now = values.get("from_python", ())
    if values.get("data") and not had_logs:
        raise InputError(f"{folder} learnt from an environment, so a run on logs has nothing to take from it.")
    if "env" in objects_then and "env_id" not in values:
        raise InputError(f"the environment of {folder} was made in Python. Pass it again, or name one with env_id.")
    if lost := [name for name in objects_then if name not in ("env", *objects_now)]:
        warn(f"{folder} was given its {' and '.join(lost)} in Python, which no file holds. This run goes without.")
    if "env" in objects_now or ("env_id" in values and not same_id(full_id(values["env_id"]), config["env_id"])):
        left_behind = ("env_kwargs", "max_episode_steps", *_OF_LOGS)
        earlier = {name: value for name, value in earlier.items() if name not in left_behind}
    elif had_logs:
        values["data"] = _all_logs(folder, had_logs, values.get("data", ()))
        values["sheet"] = tuple(dict.fromkeys([*earlier.get("sheet", ()), *values.get("sheet", ())]))
    return earlier | values | {"start_from": str(folder)}


def _of_the_task(agent: Algorithm, earlier: dict[str, Any], folder: Path) -> dict[str, Any]:
    fields = fields_of(agent.settings)
    if lost := [name for name in (*LIMITS, "disturbance") if earlier.get(name) and name not in fields]:
        warn(f"{agent.name} has no {' or '.join(lost)}, which {folder} had. This run goes without.")
    names = [*_OF_THE_TASK]
    if earlier.get("num_starts") == 0:  # only to forbid them is a property of the task
        names.append("num_starts")
    if earlier.get("data"):
        same_weights = ("moves" in earlier) == ("moves" in fields)  # mpc's mean something else than the agents'
        names += [name for name in _OF_LOGS if same_weights or not name.endswith("_weights")]
    return {name: earlier[name] for name in names if name in earlier and name in fields}


def _all_logs(folder: Path, earlier: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    """Each once. An earlier log that has been moved is known by its content."""
    sums = folders.stored_log_sums(folder)
    by_content = {folders.digest(path): path for path in given}
    logs = []
    for path in earlier:
        moved = by_content.get(sums.get(path, ""))
        own = folder / Path(path).name  # a table, in a folder that has been moved
        if not moved and folders.digest(own) == sums.get(path, ""):
            moved = str(own)
        if not moved and not Path(path).is_file():
            raise InputError(f"{folder} learnt from {path}, which is gone. Put it back, or add its new place to data.")
        if not moved and path in sums and folders.digest(path) != sums[path]:
            warn(f"{path} has changed since {folder} learnt from it. Only the rows that it has now are used.")
        logs.append(moved or path)
    places = {Path(path).resolve() for path in logs}
    return (*logs, *(path for path in given if Path(path).resolve() not in places))
