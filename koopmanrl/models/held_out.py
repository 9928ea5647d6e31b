"""Which rows of a log are held out, and the error of forecasts on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, as_unit, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.data.segments import ranges

# In standard deviations of each state. Errors under the floor count as none, and a diverged forecast as the ceiling.
FLOOR = 1e-5
CEILING = 1e3
ACCURATE = 0.01  # of a step: with a smaller held-out error, a model needs neither more data nor delays
# A simpler model is preferred until its error is so many times the best, over many steps and over one. Noise can be
# nearly all of a single step's error, so there a hair counts.
MARGIN = 1.03
ONE_STEP_MARGIN = 1.001

_FOLDS = 5
_BLOCKS = 50  # that a long log is cut into, so that each fold holds some of every part of it
MIN_STEPS = 15
_FORECASTS = 600  # the most that a fold is scored on
_SINGLE_STEPS = 2000  # likewise, at a horizon of 1
_SAMPLED_ROWS = 100_000  # for the sizes of the states and of their steps


def in_standard_order(log: Log) -> Log:
    """The segments sorted by their content, so that nothing depends on the order of the files or the episodes."""
    starts = log.starts
    ends = log.starts + log.lengths - 1
    columns = [*log.states.T, *log.actions.T]
    keys = [column[rows] for rows in (starts, ends) for column in columns]
    keys += [log.lengths, *(np.add.reduceat(column, starts) for column in columns)]
    order = np.lexsort(keys[::-1])
    if (np.diff(order) > 0).all():
        return log
    lengths = log.lengths[order]
    return log.rows(ranges(starts[order], lengths), lengths)


def typical_length(log: Log) -> int:
    """Half the rows are in segments that are no longer."""
    ranked = np.sort(log.lengths)
    return int(ranked[np.searchsorted(np.cumsum(ranked), len(log.states) / 2)])


def windows(log: Log, starts: Array, history: int, horizon: int) -> tuple[Array, Array]:
    """States (count, h + T, n) and actions (count, h − 1 + T, m) of forecasts whose last known rows are `starts`."""
    rows = starts[:, None] + np.arange(1 - history, horizon + 1)
    return log.states[rows], log.actions[rows[:, :-1]]


class Split:
    """A log cut into blocks, which are dealt to five folds. A block is a short segment, or a part of a long one.

    Single steps are cheap to judge, so then every fold takes its turn at being held out. Otherwise only one does.
    """

    def __init__(self, log: Log, horizon: int, history: int | None, enough: float = 0.0) -> None:
        self.log = log
        steps = len(log.states) - len(log.lengths)
        if steps < (fewest := MIN_STEPS if horizon > 1 else _FOLDS):
            raise InputError(f"the data holds {steps} step(s), and a fit needs at least {fewest}. Record more.")
        typical = typical_length(log)
        if history is not None and history >= typical:
            raise InputError(
                f"a history of {history} needs {history + 1} rows in a row, and most of the log comes in segments of "
                f"{typical} or fewer. Lower --history."
            )
        shortest = history or 1
        self.horizon = max(1, min(horizon, typical // 2, typical - shortest, steps // (2 * _FOLDS)))
        self.fold = self._deal(min(max(4 * self.horizon, steps // _BLOCKS), steps // _FOLDS), shortest)
        self.folds = range(_FOLDS if self.horizon == 1 else 1)
        most = _SINGLE_STEPS if self.horizon == 1 else _FORECASTS
        starts = [some(self.rows(shortest, self.horizon, held=True, fold=fold), most) for fold in self.folds]
        self.starts = np.concatenate(starts)
        self.behind = self.starts - log.starts[np.searchsorted(log.starts, self.starts, side="right") - 1] + 1
        reachable = history or min(typical // 3 + 1, typical - self.horizon)
        self.longest_history = min(reachable, int(np.quantile(self.behind, 0.75)))

        sample = some(usable_rows(log, 1), _SAMPLED_ROWS)
        self.scale = Standardiser.of_std(log.states[np.r_[sample, sample + 1]]).scale
        self.step = root_mean_square(log.states[sample + 1] - log.states[sample]) / self.scale
        self.floor = np.maximum(FLOOR, enough * self.step)

    def _deal(self, block: int, history: int) -> Array:
        """The fold of the step that leaves each row, or −1 for one that is never held out."""
        log = self.log
        pieces = np.maximum(1, (log.lengths - 1) // block)
        segment = np.repeat(np.arange(len(pieces)), pieces)
        part = ranges(0, pieces)
        edges = log.starts[segment] + part * (log.lengths[segment] - 1) // pieces[segment]
        sizes = np.diff(edges, append=len(log.states))
        # Only blocks that can hold a forecast are dealt, so that scraps do not take the place of real ones.
        ends = np.minimum(edges + sizes - log.starts[segment], log.lengths[segment] - 1)
        able = np.flatnonzero(ends - self.horizon >= history - 1)
        folds = np.full(len(edges), -1, np.int8)
        # Fold 0 begins at the third block: the first may be a start-up, unlike the rest.
        folds[able] = (np.arange(len(able)) - min(2, len(able) - 1)) % _FOLDS
        return np.repeat(folds, sizes)

    def rows(self, history: int, steps: int = 1, *, held: bool, fold: int = 0) -> Array:
        """The rows with a full history whose next `steps` steps are all held out in this fold, or else all are not."""
        rows = usable_rows(self.log, history, steps)
        wanted = (self.fold == fold) == held
        if steps == 1:
            return rows[wanted[rows]]
        others = np.concatenate([[0], np.cumsum(~wanted, dtype=np.int32)])
        return rows[others[rows + steps] == others[rows]]

    def errors(self, forecast: Callable[[Array], Array], history: int) -> Errors:
        """Of one model, whose `forecast` gives the states (count, horizon, n) that follow some held-out rows."""
        known = self.behind >= history
        starts = self.starts[known]
        squares = np.zeros((len(known), self.horizon, len(self.scale)), np.float32)
        measured = windows(self.log, starts, 1, self.horizon)[0][:, 1:]
        squares[known] = bounded(forecast(starts) - measured, self.scale) ** 2
        return Errors(squares, known, self.floor)

    def relative_error(self, errors: Errors) -> float:
        """That of single steps, over the size of a step."""
        return float(root_mean_square(errors.rms()[0] / as_unit(self.step)))


def bounded(residuals: Array, scale: Array) -> Array:
    """In units of `scale`, and no larger than the ceiling."""
    return np.fmin(np.maximum(residuals, -CEILING * scale), CEILING * scale) / scale


@dataclass(frozen=True)
class Errors:
    squares: Array  # (forecasts, horizon, n), in units of each state's spread
    known: Array  # (forecasts,): the model's history was there for this one
    floor: Array  # (n,)

    @property
    def exact(self) -> bool:
        return bool((self.rms() < self.floor).all())

    @cached_property
    def _own_rms(self) -> Array:
        return np.sqrt(self.squares[self.known].mean(axis=0, dtype=np.float64))

    def rms(self, among: Array | None = None) -> Array:
        """(horizon, n)."""
        if among is None or np.array_equal(among, self.known):
            return self._own_rms
        return np.sqrt(self.squares[among].mean(axis=0, dtype=np.float64))

    def score(self, among: Array | None = None) -> float:
        """The geometric mean of the RMS over steps and states, in which each counts by its relative change."""
        return float(np.exp(np.log(np.hypot(self.rms(among), self.floor)).mean()))

    def over(self, other: Errors) -> float:
        """This score divided by the other's, on the forecasts that both made."""
        both = self.known & other.known
        return self.score(both) / other.score(both)
