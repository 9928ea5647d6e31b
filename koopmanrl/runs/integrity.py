"""What `resume` checks before it trusts a folder."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core import storage
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import write_json
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.comparison import Change, changed_environment
from koopmanrl.data.journal import ACTION, first_paths, read_journal, transitions_in
from koopmanrl.data.offer import Priced, call_cost
from koopmanrl.data.simulator import Simulator
from koopmanrl.runs import folder as folders
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.config import as_config
from koopmanrl.runs.loading import load_stored
from koopmanrl.runs.migration import migrated
from koopmanrl.training.user_code import UserCode
from koopmanrl.training.warm_start import REPLAYED_PATHS, REPLAYED_STEPS, replayed

_PRICED_ROWS = 2000  # by which a cost is known again


def require_same_run(agent: Algorithm, settings: AgentSettings, saved: dict[str, Any], folder: Path) -> None:
    saved = migrated(saved)
    for name, value in as_config(agent, settings).items():
        if name not in ("format_version", "checkpoint_seconds") and saved.get(name, value) != value:
            raise InputError(
                f"{folder / folders.CHECKPOINT} belongs to another run: its {name} is {saved[name]!r}, "
                f"but {folders.CONFIG} says {value!r}."
            )


def note_logs(settings: AgentSettings, folder: Path) -> None:
    if settings.logs:
        sums = {path: folders.digest(path) for path in settings.logs if Path(path).is_file()}
        write_json(folder / folders.LOGS, sums)


def require_same_logs(folder: Path) -> None:
    for path, digest in folders.stored_log_sums(folder).items():
        if folders.digest(path) not in (digest, None):
            raise InputError(f"{path} has changed since {folder} was begun. Put it back, or start a new run.")


def noted(code: UserCode, settings: AgentSettings, folder: Path) -> UserCode:
    """No file holds a user's code, so the folder keeps the names of its classes, and what the cost says of the logs."""
    path = folder / folders.CODE
    cost = code.cost
    if not (code.state_dictionary or code.model or code.agent or (cost and settings.logs)):
        return code
    known = _known_of(code, folder)
    storage.save(path, "code", known)
    if cost is None or not settings.logs:
        return code

    def noting(x: Array, u: Array) -> Array:
        values = call_cost(cost, x, u)
        if "prices" not in known:
            known["prices"] = [part[:: 1 + len(x) // _PRICED_ROWS] for part in (x, u, values)]
            storage.save(path, "code", known)
        return values

    return replace(code, cost=noting)


def _known_of(code: UserCode, folder: Path) -> storage.State:
    path = folder / folders.CODE
    return storage.load(path, {"code": dict}) if path.exists() else dict(_names(code))


def _names(code: UserCode) -> dict[str, str]:
    dictionary = re.sub(r" at 0x\w+", "", repr(code.state_dictionary))
    return {"state_dictionary": dictionary, "model": type(code.model).__name__, "agent": type(code.agent).__name__}


def require_same_code(code: UserCode, folder: Path) -> None:
    known = _known_of(code, folder)
    for part, name in _names(code).items():
        if known.get(part, name) != name:
            raise InputError(f"{folder} holds another run: its {part} is {known[part]}, and this call's is {name}.")
    if code.cost is None:
        return
    if (folder / folders.POLICY).exists() and (rows := read_journal(folder / folders.STEPS)) is not None:
        steps = transitions_in(rows, len(load_stored(folder).low))
        if steps := steps[np.isfinite(steps.x).all(axis=1)]:
            steps = steps.thinned(_PRICED_ROWS)
            known["prices"] = steps.x, steps.u, steps.cost
    if "prices" in known:
        x, u, values = known["prices"]
        if not np.allclose(call_cost(code.cost, x, u), values, atol=1e-8 * np.abs(values).max(), equal_nan=True):
            raise InputError(f"{folder} holds a run for another cost. To go on with this one, use start_from.")


def require_same_environment(env: gymnasium.Env, code: UserCode, folder: Path) -> None:
    """For a run that takes no more steps of its own, which would show a change. So a few are taken again."""
    simulator = Simulator(Priced(env, code.cost) if code.cost else env)
    steps = folder / folders.STEPS
    if (rows := read_journal(steps)) is None:
        return
    if rows.shape[1] != ACTION + simulator.action_size + simulator.state_size:
        raise changed_environment(Change(dynamics=True, rewards=False))
    paths = first_paths(steps, simulator.action_size, REPLAYED_PATHS, REPLAYED_STEPS)
    if any(change := replayed(paths, transitions_in(rows, simulator.action_size), simulator)[0]):
        raise changed_environment(change)


def spoilt_results(settings: AgentSettings, folder: Path, saved: storage.State | None) -> str | None:
    """What is wrong with the files of a finished run."""
    names = [folders.POLICY]
    if settings.logs and not settings.offline and (saved or "state_dictionary" not in settings.from_python):
        names.append(folders.MODEL)
    if saved and isinstance(settings, TensorSettings):
        names.append(folders.TENSOR)
    try:
        for name in names:
            load_stored(folder / name)
        returns = folders.stored_returns(folder)
    except InputError as error:
        return str(error)
    if saved and len(returns) != len(saved["training"]["episodes"]):
        return f"{folder / folders.RETURNS} is out of date."
    return None
