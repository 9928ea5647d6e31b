"""Measured logs, read into stretches: runs of evenly spaced rows that cross no episode's end and no gap."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import PathLike
from koopmanrl.data.logs.bad_rows import doubled_rows, wild_cells
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.table import Table, check_size
from koopmanrl.data.logs.time_stamps import regular_steps

if TYPE_CHECKING:
    from koopmanrl.data.logs.memory import MemoryLog

_LARGEST = 1e100  # squares of larger numbers overflow, and loggers write such numbers for "no reading"
_RATE_TOLERANCE = 1.1
_NAMED = 5  # bad rows, in a message


@dataclass(frozen=True)
class Log:
    """Stretches of at least two rows, one after another. A row's action leads to the next row's state.

    The last action of a stretch leads nowhere and is often not logged, so here it repeats the one before it.
    """

    states: Array  # (rows, n)
    actions: Array  # (rows, m)
    lengths: Array  # (stretches,): the rows of each
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    dt: float | None = None
    loads: Array | None = None  # (rows,): the number of the constant load that each row was taken under

    def rows(self, rows: Array, lengths: Array) -> "Log":
        """These rows, as stretches of these lengths."""
        loads = None if self.loads is None else self.loads[rows]
        return replace(self, states=self.states[rows], actions=self.actions[rows], lengths=lengths, loads=loads)

    @property
    def starts(self) -> Array:
        """The first row of each stretch."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def stretches(self) -> list[tuple[Array, Array]]:
        """The states (T + 1, n) and the actions (T, m) of each stretch."""
        bounds = zip(self.starts, self.starts + self.lengths, strict=True)
        return [(self.states[start:stop], self.actions[start : stop - 1]) for start, stop in bounds]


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
        log = _stretches(path, table, settings)
        del table  # it may be as large as the log
        if skip_copies and any(np.array_equal(log.states, each.states) for each in logs):
            continue
        logs.append(log)
        rows += len(log.states)
        check_size(f"{path} and the files before it", rows, columns)
        _check_alike(files[0], logs[0], path, log)
    if len(logs) == 1:
        return logs[0]
    steps = [len(log.states) - len(log.lengths) for log in logs]
    return Log(
        np.concatenate([log.states for log in logs]),
        np.concatenate([log.actions for log in logs]),
        np.concatenate([log.lengths for log in logs]),
        logs[0].state_names,
        logs[0].action_names,
        None if settings.time is None else float(np.average([log.dt or 0.0 for log in logs], weights=steps)),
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


def _episode_order(table: Table) -> Array:
    """The rows as they stand, or gathered by episode if the episodes take turns, as in a log of parallel rigs."""
    labels, order = table.episode, np.arange(len(table.values))
    if labels is not None and np.count_nonzero(labels[1:] != labels[:-1]) > len(labels) / 2:
        return np.argsort(labels, kind="stable")
    return order


def _stretches(path: object, table: Table, settings: LogSettings) -> Log:
    n, rows = len(table.state_names), len(table.values)
    if not rows:
        raise InputError(f"{path} has no data rows.")
    order = _episode_order(table)
    first = np.isin(order, table.restarts) | (order == order[0])  # the row starts an episode
    if table.episode is not None:
        _refuse_cells(table, settings, order, np.isnan(table.episode[order])[:, None], -1)
        first[1:] |= np.diff(table.episode[order]) != 0
    time = None if table.time is None else np.where(np.abs(table.time) < _LARGEST, table.time, np.nan)[order]
    if time is not None:
        first |= _restarts(table, settings, order, time, first)
    dropping = settings.bad_rows == "drop"
    if dropping and (doubled := doubled_rows(table.values[order], n, time, ~first[1:])).any():
        places = [table.place(row) for row in order[doubled][:_NAMED]]
        warn(f"{'; '.join(places)}: a copy of the row before. {doubled.sum():,} such row(s) are left out.")
        order, first, rows = order[~doubled], first[~doubled], rows - int(doubled.sum())
        time = None if time is None else time[~doubled]
    starts = np.flatnonzero(first)
    lengths = np.diff(starts, append=rows)
    kept = np.arange(rows) - np.repeat(starts, lengths) >= settings.skip_rows
    if lengths.max() < settings.skip_rows + 2:
        hint = f"--skip_rows {settings.skip_rows} leaves no step" if lengths.max() > 1 else "a step needs two"
        raise InputError(f"{path}: its longest episode has {lengths.max():,} row(s), and {hint}.")

    linked = ~first[1:] & kept[:-1]  # a transition leads from this row to the next
    strict = kept & (settings.gaps == "refuse")
    if table.time is not None and time is not None:
        unreadable = np.isnan(time) & (strict | (kept & ~np.isnan(table.time[order])))
        _refuse_cells(table, settings, order, unreadable[:, None], table.values.shape[1])
        linked = _without_gaps(path, time, linked & ~np.isnan(time[1:] + time[:-1]))
    missing = np.isnan(table.values)[order]
    faults = ((table.values > _LARGEST) | (table.values < -_LARGEST))[order] & kept[:, None]
    faults[:, :n] |= missing[:, :n] & strict[:, None]
    faults[:-1, n:] |= missing[:-1, n:] & (strict[:-1] & linked)[:, None]
    _refuse_cells(table, settings, order, faults, 0)
    linked &= ~missing[:-1].any(axis=1) & ~missing[1:, :n].any(axis=1)
    if not linked.any():
        raise InputError(f"{path} holds no step: no two rows in a row are complete and one time step apart.")

    if dropping:
        linked = _without_wild_values(table, order, linked)
    leaves, arrives = np.append(linked, False), np.insert(linked, 0, False)
    used = leaves | arrives
    lengths = np.diff(np.flatnonzero(~arrives[used]), append=used.sum())
    states, actions = table.values[order[used], :n], table.values[order[used], n:]
    ends = np.cumsum(lengths) - 1
    actions[ends] = actions[ends - 1]
    if (lone := kept & first & np.append(first[1:], True)).any():
        place = table.place(order[lone.argmax()])
        warn(
            f"{place}: this row is an episode by itself, which holds no step. {lone.sum():,} such row(s) are left out."
        )
    dt = None if time is None else float(np.diff(time)[linked].mean())
    return Log(states, actions, lengths, table.state_names, table.action_names, dt)


def _without_wild_values(table: Table, order: Array, linked: Array) -> Array:
    n = len(table.state_names)
    if not (cells := wild_cells(table.values[order], n, linked)):
        return linked
    names, linked = table.state_names + table.action_names, linked.copy()
    places = [
        f"{table.place(order[row])}: {names[column]!r} is {table.text(int(order[row]), column)}"
        for row, column in cells[:_NAMED]
    ]
    warn(
        f"{'; '.join(places)}, which does not fit the rows around it. "
        f"{len(cells):,} such wild row(s) are left out. If they are real, pass --bad_rows keep."
    )
    for row, column in cells:
        linked[max(0, row - 1) if column < n else row : row + 1] = False
    return linked


def _restarts(table: Table, settings: LogSettings, order: Array, time: Array, first: Array) -> Array:
    """The rows at which time goes back, which start an episode. Time that keeps doing so is refused."""
    back = np.insert(np.diff(time) < 0, 0, False) & ~first
    if back.sum() > max(1, 0.35 * (~first).sum()):
        raise InputError(
            f"{table.place(order[back.argmax()])}: column {settings.time!r} goes back here and in "
            f"{back.sum() - 1:,} more rows. Sort the rows by time, oldest first, or name the episodes with --episode."
        )
    return back


def _without_gaps(path: object, time: Array, linked: Array) -> Array:
    regular = regular_steps(time, linked)
    if linked.any() and not regular.any():
        raise InputError(f"{path}: the time stamps show no steady time step. Check --time, or leave it out.")
    if (lost := linked.sum() - regular.sum()) > 0.05 * linked.sum():
        warn(
            f"{path}: {lost:,} of {linked.sum():,} steps are not one time step long, and are left out. "
            "If the rows are evenly spaced and only their stamps are not, leave out --time."
        )
    return regular


def _refuse_cells(table: Table, settings: LogSettings, order: Array, faults: Array, offset: int) -> None:
    """Name the first cell that is marked in `faults` (rows, columns), whose columns start at the table's `offset`."""
    if not faults.any():
        return
    position, column = divmod(int(faults.argmax()), faults.shape[1])
    row, column = int(order[position]), column + offset
    others = [name for name in (settings.time, settings.episode) if name is not None]
    name, text = [*table.state_names, *table.action_names, *others][column], table.text(row, column)
    start = f"{table.place(row)}: column {name!r}"
    if column == -1:
        raise InputError(f"{start} is empty. Give every row its episode.")
    is_time = column == table.values.shape[1]
    if np.isnan(table.time[row] if is_time and table.time is not None else table.values[row, column]):
        raise InputError(f"{start} is {f'missing ({text!r})' if text else 'empty'}. Fill it, or pass --gaps split.")
    wanted = "a number or a time such as 2024-03-15 10:00:02.5" if is_time else "a finite number"
    marks = " If the decimal mark is misread, pass --decimal." if set(text) <= set("0123456789+-.,") else ""
    raise InputError(f"{start} holds {text[:40]!r}, which is not {wanted}. Correct it, or delete the row.{marks}")
