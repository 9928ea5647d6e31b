"""From one table's rows to its unbroken stretches: in order of time, at one time step, and without faulty cells."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.logs.angles import periods_of, unwrapped
from koopmanrl.data.logs.bad_rows import doubled_rows, frozen_runs, wild_cells
from koopmanrl.data.logs.cells import with_switches
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.slow_columns import at_the_pace_of_the_states
from koopmanrl.data.logs.table import Table
from koopmanrl.data.logs.time_stamps import RESTARTS, at_the_usual_rate, regular_steps

_LARGEST = 1e100  # squares of larger numbers overflow, and loggers write such numbers for "no reading"
_NAMED = 5  # bad rows, in a message
_BLANKS = 1 / 3  # of the rows: more empty ones are the file's layout, and no lost readings


@dataclass(frozen=True)
class _Rows:
    order: Array  # the place of each in the table
    first: Array  # whether it starts an episode
    values: Array
    time: Array | None

    def only(self, kept: Array) -> "_Rows":
        first = np.diff(np.cumsum(self.first)[kept], prepend=-1) > 0
        return _Rows(self.order[kept], first, self.values[kept], None if self.time is None else self.time[kept])


def stretches_of(path: object, table: Table) -> Log:
    n, dropping = len(table.state_names), table.settings.bad_rows == "drop"
    if not len(table.values):
        raise InputError(f"{path} has no data rows.")
    rows = _in_order(table)
    if dropping:
        rows = _without_copies(table, rows)
    rows = _without_starts(path, table, rows)
    _refuse_unreadable_stamps(table, rows)
    rows = _with_slow_columns_filled(path, table, rows)
    linked = _links(path, table, rows)  # whether a transition leads from each row to the next
    values, periods = rows.values, periods_of(rows.values, n, linked) if table.settings.unwrap else None
    if periods is not None:
        values = np.hstack([unwrapped(values[:, :n], periods), values[:, n:]])
        for i in np.flatnonzero(periods):
            warn(
                f"{table.state_names[i]!r} wraps with a period of {periods[i]:.6g}, so it is modelled unwrapped. "
                "If its jumps are real, pass --no_unwrap."
            )
    if dropping:
        linked = _without_frozen_readings(table, replace(rows, values=values), linked)
        linked = _without_wild_values(table, replace(rows, values=values), linked)

    leaves, arrives = np.append(linked, False), np.insert(linked, 0, False)
    used = leaves | arrives
    lengths = np.diff(np.flatnonzero(~arrives[used]), append=used.sum())
    states, actions = values[used, :n], values[used, n:]
    ends = np.cumsum(lengths) - 1
    actions[ends] = actions[ends - 1]
    dt = None if rows.time is None else float(np.diff(rows.time)[linked].mean())
    return Log(states, actions, lengths, table.state_names, table.action_names, dt, periods=periods)


def _in_order(table: Table) -> _Rows:
    """Oldest first, and gathered by episode if the episodes take turns, as in a log of parallel rigs."""
    labels, order = table.episode, np.arange(len(table.values))
    if labels is not None and np.count_nonzero(labels[1:] != labels[:-1]) > len(labels) / 2:
        order = np.argsort(labels, kind="stable")
    breaks = np.isin(order[1:], table.restarts)
    if labels is not None:
        _refuse_cells(table, order, np.isnan(labels[order])[:, None], -1)
        breaks |= np.diff(labels[order]) != 0
    time = None if table.time is None else np.where(np.abs(table.time) < _LARGEST, table.time, np.nan)[order]
    if time is None:
        breaks |= _lost_rows(table, order)
    else:
        steps = np.where(breaks, 0, np.diff(time))
        if (steps < 0).sum() > max(1, (steps > 0).sum()):
            order, time, breaks, steps = order[::-1], time[::-1], breaks[::-1], -steps[::-1]
        if (back := steps < 0).sum() > max(1, RESTARTS * (~breaks).sum()):
            raise InputError(
                f"{table.place(order[back.argmax() + 1])}: column {table.settings.time!r} goes back here and in "
                f"{back.sum() - 1:,} more rows. Sort the rows by time, or name the episodes with --episode."
            )
        breaks = breaks | back
    values = with_switches(table.values if (np.diff(order) == 1).all() else table.values[order])
    return _Rows(order, np.insert(breaks, 0, True), values, time)


def _lost_rows(table: Table, order: Array) -> Array:
    """Which steps pass over a row of empty cells. No stamps are there to show that nothing was lost."""
    lost = np.isin(order[1:], table.blanks)
    if not 0 < lost.sum() < _BLANKS * len(lost):
        return np.zeros_like(lost)
    place = table.place(order[lost.argmax() + 1])
    warn(f"{place}: the row before has only empty cells. The log is cut at {lost.sum():,} such place(s).")
    return lost


def _without_copies(table: Table, rows: _Rows) -> _Rows:
    if not (doubled := doubled_rows(rows.values, len(table.state_names), rows.time, ~rows.first[1:])).any():
        return rows
    places = [table.place(row) for row in rows.order[doubled][:_NAMED]]
    warn(f"{'; '.join(places)}: a copy of the row before. {doubled.sum():,} such row(s) are left out.")
    return rows.only(~doubled)


def _without_starts(path: object, table: Table, rows: _Rows) -> _Rows:
    skipped, starts = table.settings.skip_rows, np.flatnonzero(rows.first)
    lengths = np.diff(starts, append=len(rows.first))
    if lengths.max() < skipped + 2:
        hint = f"--skip_rows {skipped} leaves no step" if lengths.max() > 1 else "a step needs two"
        raise InputError(f"{path}: its longest episode has {lengths.max():,} row(s), and {hint}.")
    if skipped:
        return rows.only(np.arange(len(rows.first)) - np.repeat(starts, lengths) >= skipped)
    if len(lone := starts[lengths == 1]):
        place = table.place(rows.order[lone[0]])
        warn(f"{place}: this row is an episode by itself, which holds no step. {len(lone):,} such row(s) are left out.")
    return rows


def _refuse_unreadable_stamps(table: Table, rows: _Rows) -> None:
    if table.time is not None and rows.time is not None:
        faults = np.isnan(rows.time) & ((table.settings.gaps == "refuse") | ~np.isnan(table.time[rows.order]))
        _refuse_cells(table, rows.order, faults[:, None], table.values.shape[1])


def _with_words_as_gaps(table: Table, rows: _Rows) -> _Rows:
    """A historian writes Bad or I/O Timeout for a missing reading. Where most cells are such, the column is misread."""
    words = (rows.values > _LARGEST) | (rows.values < -_LARGEST)
    if not words.any():
        return rows
    mostly = 2 * words.sum(axis=0) > (~np.isnan(rows.values)).sum(axis=0)
    _refuse_cells(table, rows.order, words & (mostly | (table.settings.gaps == "refuse")), 0)
    row, column = np.argwhere(words)[0]
    warn(f"{_cell(table, rows, row, column)}. {words.sum():,} such cell(s) hold no number, and are taken as missing.")
    return replace(rows, values=np.where(words, np.nan, rows.values))


def _with_slow_columns_filled(path: object, table: Table, rows: _Rows) -> _Rows:
    read = ~np.isnan(rows.values) if table.present is None else table.present[rows.order]
    rows, n = _with_words_as_gaps(table, rows), len(table.state_names)
    if (
        filled := at_the_pace_of_the_states(rows.values, read, table.present is not None, n, rows.time, rows.first)
    ) is None:
        return rows
    kept, values, slowest = filled
    slower = replace(rows.only(kept), values=values)
    if read.sum(axis=0).max() > 1.5 * kept.sum():
        step = f"{len(kept) / kept.sum():.3g} rows" if slower.time is None else f"{np.median(np.diff(slower.time)):.4g}"
        warn(
            f"{path}: {table.state_names[slowest]!r} is read less often than other columns, so the time step is its "
            f"own, {step}, and each action is its mean over that step. A controller must be run at that pace."
        )
    return slower


def _links(path: object, table: Table, rows: _Rows) -> Array:
    n, linked, time = len(table.state_names), ~rows.first[1:], rows.time
    if time is not None:
        linked = _without_gaps(path, time, linked & ~np.isnan(time[1:] + time[:-1]))
    missing = np.isnan(rows.values)
    if table.settings.gaps == "refuse":
        faults = missing.copy()
        faults[:, n:] &= np.append(linked, False)[:, None]  # an action that leads nowhere is not needed
        _refuse_cells(table, rows.order, faults, 0)
    linked &= ~missing[:-1].any(axis=1) & ~missing[1:, :n].any(axis=1)
    if not linked.any():
        raise InputError(f"{path} holds no step: no two rows in a row are complete and one time step apart.")
    return np.asarray(linked)


def _without_gaps(path: object, time: Array, linked: Array) -> Array:
    otherwise = "If the rows are evenly spaced and only their stamps are not, pass --time none."
    if (usual := at_the_usual_rate(time, linked)).sum() < linked.sum():
        kept, others = (np.diff(time)[part] for part in (usual, linked & ~usual))
        warn(
            f"{path}: the logging rate changes. A model has one time step, here {np.median(kept):.4g}, so "
            f"{len(others):,} steps of about {np.median(others):.4g} are left out. {otherwise}"
        )
    regular = regular_steps(time, usual)
    if linked.any() and not regular.any():
        raise InputError(f"{path}: the time stamps show no steady time step. Resample the log. {otherwise}")
    if (lost := usual.sum() - regular.sum()) > 0.05 * usual.sum():
        warn(f"{path}: {lost:,} of {usual.sum():,} steps are not one time step long, and are left out. {otherwise}")
    return regular


def _without_frozen_readings(table: Table, rows: _Rows, linked: Array) -> Array:
    if not (runs := frozen_runs(rows.values, len(table.state_names), linked)):
        return linked
    places = [f"{_cell(table, rows, start, column)} for {stop - start:,} rows" for start, stop, column in runs[:_NAMED]]
    warn(
        f"{'; '.join(places)}, as if its sensor had frozen. {len(runs):,} such stretch(es) are left out. "
        "If they are real, pass --bad_rows keep."
    )
    linked = linked.copy()
    for start, stop, _ in runs:
        linked[max(0, start - 1) : stop] = False
    return linked


def _without_wild_values(table: Table, rows: _Rows, linked: Array) -> Array:
    n = len(table.state_names)
    if not (cells := wild_cells(rows.values, n, linked)):
        return linked
    warn(
        f"{'; '.join(_cell(table, rows, *cell) for cell in cells[:_NAMED])}, which does not fit the rows around it. "
        f"{len(cells):,} such wild row(s) are left out. If they are real, pass --bad_rows keep."
    )
    linked = linked.copy()
    for row, column in cells:
        linked[max(0, row - 1) if column < n else row : row + 1] = False
    return linked


def _cell(table: Table, rows: _Rows, row: int, column: int) -> str:
    name, place = (table.state_names + table.action_names)[column], int(rows.order[row])
    return f"{table.place(place)}: {name!r} is {table.text(place, column)[:40]}"


def _refuse_cells(table: Table, order: Array, faults: Array, offset: int) -> None:
    """Name the first cell that is marked in `faults` (rows, columns), whose columns start at the table's `offset`."""
    if not faults.any():
        return
    position, column = divmod(int(faults.argmax()), faults.shape[1])
    row, column = int(order[position]), column + offset
    others = [name for name in (table.settings.time, table.settings.episode) if name is not None]
    name, text = [*table.state_names, *table.action_names, *others][column], table.text(row, column)
    start = f"{table.place(row)}: column {name!r}"
    if column == -1:
        raise InputError(f"{start} is empty. Give every row its episode.")
    is_time = column == table.values.shape[1]
    if np.isnan(table.time[row] if is_time and table.time is not None else table.values[row, column]):
        raise InputError(f"{start} is {f'missing ({text!r})' if text else 'empty'}. Fill it, or pass --gaps split.")
    wanted = "a number or a time such as 2024-03-15 10:00:02.5" if is_time else "a finite number"
    advice = "Correct it." if is_time or table.settings.gaps == "split" else "Correct it, or pass --gaps split."
    marks = " If the decimal mark is misread, pass --decimal." if set(text) <= set("0123456789+-.,") else ""
    raise InputError(f"{start} holds {text[:40]!r}, which is not {wanted}. {advice}{marks}")
