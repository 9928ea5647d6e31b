"""`koopmanrl.train`: from a call's objects to settings, and from its run to a result."""

import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.agents.settings import LogTaskSettings, TensorSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import DivergedError, InputError, warn
from koopmanrl.core.fields import checked
from koopmanrl.core.files import PathLike, read_bytes, read_json
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.journal import holds_steps
from koopmanrl.data.logs.minari import with_datasets_read
from koopmanrl.environments.inspecting import settings_that_make
from koopmanrl.environments.making import full_id
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.base import as_dictionary
from koopmanrl.policies.base import Policy
from koopmanrl.runs import folder as folders
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.config import resolve
from koopmanrl.runs.display import RunProgress
from koopmanrl.runs.earlier_run import warm_start_of
from koopmanrl.runs.integrity import require_same_code
from koopmanrl.runs.loading import load_stored
from koopmanrl.runs.recording import Given, Outcome, resume_run, start_run, stored_settings, write_inputs
from koopmanrl.runs.training import Training, prepared, unstorable
from koopmanrl.training.user_code import UserCode


@dataclass(frozen=True, eq=False)
class Result:
    """What `koopmanrl.train` returns.

    Attributes:
        policy: The trained policy.
        returns: The rows of `returns.csv`: the step and the return of each logged episode.
        tensor: The model of the dynamics, or None for a baseline.
        summary: The content of `summary.json`.
    """

    policy: Policy
    returns: Array  # (episodes, 2): the rows of returns.csv
    tensor: KoopmanTensor | None
    summary: dict[str, Any]  # the content of summary.json


@dataclass(frozen=True, eq=False)
class Report:
    """What a callback is told after each piece of work."""

    done: int
    total: int
    unit: str  # of those two: rounds, steps or designs
    env_steps: int
    returns: Array  # so far
    losses: dict[str, float]
    policy: Policy


@dataclass(frozen=True)
class Options:
    run_dir: PathLike | None = None
    resume: bool = False
    callback: Callable[[Report], Any] | None = None
    progress: bool = False


def train(
    agent: Algorithm, env: gymnasium.Env | str | None, values: Mapping[str, Any], code: UserCode, options: Options
) -> Result:
    _check_options(options)
    code = replace(code, state_dictionary=as_dictionary(code.state_dictionary))
    values = with_datasets_read(dict(values))
    _check_code(agent, code, values)
    run_dir = Path(options.run_dir) if options.run_dir else None
    if isinstance(env, str):
        values["env_id"] = env
        env = None
    elif env is not None:
        _check_environment(env, values)
    values |= _describe_objects(env, code, with_module=run_dir is not None)
    if values.get("data") is not None:
        values["data"], tables = _name_logs(values["data"], run_dir)
        code = replace(code, tables=tables)
    resumed = run_dir if run_dir and options.resume and (run_dir / folders.CONFIG).exists() else None
    settings = _of_the_same_call(agent, values, code, resumed) if resumed else resolve(agent, values, code.tables)

    with RunProgress(agent.name.upper()) if options.progress else nullcontext() as bars:

        def watch(training: Training, *_: object) -> bool:
            if bars:
                bars.learning(training)
            return options.callback is None or _goes_on(options.callback, training)

        given = Given(env, code, bars.evaluating if bars else None)
        if run_dir is None:
            return _train_unrecorded(agent, settings, watch, given)
        _require_storable(agent, settings, code)
        if resumed:
            return _result_of(resume_run(agent, resumed, watch, given))
        return _result_of(start_run(agent, settings, run_dir, watch, given))


def _goes_on(callback: Callable[[Report], Any], training: Training) -> bool:
    learner = training.learner
    assert training.policy
    progress = (learner.done, learner.total, learner.unit, learner.env_steps)
    answer = callback(Report(*progress, training.returns, dict(training.losses), training.policy))
    return answer is None or bool(np.asarray(answer).all() if hasattr(answer, "__float__") else answer)


