"""The run folder: where it is, who may write to it, and how its files are read."""

import csv
import hashlib
import io
import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike, make_folder, read_json, read_text
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import check_version

CONFIG = "config.json"
RETURNS = "returns.csv"
SUMMARY = "summary.json"
POLICY = "policy.safetensors"
TENSOR = "tensor.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
STEPS = "steps.bin"
DATA = "data.safetensors"
LOGS = "logs.json"
START = "start.safetensors"
TABLES = "table-*.npz"
CODE = "code.safetensors"
_LOCK = ".lock"
WORSE = "worse_than_no_control"
COMPLETE = ("finished", WORSE)  # the statuses of a run that has done all its work


def require_free(path: PathLike) -> None:
    """Nothing is ever written over: a new folder, or an empty one, is needed."""
    path = Path(path)
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not existing.is_dir():
        raise InputError(f"cannot make the folder {path}: {existing} is a file.")
    if existing == path and any(not _is_scratch(entry) for entry in path.iterdir()):
        hint = f", or go on with that run: koopmanrl resume {path}" if (path / CONFIG).exists() else ""
        raise InputError(f"{path} is not empty, and nothing is written over. Choose another folder{hint}.")


def _is_scratch(path: Path) -> bool:
    return path.name == _LOCK or (path.name.startswith(".") and path.suffix == ".partial")


def undo_start(folder: Path) -> None:
    """Remove what a run writes before its first checkpoint. The environment may have put files of its own there."""
    for pattern in (CONFIG, LOGS, STEPS, "steps.json", CODE, START, TABLES, _LOCK, "events.out.tfevents.*"):
        for file in folder.glob(pattern):
            file.unlink()


def default_parent(algorithm: str) -> Path:
    return Path("runs") / algorithm.upper()


def new_folder(algorithm: str, settings: AgentSettings, source: str) -> Path:
    """runs/<ALGORITHM>/<source>__<exp_name>__<seed>__<time>, with a number added if that is taken."""
    parts = (source.rpartition(":")[2], settings.exp_name, settings.seed, time.strftime("%Y%m%d-%H%M%S"))
    name = "__".join(re.sub(r"[^\w.+-]+", "-", str(part))[:50] for part in parts)
    parent = make_folder(default_parent(algorithm))
    path = parent / name
    for attempt in itertools.count(2):
        with suppress(FileExistsError):
            path.mkdir()
            break
        path = parent / f"{name}-{attempt}"
    return path


@contextmanager
def claimed(run_dir: PathLike | None, algorithm: str, settings: AgentSettings, source: str) -> Iterator[Path]:
    """The empty folder `run_dir`, or else a new one, held for this process."""
    folder = new_folder(algorithm, settings, source) if run_dir is None else make_folder(run_dir)
    with held(folder):
        require_free(folder)  # another command may have taken it meanwhile
        yield folder


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system frees the lock when its holder dies."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder} is in use by another koopmanrl process.") from None
    with lock:
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        yield


def stored_config(folder: PathLike) -> dict[str, Any]:
    """The content of a run's `config.json`."""
    folder = Path(folder)
    path = folder / CONFIG
    if not path.is_file():
        reason = f"it has no {CONFIG}" if folder.is_dir() else "there is no such folder"
        if (folder / MODEL).exists() or (folder / TENSOR).exists():
            reason = "it holds a model and no policy. `koopmanrl explain` reads it"
        raise InputError(f"{folder} is not a run folder: {reason}.")
    config = read_json(path)
    if "format_version" not in config or "algorithm" not in config:
        raise InputError(f"{path} was not written by a koopmanrl run: it names no algorithm and format version.")
    check_version(path, config["format_version"])
    return config


def digest(path: PathLike) -> str | None:
    """None for what is no readable file, of which the reader has more to say."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def stored_log_sums(folder: Path) -> dict[str, Any]:
    return read_json(folder / LOGS) if (folder / LOGS).exists() else {}


def stored_summary(folder: PathLike) -> dict[str, Any] | None:
    """The summary of a run that finished or failed."""
    path = Path(folder) / SUMMARY
    if not path.is_file():
        return None
    summary = read_json(path)
    if summary.get("status") not in (*COMPLETE, "failed"):
        raise InputError(f"{path} was not written by a koopmanrl run: it has no status.")
    check_version(path, summary.get("format_version"))
    return _Summary(summary, path)


class _Summary(dict[str, Any]):
    """Whatever is asked of it and is not there, at any depth, is reported as damage to the file."""

    def __init__(self, content: dict[str, Any], path: Path) -> None:
        super().__init__(
            {key: _Summary(value, path) if isinstance(value, dict) else value for key, value in content.items()}
        )
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise InputError(f"{self._path} lacks {key!r}. Delete it, and `koopmanrl resume` writes it again.")


def stored_returns(folder: PathLike) -> Array:
    """(episodes, 2): step and return."""
    path = Path(folder) / RETURNS
    reader = csv.reader(io.StringIO(read_text(path), newline=None))
    if next(reader, None) != ["step", "episodic_return"]:
        raise InputError(f"{path}, line 1: the header should be step,episodic_return.")
    try:
        return np.array([(float(step), float(value)) for step, value in filter(None, reader)]).reshape(-1, 2)
    except (ValueError, csv.Error):
        raise InputError(f"{path}, line {reader.line_num}: expected a step and a return.") from None
