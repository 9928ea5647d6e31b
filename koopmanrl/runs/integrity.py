"""What `resume` checks before it trusts a folder."""

from pathlib import Path
from typing import Any

from koopmanrl.core import storage
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import write_json
from koopmanrl.core.settings import AgentSettings
from koopmanrl.runs import folder as folders
from koopmanrl.runs.agent import Agent
from koopmanrl.runs.config import as_config
from koopmanrl.runs.loading import load_stored


def require_same_run(agent: Agent, settings: AgentSettings, saved: dict[str, Any], folder: Path) -> None:
    for name, value in as_config(agent, settings).items():
        if name not in ("format_version", "checkpoint_seconds") and saved.get(name, value) != value:
            raise InputError(
                f"{folder / folders.CHECKPOINT} belongs to another run: its {name} is {saved[name]!r}, "
                f"but {folders.CONFIG} says {value!r}."
            )


def note_logs(settings: AgentSettings, folder: Path) -> None:
    if settings.logs:
        write_json(
            folder / folders.LOGS, {path: folders.digest(path) for path in settings.logs if Path(path).is_file()}
        )


def require_same_logs(folder: Path) -> None:
    for path, digest in folders.stored_log_sums(folder).items():
        if folders.digest(path) not in (digest, None):
            raise InputError(f"{path} has changed since {folder} was begun. Put it back, or start a new run.")


def spoilt_results(settings: AgentSettings, folder: Path, saved: storage.State | None) -> str | None:
    """What is wrong with the files of a finished run."""
    names = [
        folders.POLICY,
        *[folders.MODEL] * bool(settings.logs and (saved or "state_dictionary" not in settings.from_python)),
    ]
    names += [folders.TENSOR] * bool(saved and saved["training"]["learner"].get("tensor", settings.logs))
    try:
        for name in names:
            load_stored(folder / name)
        returns = folders.stored_returns(folder)
    except InputError as error:
        return str(error)
    if saved and len(returns) != len(saved["training"]["episodes"]):
        return f"{folder / folders.RETURNS} is out of date."
    return None
