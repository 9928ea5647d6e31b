"""Files and tables, read into one log."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike
from koopmanrl.data.logs.angles import in_one_turn
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.segmenting import segments_of
from koopmanrl.data.logs.settings import LogSettings, column_names, require_columns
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

    require_columns(settings)
    given = [given] if isinstance(given, str | os.PathLike) else given
    sources = [Path(each) if isinstance(each, str | os.PathLike) else each for each in given]
    if not sources:
        raise InputError("no log was given.")
    logs: list[Log] = []
    rows = 0
    for table in read_tables(sources, settings):
        log = segments_of(table)
        source = table.source
        del table  # it may be as large as the log
        if skip_copies and any(np.array_equal(log.states, each.states) for each in logs):
            continue
        logs.append(log)
        rows += len(log.states)
        check_size(f"{source} and the files before it", rows, len(column_names(settings)))
        _check_alike(sources[0], logs[0], source, log)
    timing = settings.action_timing or ("after" if settings.outcomes else None)  # as Gymnasium's steps are
    log = with_actions_after_readings(in_one_turn(_joined(logs)), timing)
    last = np.cumsum(log.lengths) - 1
    log.actions[last] = log.actions[last - 1]
    return log


def _joined(logs: list[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]
    dts = [log.dt for log in logs if log.dt]
    steps = [np.sum(log.lengths - 1) for log in logs if log.dt]
    periods = [log.periods for log in logs if log.periods is not None]
    return replace(
        logs[0],
        states=np.concatenate([log.states for log in logs]),
        actions=np.concatenate([log.actions for log in logs]),
        lengths=np.concatenate([log.lengths for log in logs]),
        dt=float(np.average(dts, weights=steps)) if dts else None,
        periods=np.max(periods, axis=0) if periods else None,
    )


def _check_alike(first_path: object, first: Log, path: object, log: Log) -> None:
    ours, theirs = (", ".join(each.state_names + each.action_names) for each in (log, first))
    if ours != theirs:
        raise InputError(f"{path} has the columns {ours}, and {first_path} has {theirs}. Fit them separately.")
    if log.dt and first.dt and max(log.dt / first.dt, first.dt / log.dt) > _RATE_TOLERANCE:
        raise InputError(
            f"{path} has a time step of {log.dt:.4g}, and {first_path} one of {first.dt:.4g}. "
            "A model has one time step: resample the logs, or fit them separately."
        )
