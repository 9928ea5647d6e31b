"""Rows that cannot be what the system did: a wild value, a frozen sensor, or a row that was logged twice."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some

_HISTORY, _FEWEST_PER_UNKNOWN, _ROWS, _BLOCK = 2, 8, 20_000, 1 << 18
_GROSS = 10.0  # a value so many times the usual range beyond it is not fitted
_ROUNDS, _ALONE, _DEPENDENT = 3, 0.15, 1e-6  # of the fit; a row's leverage; a direction's size
_USUAL, _SURPRISING = 0.9, 7.0  # a miss is a surprise at so many times this quantile of them...
_AROUND, _ABOVE_THOSE = 8, 8.0  # ...and so many times the median of so many rows before it
_ALIKE, _ABOVE_ALIKE = 5, 4.0  # ...and so many times that of so many rows elsewhere that are most like it
_NEAR = 0.05  # of a range
_RESOLVED = 1e-3  # of a state's range: a smaller miss is no surprise, however exact the rest
_LONGEST_RUN, _LEFT = 5, 0.25  # so many wild cells in a row at most, which explain all but this share of the misses
_MOST_SURPRISES = 20_000  # that are looked into
_ODD_STARTS = 0.05  # if more stretches than this share begin with a surprise, that is how they begin
_MOVING = 5.0  # of a state's resolution: so fast, it does not stand still for one row
_FROZEN, _RARE = 8, 4.0  # a frozen reading lasts so many rows, and so many times as long as nearly all others
_CATCHING_UP = 4.0  # it ends with so many times the steps that follow...
_PUSHED = 0.5  # ...or an action moves by so many deviations meanwhile...
_FEW = 5  # ...and there are no more such runs than this. Friction makes many.


def frozen_runs(values: Array, n: int, linked: Array) -> list[tuple[int, int, int]]:
    """The first row, the row after the last, and the column of each run of one value that the system did not make."""
    found, actions = [], values[:, n:]
    for column, readings in enumerate(values[:, :n].T):
        starts = np.flatnonzero(np.insert((readings[1:] != readings[:-1]) | ~linked, 0, True))
        lengths = np.diff(starts, append=len(readings))
        long = lengths >= max(_FROZEN, _RARE * np.quantile(lengths, 0.95, method="lower"))
        long &= (readings[starts] > np.nanmin(readings)) & (readings[starts] < np.nanmax(readings))  # not at a stop
        for start, stop in np.c_[starts, starts + lengths][long].tolist():
            pushed = long.sum() <= _FEW and _ignores_a_push(readings, actions, start, stop)
            if pushed or (start and linked[start - 1] and _catches_up(readings, linked, stop)):
                found.append((start, stop, column))
    return sorted(found)


def _catches_up(readings: Array, linked: Array, stop: int) -> bool:
    steps = np.abs(np.diff(readings[stop - 1 : stop + _AROUND]))
    if len(steps) < 3 or not linked[stop - 1]:
        return False
    resolution = np.nanmin(np.diff(np.unique(readings[max(0, stop - 1000) : stop + 1000])))
    return bool(steps[0] > _CATCHING_UP * max(np.median(steps[1:]), steps[1], resolution))


def _ignores_a_push(readings: Array, actions: Array, start: int, stop: int) -> bool:
    """For much longer than the readings elsewhere take to answer that action."""
    steps = np.nan_to_num(np.diff(readings[:_ROWS]))
    for action in actions.T:
        pushed = np.abs(action[start:stop] - action[start]) > _PUSHED * np.nanstd(action)
        waited, moves = int(np.logical_or.accumulate(pushed).sum()), np.nan_to_num(np.diff(action[:_ROWS]))
        answers = [abs(steps[lag:] @ moves[: len(moves) - lag]) for lag in range(min(waited + 2, len(moves)))]
        if waited > 2 * np.argmax(answers) + _FROZEN // 2:
            return True
    return False


def doubled_rows(values: Array, n: int, time: Array | None, linked: Array) -> Array:
    """Which rows repeat the one before, stamp and all. `linked` says which rows may lead to the next."""
    same = linked & (values[1:] == values[:-1]).all(axis=1)
    if time is not None:
        repeats = linked & (time[1:] == time[:-1])
        same &= repeats
        if same.sum() == repeats.sum():  # no other stamp repeats, so they are not merely rounded
            return np.insert(same, 0, False)
    if not same.any():
        return np.insert(same, 0, False)
    steps = np.abs(np.diff(values[:, :n], axis=0))
    steps = (steps / np.where(steps > 0, steps, np.inf).min(axis=0)).max(axis=1)  # in each state's resolution
    moving = np.zeros_like(same)
    moving[1:-1] = (np.minimum(steps[:-2], steps[2:]) > _MOVING) & linked[:-2] & linked[2:]
    # Rounded noise repeats a row now and then, but more often it comes near to that. And where every other row is a
    # copy, the logger is simply quicker than the sensors.
    near, same = moving & (steps < 1.5) & ~same, moving & same
    return np.insert(same & (near.sum() - 1 < same.sum() < len(values) / 4), 0, False)


def wild_cells(values: Array, n: int, linked: Array) -> list[tuple[int, int]]:
    """The row and the column of each value that a linear model of the rest cannot account for.

    A real kick surprises the model too, but then the system goes on from it. After a wild value it is back on its way.
    """
    judge, wild = _Judge(values, n, linked, _HISTORY), list[tuple[int, int]]()
    if not judge.fit():
        return wild
    for row in judge.surprises(judge.rows)[:_MOST_SURPRISES].tolist():
        if not wild or row > wild[-1][0] + _HISTORY or not linked[wild[-1][0] : row].all():
            wild += judge.culprits(row)
    # Where one row says all, that model ignores the one before it, and so a stretch's first row needs another look.
    seconds = np.flatnonzero(linked & ~np.insert(linked[:-1], 0, False)) + 1
    known = [row for row, _ in wild]
    seconds = seconds[~np.isin(seconds[:, None] + [-1, 0, 1], known).any(axis=1)]
    if len(seconds) and (judge := _Judge(values, n, linked, 1)).fit():
        surprises = judge.surprises(seconds)
        if len(surprises) <= 1 + _ODD_STARTS * len(seconds):
            wild += [cell for row in surprises.tolist() for cell in judge.culprits(row)]
    return sorted(wild)


def _ends_and_stops(states: Array, ranges: Array) -> tuple[Array, Array]:
    """(2, n): the least and the greatest value that others come near to, and whether it is met again and again."""
    ends = np.empty((2, len(ranges)))
    for i, column in enumerate(states.T):
        values = np.unique(column)
        near = np.flatnonzero(np.diff(values) < _NEAR * ranges[i])
        ends[:, i] = values[[near[0], near[-1] + 1]] if len(near) else values[[0, -1]]
    return ends, (states[:, None] == ends).sum(axis=0) > 1


class _Judge:
    def __init__(self, values: Array, n: int, linked: Array, history: int) -> None:
        self._values, self._n, self._linked, self._history = values, n, linked, history
        whole = np.convolve(linked, np.ones(history, int))[: len(linked)] == history
        self.rows = np.flatnonzero(whole) + 1  # those that can be predicted

    def fit(self) -> bool:
        """Whether there are rows enough."""
        sample = some(self.rows, _ROWS)
        fewest = _FEWEST_PER_UNKNOWN * (1 + self._history * self._values.shape[1])
        if len(sample) < fewest:
            return False
        low, self._centre, high = np.quantile(self._values[sample - 1], [0.05, 0.5, 0.95], axis=0)
        self._range = np.where(high > low, high - low, np.ptp(self._values[sample - 1], axis=0) + 1e-300)
        design, targets = self._design(sample), self._scaled(sample)[:, : self._n]
        self._sample, self._sampled = sample, design
        self._ends, self._stops = _ends_and_stops(self._values[sample, : self._n], self._range[: self._n])
        kept = (np.abs(np.hstack([design, targets])) < _GROSS).all(axis=1)
        for _ in range(_ROUNDS):
            if kept.sum() < fewest:
                return False
            # A row that is alone in its direction would be fitted exactly, however wrong it is.
            directions, sizes, _ = np.linalg.svd(np.hstack([design, targets])[kept], full_matrices=False)
            leverage = np.square(directions[:, sizes > _DEPENDENT * sizes[0]]).sum(axis=1)
            kept[kept] = leverage < max(_ALONE, 3 * leverage.mean())
            self._weights = np.linalg.lstsq(design[kept], targets[kept], rcond=_DEPENDENT)[0]
            misses = np.abs(design @ self._weights - targets)
            # A state that is rounded, or mostly still, may move by its least step at any time.
            steps = np.abs(np.diff(np.sort(targets, axis=0), axis=0))
            resolution = np.where(steps > 0, steps, np.inf).min(axis=0).clip(max=1)
            self._limit = np.maximum(
                _SURPRISING * np.quantile(misses, _USUAL, axis=0), np.maximum(3 * resolution, _RESOLVED)
            )
            kept &= (misses < self._limit).all(axis=1)
        return True

    def _scaled(self, rows: Array) -> Array:
        return np.asarray((self._values[rows] - self._centre) / self._range)

    def _design(self, rows: Array) -> Array:
        past = self._scaled(rows[:, None] + np.arange(-self._history, 0))
        return np.c_[np.ones(len(rows)), past.reshape(len(rows), self._history * len(self._range))]

    def _misses(self, rows: Array) -> Array:
        """In limits."""
        return np.asarray((self._scaled(rows)[:, : self._n] - self._design(rows) @ self._weights) / self._limit)

    def surprises(self, among: Array) -> Array:
        blocks = np.split(among, range(_BLOCK, len(among), _BLOCK))
        return np.concatenate([rows[(np.abs(self._misses(rows)) > 1).any(axis=1)] for rows in blocks])

    def culprits(self, row: int) -> list[tuple[int, int]]:
        """The wild cells behind the surprise at this row, if any are."""
        n, misses = self._n, self._misses(np.array([row]))[0]
        column, index = int(np.abs(misses).argmax()), int(np.searchsorted(self.rows, row))
        first = (
            row == self._history or not self._linked[row - self._history - 1]
        )  # the rows before it were never predicted
        around = (
            self.rows[index + self._history + 1 :][:_AROUND] if first else self.rows[max(0, index - _AROUND) : index]
        )
        if len(around) and abs(misses[column]) < _ABOVE_THOSE * np.median(np.abs(self._misses(around)[:, column])):
            return []  # the model is poor hereabouts
        past = np.abs(self._scaled(np.arange(row - self._history, row + 1)))
        if len(gross := np.argwhere((past > _GROSS) & (past.min(axis=0) < _GROSS))):
            return self._gross_run(row - self._history + int(gross[0, 0]), int(gross[0, 1]))
        if self._is_usual(row, column, misses[column]):
            return []
        ahead = int(np.append(self._linked[row : row + _LONGEST_RUN + self._history], False).argmin())
        if not ahead:
            return [(row, column)]

        # Which cells, were they wrong, would explain the misses? A kick would explain the first alone.
        seen = self._misses(row + np.arange(ahead + 1))

        def unexplained(cells: list[tuple[int, int]]) -> float:
            effects = np.column_stack([self._effect(each - row, state, len(seen)) for each, state in cells])
            left = seen.ravel() - effects @ np.linalg.lstsq(effects, seen.ravel())[0]
            return float(np.linalg.norm(left) / np.linalg.norm(seen[1:] if cells[0][0] == row else seen).clip(1e-300))

        earliest = row - self._history if first else row
        suspects = [[(each, state)] for each in range(earliest, row + 1) for state in range(n)]
        runs = [[(row + k, column) for k in range(run)] for run in range(2, min(_LONGEST_RUN, ahead) + 1)]
        return next((cells for cells in [min(suspects, key=unexplained), *runs] if unexplained(cells) < _LEFT), [])

    def _is_usual(self, row: int, column: int, miss: float) -> bool:
        """Whether the system may really do this there: it has met a stop, or like rows elsewhere are missed too."""
        states = self._values[row - self._history : row + 1, : self._n]
        within = (states >= self._ends[0]) & (states <= self._ends[1])
        if within.all() and ((states[:, None] == self._ends) & self._stops).any():
            return True
        distances = np.square(self._sampled - self._design(np.array([row]))).sum(axis=1)
        distances[np.abs(self._sample - row) <= _AROUND] = np.inf
        alike = self._sample[np.argpartition(distances, _ALIKE)[:_ALIKE]]
        return bool(abs(miss) < _ABOVE_ALIKE * np.median(np.abs(self._misses(alike)[:, column])))

    def _effect(self, row: int, state: int, count: int) -> Array:
        """On the misses of the rows 0 to `count` − 1, flat, of an error of 1 in one cell."""
        errors = np.zeros((self._history + count, len(self._range)))
        errors[self._history + row, state] = 1
        past = errors[np.arange(count)[:, None] + np.arange(self._history)].reshape(count, -1)
        return np.ravel((errors[self._history :, : self._n] - past @ self._weights[1:]) / self._limit)

    def _gross_run(self, row: int, column: int) -> list[tuple[int, int]]:
        """It lasts until the value is an ordinary one again. A long one that keeps changing may be the real thing."""
        end = row + 1
        while end < len(self._values) and self._linked[end - 1] and abs(self._scaled(np.array(end))[column]) > _GROSS:
            end += 1
        stuck = np.ptp(self._values[row:end, column]) == 0
        returns = end < len(self._values) and self._linked[end - 1] and end - row <= _LONGEST_RUN
        return [(each, column) for each in range(row, end)] if stuck or returns else []
