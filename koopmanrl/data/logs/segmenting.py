"""From one table's rows to its unbroken segments: in order of time, at one time step, and without faulty cells."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.logs.angles import period_of
from koopmanrl.data.logs.bad_rows import doubled_rows, frozen_runs
from koopmanrl.data.logs.cells import are_most, settle_switches
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.outliers import wild_cells
from koopmanrl.data.logs.settings import column_names
from koopmanrl.data.logs.slow_columns import resampled
from koopmanrl.data.logs.table import Table
from koopmanrl.data.logs.time_stamps import RESTARTS, at_the_usual_rate, regular_steps
from koopmanrl.data.segments import ages, segments

_LARGEST = 1e100  # squares of larger numbers overflow, and loggers write such numbers for "no reading"
_NAMED = 5  # bad rows, in a message
_BLANKS = 1 / 3  # of the rows: more empty ones are the file's layout, and no lost readings
_OR_NO_TIME = "If the rows are evenly spaced and only their stamps are not, pass --time none."


def segments_of(table: Table) -> Log:
    """The table's cells are changed in place. The last action of a segment may be NaN."""
    settings = table.settings
    rows = _Rows(table)
    if settings.episode:
        rows.split_episodes()
    if settings.time:
        rows.sort_by_time()
    else:
        rows.cut_at_blank_rows()
    settle_switches(rows.values)
    if settings.outcomes:
        rows.settle_flags()
        rows.cut_at_ends()
    if settings.bad_rows == "drop":
        rows.drop_copies()
    rows.skip_starts()
    if settings.time:
        rows.require_stamps()
    rows.resample()
    if settings.time:
        rows.cut_at_gaps()
    rows.cut_at_missing_cells()
    periods = rows.unwrap() if settings.unwrap and not settings.outcomes else None  # learnt features need none
    if settings.bad_rows == "drop":
        rows.cut_out_frozen_readings()
        rows.cut_out_wild_values()

    _, lengths = segments(rows.first)
    used = np.repeat(lengths > 1, lengths)
    return Log(
        rows.values[used, : rows.n],
        rows.values[used, rows.n :],
        lengths[lengths > 1],
        settings.state,
        settings.action,
        float(np.diff(rows.time)[rows.linked].mean()) if settings.time else None,
        periods=periods,
    )


def independent_rows(table: Table) -> Array:
    """Its states and actions, for a log whose rows do not follow from one another."""
    rows = _Rows(table)
    settle_switches(rows.values)
    rows.settle_flags()
    return rows.complete()


