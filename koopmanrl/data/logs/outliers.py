"""Wild values: additive outliers, which show in the residuals of a robustly fitted linear autoregression (ARX)."""

import numpy as np
from numpy.linalg import lstsq, norm, svd

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some

_HISTORY = 2
_FEWEST_PER_UNKNOWN = 8  # rows
_ROWS = 20_000  # that are fitted
_BLOCK = 1 << 18  # rows that are predicted at a time
_GROSS = 10.0  # a value so many times the usual range beyond it is not fitted
_ROUNDS = 3  # of fitting and trimming
_LEVERAGE = 0.15
_DEPENDENT = 1e-6  # of the largest singular value
_USUAL = 0.9  # of the residuals, this quantile is taken...
_SURPRISING = 7.0  # ...and one of so many times that is a surprise
_RESOLVED = 1e-3  # of a state's range: a smaller residual is no surprise, however exact the rest
_AROUND = 8  # a surprise must also stand out from so many rows next to it...
_ABOVE_THOSE = 8.0  # ...by this factor over their median
_ALIKE = 5  # and from so many rows elsewhere that are most like it...
_ABOVE_ALIKE = 4.0  # ...by this factor
_NEAR = 0.05  # of a range
_LONGEST_RUN = 5  # of wild cells in a row
_LEFT = 0.25  # they must explain all but this share of the residuals
_MOST_SURPRISES = 20_000  # that are looked into
_ODD_STARTS = 0.05  # if more segments than this share begin with a surprise, that is how they begin

Cells = list[tuple[int, int]]  # rows and columns


def wild_cells(values: Array, n: int, linked: Array) -> Cells:
    """The values that a linear model of the rest cannot account for. The first `n` columns are the states.

    A real kick surprises the model too, but then the system goes on from it. After a wild value it is back on its way.
    """
    wild: Cells = []
    model = _Arx(values, n, linked, _HISTORY)
    if not model.fit():
        return wild
    for row in model.surprises(model.rows)[:_MOST_SURPRISES]:
        if not wild or row > wild[-1][0] + _HISTORY or not linked[wild[-1][0] : row].all():
            wild += model.culprits(row)
    # Where one row says all, that model ignores the one before it, and so a segment's first row needs another look.
    seconds = np.flatnonzero(linked & ~np.append(False, linked[:-1])) + 1
    seconds = np.setdiff1d(seconds, [row + shift for row, _ in wild for shift in (-1, 0, 1)])
    model = _Arx(values, n, linked, 1)
    if len(seconds) and model.fit():
        surprises = model.surprises(seconds)
        if len(surprises) <= 1 + _ODD_STARTS * len(seconds):
            for row in surprises:
                wild += model.culprits(row)
    return sorted(wild)


def _ends(states: Array, ranges: Array) -> Array:
    """(2, n): the least and the greatest value that others come near to."""
    ends = []
    for column, span in zip(states.T, ranges, strict=False):
        values = np.unique(column)
        near = np.flatnonzero(np.diff(values) < _NEAR * span)
        ends.append(values[[near[0], near[-1] + 1] if len(near) else [0, -1]])
    return np.transpose(ends)


