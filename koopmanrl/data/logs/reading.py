"""Files and tables, read into one log."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike
from koopmanrl.data.logs.angles import in_one_turn
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.stretches import stretches_of
from koopmanrl.data.logs.table import check_size
from koopmanrl.data.logs.timing import with_actions_after_readings

if TYPE_CHECKING:
    from koopmanrl.data.logs.memory import MemoryLog

_RATE_TOLERANCE = 1.1


def read_logs(
    given: "PathLike | Sequence[PathLike | MemoryLog]", settings: LogSettings, skip_copies: bool = False
) -> Log:
    """Files and tables as one log. Each holds whole episodes. `skip_copies` takes equal ones once."""
    from koopmanrl.data.logs.formats import read_tables

    columns = len(column_names(settings))
    sources = [given] if isinstance(given, str | os.PathLike) else given
    files = [Path(each) if isinstance(each, str | os.PathLike) else each for each in sources]
    if not files:
        raise InputError("no log was given.")
    logs: list[Log] = []
    rows = 0
    for path, table in read_tables(files, settings):
        log = stretches_of(path, table)
        del table  # it may be as large as the log
        if skip_copies and any(np.array_equal(log.states, each.states) for each in logs):
            continue
        logs.append(log)
        rows += len(log.states)
        check_size(f"{path} and the files before it", rows, columns)
        _check_alike(files[0], logs[0], path, log)
    return with_actions_after_readings(in_one_turn(_joined(logs)), settings.action_timing)


def _joined(logs: list[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]
    timed = [(log.dt, len(log.states) - len(log.lengths)) for log in logs if log.dt]
    periods = [log.periods for log in logs if log.periods is not None]
    return Log(
        np.concatenate([log.states for log in logs]),
        np.concatenate([log.actions for log in logs]),
        np.concatenate([log.lengths for log in logs]),
        logs[0].state_names,
        logs[0].action_names,
        float(np.average([dt for dt, _ in timed], weights=[steps for _, steps in timed])) if timed else None,
        periods=np.max(periods, axis=0) if periods else None,
    )


def _check_alike(first_path: object, first: Log, path: object, log: Log) -> None:
    if (log.state_names, log.action_names) != (first.state_names, first.action_names):
        ours, theirs = (", ".join(each.state_names + each.action_names) for each in (log, first))
        raise InputError(f"{path} has the columns {ours}, and {first_path} has {theirs}. Fit them separately.")
    if log.dt and first.dt and max(log.dt / first.dt, first.dt / log.dt) > _RATE_TOLERANCE:
        raise InputError(
            f"{path} has a time step of {log.dt:.4g}, and {first_path} one of {first.dt:.4g}. "
            "A model has one time step: resample the logs, or fit them separately."
        )