class _Rows:
    """A table while it is cleaned. To cut the log before a row is to mark that row as `first`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.settings = settings = table.settings
        self.names = column_names(settings)
        self.n = len(settings.state)
        self.width = self.n + len(settings.action)
        self.refuses_gaps = settings.gaps == "refuse"
        self.cells = table.cells
        self.order = np.arange(len(table.cells))  # the place of each row in the table
        self.first = np.isin(self.order, np.append(table.restarts, 0))

    @property
    def values(self) -> Array:
        """The states, and then the actions."""
        return self.cells[:, : self.width]

    @property
    def signals(self) -> Array:
        """The values without a reward and its flags, which may jump as they like."""
        return self.cells[:, : self.width - len(self.settings.outcomes)]

    @property
    def time(self) -> Array:
        """Only where the settings name such a column."""
        return self.cells[:, self.width]

    @property
    def linked(self) -> Array:
        """(rows − 1,): whether a transition leads from each row to the next."""
        return ~self.first[1:]

    def split_episodes(self) -> None:
        """They are gathered first if they take turns, as in a log of parallel rigs."""
        labels = self.cells[:, -1]
        if (empty := np.isnan(labels)).any():
            place = self._place(empty.argmax())
            raise InputError(f"{place}: column {self.names[-1]!r} is empty. Give every row its episode.")
        if np.count_nonzero(np.diff(labels)) > len(labels) / 2:
            self.order = np.argsort(labels, kind="stable")
            self.cells = self.cells[self.order]
            self.first = self.first[self.order]
        self.first |= np.diff(self.cells[:, -1], prepend=-1) != 0

    def sort_by_time(self) -> None:
        """Oldest first, and cut where time restarts."""
        steps = np.diff(np.where(np.abs(self.time) < _LARGEST, self.time, np.nan)) * self.linked
        if (steps < 0).sum() > max(1, (steps > 0).sum()):
            self._keep(slice(None, None, -1))
            steps = -steps[::-1]
        back = steps < 0
        if back.sum() > max(1, RESTARTS * self.linked.sum()):
            raise InputError(
                f"{self._place(back.argmax() + 1)}: column {self.settings.time!r} goes back here and in "
                f"{back.sum() - 1:,} more rows. Sort the rows by time, or name the episodes with --episode."
            )
        self.first[1:] |= back

    def cut_at_blank_rows(self) -> None:
        """No stamps are there to show that nothing was lost."""
        after = np.flatnonzero(np.isin(self.order[1:], self.table.blanks)) + 1
        if 0 < len(after) < _BLANKS * len(self.linked):
            warn(
                f"{self._place(after[0])}: the row before has only empty cells. "
                f"The log is cut at {len(after):,} such place(s)."
            )
            self.first[after] = True

    @property
    def flags(self) -> Array:
        """Those that end an episode."""
        return self.cells[:, self.width - len(self.settings.outcomes) + 1 : self.width]

    def settle_flags(self) -> None:
        """An empty cell is no flag."""
        outcomes = self.settings.outcomes
        if self.settings.action[-len(outcomes) :] != outcomes:
            raise InputError(f"{self.table.source}: {' and '.join(map(repr, outcomes))} must have one value a step.")
        flags = self.flags
        flags[np.isnan(flags)] = 0
        if len(others := np.argwhere(~np.isin(flags, (0, 1)))):
            row, column = others[0]
            raise self._fault(row, self.width - flags.shape[1] + column, "a flag: 1 or 0, true or false.")

    def cut_at_ends(self) -> None:
        """After the row that follows a flagged step with its final state.

        Many logs lack that row. No value is taken where an episode terminated, so there an extrapolated one will do.
        """
        flags = self.flags
        idle = np.isfinite(self.signals[:, self.n :]).sum(axis=1) == 0
        on_the_state = np.flatnonzero(idle & ~self.first)
        flags[on_the_state - 1] = np.maximum(flags[on_the_state - 1], flags[on_the_state])
        flagged = (flags.sum(axis=1) > 0) & ~idle
        final = np.r_[False, flagged[:-1] & self.linked] & (idle | np.roll(self.first, -1))
        final[-1] &= idle[-1] or not flagged[-1] or bool(self.settings.episode)  # or it is an episode of one step
        self.first[1:] |= (flagged | final)[:-1] & ~final[1:]
        if vars(self.settings)["terminated"] is None:
            return
        lacking = np.flatnonzero((flags[:, 0] > 0) & flagged & ~final & ~np.roll(final, -1))
        added = self.cells[lacking]
        added[:, : self.n] += np.nan_to_num(added - self.cells[lacking - 1])[:, : self.n] * ~self.first[lacking, None]
        added[:, self.n : self.width] = np.nan
        if self.settings.time:
            added[:, self.width] += np.nanmedian(np.diff(self.time)[self.linked]) if self.linked.any() else 1
        self.cells = np.insert(self.cells, lacking + 1, added, axis=0)
        self.order = np.insert(self.order, lacking + 1, self.order[lacking])
        self.first = np.insert(self.first, lacking + 1, False)

    def complete(self) -> Array:
        """The values of the rows that lack none."""
        self._take_words_as_gaps()
        missing = np.isnan(self.values)
        if self.refuses_gaps or missing.any(axis=1).all():
            self._refuse(missing)
        return self.values[~missing.any(axis=1)]

    def drop_copies(self) -> None:
        doubled = doubled_rows(self.values, self.n, self.time if self.settings.time else None, self.linked)
        if doubled.any():
            places = "; ".join(map(self._place, np.flatnonzero(doubled)[:_NAMED]))
            warn(f"{places}: a copy of the row before. {doubled.sum():,} such row(s) are left out.")
            self._keep(~doubled)

    def skip_starts(self) -> None:
        skipped = self.settings.skip_rows
        starts, lengths = segments(self.first)
        longest = lengths.max()
        if longest < skipped + 2:
            hint = f"--skip_rows {skipped} leaves no step" if longest > 1 else "a step needs two"
            raise InputError(f"{self.table.source}: its longest episode has {longest:,} row(s), and {hint}.")
        if skipped:
            self._keep(ages(self.first) >= skipped)
        elif len(lone := starts[lengths == 1]):
            warn(
                f"{self._place(lone[0])}: this row is an episode by itself, which holds no step. "
                f"{len(lone):,} such row(s) are left out."
            )

    def require_stamps(self) -> None:
        faults = (np.abs(self.time) >= _LARGEST) | (np.isnan(self.time) & self.refuses_gaps)
        if faults.any():
            row = int(faults.argmax())
            raise self._fault(row, self.width, "a number or a time such as 2024-03-15 10:00:02.5. Correct it.")

    def resample(self) -> None:
        """At the pace of the slowest state."""
        present = self.table.present
        read = ~np.isnan(self.values) if present is None else present[self.order]
        self._take_words_as_gaps()
        if self.settings.outcomes:  # each reward belongs to its own step
            return
        time = self.time if self.settings.time else np.arange(len(read))
        if not (slower := resampled(self.values, read, present is not None, self.n, time, self.first)):
            return
        kept, values, slowest = slower
        self._keep(kept)
        self.values[:] = values
        if read.sum(axis=0).max() > 1.5 * len(values):
            step = f"{np.median(np.diff(time[kept])):.4g}{'' if self.settings.time else ' rows'}"
            warn(
                f"{self.table.source}: {self.names[slowest]!r} is read less often than other columns, so the time step "
                f"is its own, {step}, and each action is its mean over that step. A controller must be run at that "
                "pace."
            )

    def _take_words_as_gaps(self) -> None:
        """A historian writes Bad or I/O Timeout for a missing reading. Where most cells do, the column is misread."""
        words = (self.values > _LARGEST) | (self.values < -_LARGEST)
        if words.any():
            self._refuse(words & (are_most(words, self.values) | self.refuses_gaps))
            cell = self._cell(*np.argwhere(words)[0])
            warn(f"{cell}. {words.sum():,} such cell(s) hold no number, and are taken as missing.")
            self.values[words] = np.nan

    def cut_at_gaps(self) -> None:
        source = self.table.source
        steps = np.diff(self.time)
        linked = self.linked & ~np.isnan(steps)
        usual = at_the_usual_rate(self.time, linked)
        if len(others := steps[linked & ~usual]):
            warn(
                f"{source}: the logging rate changes. A model has one time step, here {np.median(steps[usual]):.4g}, "
                f"so {len(others):,} steps of about {np.median(others):.4g} are left out. {_OR_NO_TIME}"
            )
        regular = regular_steps(self.time, usual)
        if linked.any() and not regular.any():
            raise InputError(f"{source}: the time stamps show no steady time step. Resample the log. {_OR_NO_TIME}")
        if (lost := np.sum(usual & ~regular)) > 0.05 * usual.sum():
            warn(
                f"{source}: {lost:,} of {usual.sum():,} steps are not one time step long, and are left out. "
                f"{_OR_NO_TIME}"
            )
        self.first[1:] = ~regular

    def cut_at_missing_cells(self) -> None:
        missing = np.isnan(self.values)
        missing[np.roll(self.first, -1), self.n :] = False  # an action that leads nowhere is not needed
        if self.refuses_gaps:
            self._refuse(missing)
        self.first[1:] |= missing[:-1].any(axis=1) | missing[1:, : self.n].any(axis=1)
        if self.first.all():
            raise InputError(
                f"{self.table.source} holds no step: no two rows in a row are complete and one time step apart."
            )

    def unwrap(self) -> Array | None:
        """The period of each state that wraps, and else 0. None if none does."""
        periods = []
        for name, state in zip(self.settings.state, self.values.T, strict=False):
            periods.append(period := period_of(state, self.values[:, self.n :], self.linked))
            if period:
                known = ~np.isnan(state)
                state[known] = np.unwrap(state[known], period=period)
                warn(
                    f"{name!r} wraps with a period of {period:.6g}, so it is modelled unwrapped. "
                    "If its jumps are real, pass --no_unwrap."
                )
        return np.array(periods) if any(periods) else None

    def cut_out_frozen_readings(self) -> None:
        if runs := frozen_runs(self.signals, self.n, self.linked):
            places = (f"{self._cell(start, column)} for {stop - start:,} rows" for start, stop, column in runs[:_NAMED])
            warn(
                f"{'; '.join(places)}, as if its sensor had frozen. {len(runs):,} such run(s) are left out. "
                "If they are real, pass --bad_rows keep."
            )
        for start, stop, _ in runs:
            self.first[start : stop + 1] = True

    def cut_out_wild_values(self) -> None:
        cells = wild_cells(self.signals, self.n, self.linked)
        if cells and self.settings.outcomes:  # an impact looks wild too, and a learnt model bears what is in range
            others = np.delete(self.signals, [row for row, _ in cells], axis=0)
            low, high = np.nanmin(others, axis=0), np.nanmax(others, axis=0)
            far = np.abs(self.signals - (low + high) / 2) > high - low
            cells = [cell for cell in cells if far[cell]]
        if cells:
            warn(
                f"{'; '.join(self._cell(*cell) for cell in cells[:_NAMED])}, which does not fit the rows around it. "
                f"{len(cells):,} such wild row(s) are left out. If they are real, pass --bad_rows keep."
            )
        for row, column in cells:
            is_action = column >= self.n  # which spoils only the step from its row
            self.first[row + is_action : row + 2] = True

    def _keep(self, rows: Array | slice) -> None:
        self.first = np.diff(np.cumsum(self.first)[rows], prepend=0) != 0
        self.order = self.order[rows]
        self.cells = self.cells[rows]

    def _place(self, row: int | np.integer) -> str:
        return self.table.place(self.order[row])

    def _cell(self, row: int, column: int) -> str:
        return f"{self._place(row)}: {self.names[column]!r} is {self.table.text(self.order[row], column)[:40]}"

    def _refuse(self, faults: Array) -> None:
        """Name the first of the values that is marked."""
        if faults.any():
            row, column = divmod(int(faults.argmax()), self.width)
            advice = "Correct it, or pass --gaps split." if self.refuses_gaps else "Correct it."
            raise self._fault(row, column, f"a finite number. {advice}")

    def _fault(self, row: int, column: int, expected: str) -> InputError:
        place = f"{self._place(row)}: column {self.names[column]!r}"
        text = self.table.text(self.order[row], column)
        if np.isnan(self.cells[row, column]):
            return InputError(
                f"{place} is {f'missing ({text!r})' if text else 'empty'}. Fill it, or pass --gaps split."
            )
        marks = " If the decimal mark is misread, pass --decimal." if set(text) <= set("0123456789+-.,") else ""
        return InputError(f"{place} holds {text[:40]!r}, which is not {expected}{marks}")