class _Arx:
    """Predicts the states from the last `history` rows, with each column in units of its usual range."""

    def __init__(self, values: Array, n: int, linked: Array, history: int) -> None:
        self.values = values
        self.n = n
        self.linked = linked
        self.history = history
        whole = np.convolve(linked, np.ones(history, int))[: len(linked)] == history
        self.rows = np.flatnonzero(whole) + 1  # those that can be predicted

    def fit(self) -> bool:
        """Whether there are rows enough."""
        self.sample = sample = some(self.rows, _ROWS)
        fewest = _FEWEST_PER_UNKNOWN * (1 + self.history * self.values.shape[1])
        if len(sample) < fewest:
            return False
        before = self.values[sample - 1]
        low, self.centre, high = np.quantile(before, [0.05, 0.5, 0.95], axis=0)
        self.range = np.where(high > low, high - low, np.ptp(before, axis=0) + 1e-300)
        self.design = design = self._design(sample)
        targets = self._scaled(sample)[:, : self.n]
        states = self.values[sample, : self.n]
        self.ends = _ends(states, self.range)
        self.is_stop = (states[:, None] == self.ends).sum(axis=0) > 1
        # A state that is rounded, or mostly still, may move by its least step at any time.
        steps = np.diff(np.sort(targets, axis=0), axis=0)
        least = np.maximum(3 * steps.min(axis=0, where=steps > 0, initial=1), _RESOLVED)
        both = np.c_[design, targets]
        kept = (np.abs(both) < _GROSS).all(axis=1)
        for _ in range(_ROUNDS):
            if kept.sum() < fewest:
                return False
            # A row that is alone in its direction would be fitted exactly, however wrong it is.
            directions, sizes, _ = svd(both[kept], full_matrices=False)
            leverage = np.square(directions[:, sizes > _DEPENDENT * sizes[0]]).sum(axis=1)
            kept[kept] = leverage < max(_LEVERAGE, 3 * leverage.mean())
            self.weights = lstsq(design[kept], targets[kept], rcond=_DEPENDENT)[0]
            errors = np.abs(design @ self.weights - targets)
            self.limit = np.maximum(_SURPRISING * np.quantile(errors, _USUAL, axis=0), least)
            kept &= (errors < self.limit).all(axis=1)
        return True

    def _scaled(self, rows: Array | int) -> Array:
        return (self.values[rows] - self.centre) / self.range

    def _design(self, rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), *(self._scaled(rows + lag) for lag in range(-self.history, 0))])

    def _residuals(self, rows: Array) -> Array:
        """In units of the limit."""
        return (self._scaled(rows)[:, : self.n] - self._design(rows) @ self.weights) / self.limit

    def surprises(self, among: Array) -> list[int]:
        blocks = np.array_split(among, 1 + len(among) // _BLOCK)
        return np.concatenate([rows[(np.abs(self._residuals(rows)) > 1).any(axis=1)] for rows in blocks]).tolist()

    def culprits(self, row: int) -> Cells:
        """The wild cells behind the surprise at this row, if any are."""
        oldest = row - self.history
        ahead = int(np.append(self.linked[row : row + _LONGEST_RUN + self.history], False).argmin())
        seen = self._residuals(row + np.arange(ahead + 1))
        column = int(np.abs(seen[0]).argmax())

        def is_within(factor: float, others: Array) -> bool:
            return abs(seen[0, column]) < factor * np.median(np.abs(self._residuals(others)[:, column]))

        is_first = not oldest or not self.linked[oldest - 1]  # the rows before it were never predicted
        index = np.searchsorted(self.rows, row)
        around = self.rows[index + self.history + 1 :][:_AROUND] if is_first else self.rows[:index][-_AROUND:]
        if len(around) and is_within(_ABOVE_THOSE, around):
            return []  # the model is poor hereabouts
        window = np.arange(oldest, row + 1)
        sizes = np.abs(self._scaled(window))
        if gross := np.argwhere((sizes > _GROSS) & (sizes.min(axis=0) < _GROSS)).tolist():
            lag, signal = gross[0]
            return self._gross_run(oldest + lag, signal)
        if self._meets_a_stop(window) or is_within(_ABOVE_ALIKE, self._most_alike(row)):
            return []
        if not ahead:
            return [(row, column)]

        # Which cells, were they wrong, would explain the residuals? A kick would explain the first alone.
        def unexplained(cells: Cells) -> float:
            effects = np.column_stack([self._effect(each - oldest, state, len(seen)) for each, state in cells])
            left = seen.ravel() - effects @ lstsq(effects, seen.ravel())[0]
            return norm(left) / norm(seen[1:] if cells[0][0] == row else seen).clip(1e-300)

        singles = [[(each, state)] for each in range(oldest if is_first else row, row + 1) for state in range(self.n)]
        runs = [[(row + k, column) for k in range(run)] for run in range(2, min(_LONGEST_RUN, ahead) + 1)]
        return next((cells for cells in [min(singles, key=unexplained), *runs] if unexplained(cells) < _LEFT), [])

    def _meets_a_stop(self, rows: Array) -> bool:
        states = self.values[rows, : self.n]
        within = np.array_equal(states.clip(*self.ends), states)
        return within and ((states[:, None] == self.ends) & self.is_stop).any()

    def _most_alike(self, row: int) -> Array:
        distances = norm(self.design - self._design(np.array([row])), axis=1)
        distances[np.abs(self.sample - row) <= _AROUND] = np.inf
        return self.sample[np.argpartition(distances, _ALIKE)[:_ALIKE]]

    def _effect(self, row: int, state: int, count: int) -> Array:
        """On `count` rows of residuals, flat, of an error of 1 in one cell. Its row counts from their first history."""
        errors = np.zeros((self.history + count, len(self.range)))
        errors[row, state] = 1
        past = np.hstack([errors[lag : lag + count] for lag in range(self.history)])
        return np.ravel((errors[self.history :, : self.n] - past @ self.weights[1:]) / self.limit)

    def _gross_run(self, row: int, column: int) -> Cells:
        """It lasts until the value is an ordinary one again. A long one that keeps changing may be the real thing."""
        end = row + 1
        while (goes_on := self.linked[end - 1 : end].any()) and abs(self._scaled(end)[column]) > _GROSS:
            end += 1
        stuck = np.ptp(self.values[row:end, column]) == 0
        returns = goes_on and end - row <= _LONGEST_RUN
        return [(each, column) for each in range(row, end)] if stuck or returns else []
