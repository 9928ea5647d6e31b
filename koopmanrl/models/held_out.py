"""Which rows of a log are held out, and the error of forecasts on them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.reading import Log
from koopmanrl.models.forecast import Step, roll_out
from koopmanrl.models.step_law import units_of

_EVERY = 5  # one block in so many is held out
_BLOCKS = 50
_MIN_STEPS = 15
_FORECASTS = 600
# In units of each state's spread. Errors under the floor count as none, and a diverged forecast counts as the ceiling.
FLOOR, CEILING = 1e-5, 1e3


def in_standard_order(log: Log) -> Log:
    """The stretches sorted by their content, so that nothing depends on the order of the files or the episodes."""
    starts, ends = log.starts, log.starts + log.lengths - 1
    columns = [*log.states.T, *log.actions.T]
    keys = [column[rows] for rows in (starts, ends) for column in columns]
    keys += [log.lengths, *(np.add.reduceat(column, starts) for column in columns)]
    order = np.lexsort(keys[::-1])
    if (np.diff(order) > 0).all():
        return log
    lengths = log.lengths[order]
    rows = np.arange(len(log.states)) + np.repeat(starts[order] - (np.cumsum(lengths) - lengths), lengths)
    return replace(log, states=log.states[rows], actions=log.actions[rows], lengths=lengths)


def some(rows: Array, count: int) -> Array:
    """At most `count` rows, one from each of as many equal parts, so that no period of the data is locked onto."""
    if len(rows) <= count:
        return rows
    edges = np.arange(count + 1) * len(rows) // count
    return rows[stream(0, "rows").integers(edges[:-1], edges[1:])]


def windows(log: Log, starts: Array, history: int, horizon: int) -> tuple[Array, Array]:
    """States (count, h + T, n) and actions (count, h − 1 + T, m) of forecasts whose last known rows are `starts`."""
    rows = starts[:, None] + np.arange(1 - history, horizon + 1)
    return log.states[rows], log.actions[rows[:, :-1]]


class Split:
    """A log cut into blocks, of which every fifth is held out. A block is a short stretch, or a part of a long one."""

    def __init__(self, log: Log, horizon: int, history: int | None) -> None:
        self.log, steps = log, len(log.states) - len(log.lengths)
        if steps < _MIN_STEPS:
            raise InputError(f"the log holds {steps} step(s), and a fit needs at least {_MIN_STEPS}. Record more.")
        ranked = np.sort(log.lengths)
        typical = int(ranked[np.searchsorted(np.cumsum(ranked), len(log.states) / 2)])
        if history is not None and history >= typical:
            raise InputError(
                f"a history of {history} needs {history + 1} rows in a row, and most of the log comes in stretches of "
                f"{typical} or fewer. Lower --history."
            )
        self.horizon = max(1, min(horizon, typical // 2, typical - (history or 1), steps // (2 * _EVERY)))
        self.longest_history = history or min(typical // 3 + 1, typical - self.horizon)
        block = min(max(4 * self.horizon, steps // _BLOCKS), steps // _EVERY)
        pieces = np.maximum(1, (log.lengths - 1) // block)
        stretch = np.repeat(np.arange(len(pieces)), pieces)
        part = np.arange(len(stretch)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        edges = log.starts[stretch] + part * (log.lengths[stretch] - 1) // pieces[stretch]
        sizes = np.diff(edges, append=len(log.states))
        # Only blocks that can hold a forecast are counted, so that scraps do not take the place of real ones.
        ends = edges + sizes - log.starts[stretch]
        able = np.flatnonzero(np.minimum(ends, log.lengths[stretch] - 1) - self.horizon >= (history or 1) - 1)
        chosen = np.zeros(len(edges), bool)
        chosen[able[min(_EVERY // 2, len(able) - 1) :: _EVERY]] = True
        self.held = np.repeat(chosen, sizes)  # the step that leaves this row is held out
        self.scale = units_of(log.states[some(np.arange(len(log.states)), 100_000)]).scale
        self.starts = some(self.rows(history or 1, self.horizon, held=True), _FORECASTS)
        self.behind = self.starts - log.starts[np.searchsorted(log.starts, self.starts, side="right") - 1] + 1
        self.longest_history = min(self.longest_history, int(np.quantile(self.behind, 0.75)))

    def rows(self, history: int, steps: int = 1, *, held: bool) -> Array:
        """The rows with a full history whose next `steps` steps are all held out, or else all are not."""
        rows = usable_rows(self.log, history, steps)
        if steps == 1:
            return rows[self.held[rows] == held]
        others = np.concatenate([[0], np.cumsum(self.held != held, dtype=np.int32)])
        return rows[others[rows + steps] == others[rows]]

    def errors(self, step: Step, history: int) -> Errors:
        known = self.behind >= history
        states, actions = windows(self.log, self.starts[known], history, self.horizon)
        misses = (roll_out(step, states[:, :history], actions) - states)[:, history:]
        squares = np.zeros((len(known), *misses.shape[1:]), np.float32)
        squares[known] = bounded(misses, self.scale) ** 2
        return Errors(squares, known)


def bounded(misses: Array, scale: Array) -> Array:
    """In units of `scale`, and no larger than the ceiling."""
    return np.fmin(np.maximum(misses, -CEILING * scale), CEILING * scale) / scale


@dataclass(frozen=True)
class Errors:
    squares: Array  # (forecasts, horizon, n), in units of each state's spread
    known: Array  # (forecasts,): the model's history was there for this one

    def rms(self, among: Array | None = None) -> Array:
        """(horizon, n)."""
        return np.sqrt(self.squares[self.known if among is None else among].mean(axis=0, dtype=np.float64))

    def score(self, among: Array | None = None) -> float:
        """The geometric mean of the RMS over steps and states, in which each counts by its relative change."""
        return float(np.exp(np.log(np.hypot(self.rms(among), FLOOR)).mean()))

    def over(self, other: Errors) -> float:
        """This score divided by the other's, on the forecasts that both made."""
        both = self.known & other.known
        return self.score(both) / other.score(both)
