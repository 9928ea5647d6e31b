"""From flags, a configuration file and a preset to an agent's settings, and back to `config.json`."""

import dataclasses
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from koopmanrl.agents.settings import LIMITS, LOG_FIELDS
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.files import PathLike, read_json
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION, check_version
from koopmanrl.environments import BENCHMARKS
from koopmanrl.environments.making import full_id
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.idle import OFFLINE, ONLINE, ROUNDS, idle_settings, switched_off_by
from koopmanrl.runs.inheriting import with_inherited
from koopmanrl.runs.migration import migrated

_PACKAGE = Path(__file__).parent.parent
PRESET_FOLDER = _PACKAGE / "_configs" if (_PACKAGE / "_configs").is_dir() else _PACKAGE.parent / "configs"

# Keys of the authors' files that have no effect on training, and those that have another name here.
_AUTHORS_IDLE = ("learning_rate", "target_score", "num_envs", "metric", "metric_last_n_average_window")
_RENAMED = {"number_of_train_epochs": "num_training_epochs"}
_ORIGINS = ("start_from", "from_python")
_COMMON = fields_of(AgentSettings).keys() - {"total_timesteps", *_ORIGINS}


def preset_values(agent: Algorithm, preset: str, env_id: str) -> dict[str, Any]:
    """`<preset>/<agent>.json`, then `<agent>_<system>.json`. Where there is no file, the fields' defaults hold."""
    names = [agent.name, *([f"{agent.name}_{BENCHMARKS[env_id].slug}"] if env_id in BENCHMARKS else [])]
    values: dict[str, Any] = {}
    for path in (PRESET_FOLDER / preset / f"{name}.json" for name in names):
        if path.is_file():
            values |= read_config(agent, path)
    return values


def read_config(agent: Algorithm, path: PathLike) -> dict[str, Any]:
    """The checked settings of a file: ours, a hand-written one, or one of the authors'."""
    values: dict[str, Any] = {}
    for key, value in read_json(path).items():
        name = key.strip().lower().replace("-", "_")
        name = _RENAMED.get(name, name)
        if name in values and values[name] != value:
            raise InputError(f"{path}: {name} is given twice, as {values[name]!r} and as {value!r}.")
        values[name] = value
    if (algorithm := values.pop("algorithm", agent.name)) != agent.name:
        raise InputError(f"{path} holds settings for {algorithm}, not for {agent.name}.")
    if "metric" in values:
        values = {"preset": "paper"} | {name: value for name, value in values.items() if name not in _AUTHORS_IDLE}
    if "format_version" in values:
        # A run's own record is complete. What it lacks did not exist yet, and the field's default behaves as then.
        check_version(path, values["format_version"])
        values = migrated(dataclasses.asdict(agent.settings()) | values)
        del values["format_version"]
    try:
        return checked(agent.settings, values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def resolve(agent: Algorithm, given: Mapping[str, Any], tables: Collection[str] = ()) -> AgentSettings:
    """What is given beats its `config_file`, then the run that it starts from, then the preset.

    A drawn seed is drawn here. `tables` are those of the logs that are no files.
    """
    given = dict(given)
    config_file = given.pop("config_file", None)
    stored = read_config(agent, config_file) if config_file is not None else {}
    values = stored | checked(agent.settings, given)
    if stored.keys() == fields_of(agent.settings).keys() and stored["preset"] != values["preset"]:
        raise InputError(
            f"{config_file} fixes every setting of a run under preset {stored['preset']}, so the result would be "
            f"called {values['preset']} and not be it. Leave out the file, or the preset."
        )
    if values.get("data"):  # so that config.json repeats the run from any folder
        values["data"] = tuple(path if path in tables else str(Path(path).absolute()) for path in values["data"])
    if values.get("start_from") is not None:
        values = with_inherited(agent, values)
    values["env_id"] = full_id(values.get("env_id", AgentSettings.env_id))
    values = preset_values(agent, values.get("preset", AgentSettings.preset), values["env_id"]) | values
    settings = agent.settings(**values)
    seed = settings.seed
    if seed == -1:
        seed = 42 if settings.torch_deterministic else secrets.randbelow(2**31)
    system_seed = seed if settings.system_seed is None else settings.system_seed
    settings = dataclasses.replace(
        settings, seed=seed, system_seed=system_seed, exp_name=settings.exp_name or agent.name
    )
    _refuse_idle_settings(agent, settings, given)
    _warn_of_idle_settings(agent, settings)
    return settings


def departures(agent: Algorithm, settings: AgentSettings) -> dict[str, Any]:
    """The settings that differ from the preset's, and change what is learnt."""
    preset = agent.settings(**preset_values(agent, settings.preset, settings.env_id))
    return {
        name: value for name, value in vars(settings).items() if name not in _COMMON and value != vars(preset)[name]
    }


def algorithm_changes(agent: Algorithm, settings: AgentSettings) -> dict[str, Any]:
    """The departures, without those that describe logs, their task, and where a run came from."""
    others = {*LOG_FIELDS, *LIMITS, *_ORIGINS} - (set() if settings.logs else {"history"})
    return {name: value for name, value in departures(agent, settings).items() if name not in others}


def _refuse_idle_settings(agent: Algorithm, settings: AgentSettings, given: Collection[str]) -> None:
    """Where it is known beforehand which method will run. Otherwise the run warns, once that is known."""
    trials = False if settings.logs else getattr(settings, "trials", None)
    if trials is None:
        return
    method = OFFLINE if settings.offline else ONLINE if trials else ROUNDS
    changed = [name for name in algorithm_changes(agent, settings) if name in given]
    if idle := idle_settings(changed, settings, method):
        raise InputError(f"{', '.join(idle)} can have no effect on {method}. Leave that out.")


def _warn_of_idle_settings(agent: Algorithm, settings: AgentSettings) -> None:
    """Of those that belong to the other preset's algorithm."""
    for name in departures(agent, settings):
        if switch := switched_off_by(settings, name):
            actual = getattr(settings, switch)
            preset = "default" if actual == getattr(agent.settings, switch) else "paper"
            warn(f"{name} has no effect while {switch} is {actual}. It is a setting of --preset {preset}.")


def as_config(agent: Algorithm, settings: AgentSettings) -> dict[str, Any]:
    """The content of `config.json`."""
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(settings).items()}
    return {"format_version": FORMAT_VERSION, "algorithm": agent.name, **values}