def _train_unrecorded(
    agent: Algorithm, settings: AgentSettings, watch: Callable[[Training], bool], given: Given
) -> Result:
    """The journal goes into a temporary folder. If the run is broken off, that becomes a run folder to go on with."""
    code = replace(given.code, warm_start=warm_start_of(agent, settings) if settings.start_from else None)
    folder = Path(tempfile.mkdtemp(prefix="koopmanrl-"))
    training = None
    try:
        with prepared(agent, settings, given.env, code, folder / folders.STEPS) as training:
            for _ in training.run():
                if not watch(training):
                    break
            result = _result(training, training.summary(given.evaluating))
    except BaseException as error:
        if training:
            vars(error)["policy"] = training.policy
        if not holds_steps(folder / folders.STEPS):
            shutil.rmtree(folder)
            raise
        vars(error)["run_dir"] = folder
        note = f"Every step so far is in {folder}, and the last good policy, if any, is this error's `policy`."
        if not _has_estimator(settings):
            described = _describe_objects(given.env, code, with_module=True)
            named = {name: described[name] for name in ("env_id", "from_python") if name in described}
            write_inputs(agent, replace(settings, **named), code, folder)
            note += f" To go on, add to the same call: run_dir={str(folder)!r}, resume=True"
        error.add_note(note)
        raise
    shutil.rmtree(folder)
    return result


def _check_options(options: Options) -> None:
    if options.callback is not None and not callable(options.callback):
        raise InputError(f"callback must be a function callback(report), not {options.callback!r}.")
    if options.run_dir is not None and not (isinstance(options.run_dir, str | Path) and str(options.run_dir)):
        raise InputError(f"run_dir must be the path of a folder, not {options.run_dir!r}.")
    if options.resume and options.run_dir is None:
        raise InputError("resume goes on with a run's folder: name it as run_dir.")


def _check_code(agent: Algorithm, code: UserCode, given: Mapping[str, Any]) -> None:
    if code.cost is not None and not callable(code.cost):
        raise InputError(f"cost must be a function cost(x, u), not {code.cost!r}.")
    if code.model is not None:
        _check_model(agent, code, given)
    if (dictionary := code.state_dictionary) is None:
        return
    if not isinstance(dictionary, Dictionary):
        raise InputError(f"state_dictionary must be a dictionary such as Monomials(2), not {dictionary!r}.")
    if not issubclass(agent.settings, TensorSettings):
        raise InputError(f"{agent.name} has no tensor, so it takes no state_dictionary.")
    if given.get("state_order") is not None:
        raise InputError("give state_dictionary or state_order, not both.")
    if reason := unstorable(code):
        warn(f"{reason} Training goes on, but the tensor cannot be saved, nor can a policy of the paper preset.")


def _check_model(agent: Algorithm, code: UserCode, given: Mapping[str, Any]) -> None:
    to_a_target = "data" in given and not given.get("reward")
    if agent.name not in ("sakc", "skvi", "custom") or given.get("preset") == "paper" or to_a_target:
        raise InputError(
            "a model of your own is for the default sakc and skvi, or your own agent, on an environment or on a log "
            "with a reward."
        )
    for name in ("state_dictionary", "state_order", "action_order", "regressor", "regressor_setting"):
        if (vars(code) | dict(given)).get(name) is not None:
            raise InputError(f"give model or {name}, not both.")


def _check_environment(env: object, given: Mapping[str, Any]) -> None:
    for name in ("env_id", "system_seed", "env_kwargs"):
        if name in given:
            raise InputError(f"{name} says how to make an environment, but env is already made.")
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"env must be one gymnasium.Env or an id, not a {type(env).__name__}.")
    if given.get("max_episode_steps") is not None:
        raise InputError("env is already made: give max_episode_steps to gymnasium.make, or wrap it in TimeLimit.")


def _describe_objects(env: gymnasium.Env | None, code: UserCode, with_module: bool) -> dict[str, Any]:
    """The settings that make the environment again, and under `from_python` the objects that no settings can make."""
    objects = tuple(name for name in ("cost", "state_dictionary", "model", "agent") if getattr(code, name) is not None)
    values, whole = ({}, True) if env is None else settings_that_make(env, with_module)
    if not whole:
        objects += ("env",)
    if objects:
        values["from_python"] = objects
    return values


def _name_logs(data: Any, run_dir: Path | None) -> tuple[list[Any], dict[str, Any]]:
    """A name for each log, and by name those that are tables in memory."""
    from koopmanrl.data.logs.memory import as_logs

    logs = as_logs(data)
    tables = {}
    for index, log in enumerate(logs):
        if not isinstance(log, str):
            file = folders.TABLES.replace("*", str(index + 1))
            logs[index] = name = str(run_dir.absolute() / file) if run_dir else log.label
            tables[name] = log
    return logs, tables


def _has_estimator(settings: AgentSettings) -> bool:
    return not isinstance(getattr(settings, "regressor", ""), str)


def _require_storable(agent: Algorithm, settings: AgentSettings, code: UserCode) -> None:
    if _has_estimator(settings):
        raise InputError("a run_dir cannot hold an estimator. Name a regressor, or save result.policy yourself.")
    if unstorable(code) and (settings.preset == "paper" or agent.name == "mpc"):
        raise InputError("this policy would hold your dictionary, which no file can. Leave out run_dir.")


def _of_the_same_call(agent: Algorithm, values: Mapping[str, Any], code: UserCode, folder: Path) -> AgentSettings:
    """The settings in a run's folder, if nothing in this call contradicts them."""
    if (algorithm := folders.stored_config(folder)["algorithm"]) != agent.name:
        raise InputError(f"{folder} holds a run of {algorithm}, not of {agent.name}.")
    settings = stored_settings(agent, folder)
    given = checked(agent.settings, {name: value for name, value in values.items() if name != "config_file"})
    for name, now in ({"from_python": ()} | given).items():
        if not _agrees(name, now, stored := getattr(settings, name)):
            raise InputError(f"{folder} holds another run: its {name} is {stored!r}, and this call's is {now!r}.")
    for path, table in code.tables.items():
        assert isinstance(settings, LogTaskSettings)
        if not table.matches(read_bytes(path), settings.columns):
            raise InputError(f"{folder} holds another run: {table} is not the one that it began with.")
    require_same_code(code, folder)
    return settings


def _agrees(name: str, given: Any, stored: Any) -> bool:
    """Whether a setting as it was given may have been resolved to the stored one."""
    if name == "env_id":
        return bool(full_id(given) == stored)
    if name == "start_from" and given:
        return str(Path(given).absolute()) == stored
    if name == "data":
        return {str(Path(path).absolute()) for path in given} <= set(stored)
    if name == "sheet":
        return set(given) <= set(stored)
    return given == stored or (name, given) in (("seed", -1), ("system_seed", None), ("exp_name", None))


def _result(training: Training, summary: dict[str, Any]) -> Result:
    if training.failure:
        error = DivergedError(f"{training.failure}. The last good policy, if any, is this error's `policy`.")
        error.policy = training.policy
        raise error
    assert training.policy
    return Result(training.policy, training.returns, training.learner.fitted_tensor(), summary)


def _result_of(outcome: Outcome) -> Result:
    folder = outcome.folder
    if outcome.summary is None:  # all is saved, so the signal may now do what the caller wants of it
        signal.raise_signal(outcome.signal or signal.SIGINT)
        raise KeyboardInterrupt
    if outcome.training:
        return _result(outcome.training, outcome.summary)
    tensor = load_stored(folder / folders.TENSOR) if (folder / folders.TENSOR).exists() else None
    return Result(load_stored(folder), folders.stored_returns(folder), tensor, read_json(folder / folders.SUMMARY))
