"""The dead times and the orders of a state's linear equation, by the information criterion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.armax.equation import Equation, Sample, linear_regressors
from koopmanrl.models.armax.likelihood import (
    deviance_of_subsets,
    deviation,
    least_squares,
    noise_with_roots,
    whitened,
    with_order,
)

Taps = tuple[range, ...]

HIGHEST_ORDER = 8
_PATIENCE = 2  # orders that are tried beyond the best
# First guesses of the noise: the distances below 1 of the plant's poles, and of the root that belongs to the load.
_POLES, _LOADS = (1.0, 0.4, 0.15, 0.05), (0.3, 0.01)
_ROUNDS, _QUICK_ROUNDS = 15, 4
_PRICE_OF_DELAY = 2.0  # in coefficients


def best_of(equations: list[Equation]) -> Equation:
    return min(equations, key=lambda equation: equation.criterion)


def scanned_dead_times(sample: Sample) -> list[list[int]]:
    """For each state and each input, the dead time with which an equation of second order fits best."""
    n, order = sample.n, min(2, sample.reach)
    everything = [range(order)] * n + [range(sample.reach)] * (sample.width - n)
    table = sample.columns([*linear_regressors(everything), *linear_regressors([range(-1, 0)] * n)])
    ends, span, found = np.cumsum([len(lags) for lags in everything]), min(order + 1, sample.reach), []
    for noise in _guesses(sample, order):
        *blocks, targets = np.split(whitened(table, noise, sample.ages), ends)
        found.append([_scan(blocks[:n], blocks[n:], target, span, sample.price) for target in targets])
    return [min(of_state)[1] for of_state in zip(*found, strict=True)]


def _scan(states: list[Array], inputs: list[Array], target: Array, span: int, price: float) -> tuple[float, list[int]]:
    """The least deviance and its dead times. Each input is moved in turn, with the others where they are."""
    dead = [0] * len(inputs)
    for turn, i in enumerate([*range(len(inputs)), *range(len(inputs) - 1)]):
        if turn == len(inputs) and not any(dead):
            break
        others = [block[dead[j] :][:span] for j, block in enumerate(inputs) if j != i]
        deviances = _deviances(np.vstack(states + others), inputs[i], target, span)
        deviances[1:] += _PRICE_OF_DELAY * price
        dead[i] = int(deviances.argmin())
    return deviances.min(), dead


def _deviances(known: Array, lagged: Array, target: Array, span: int) -> Array:
    """Of least squares on the `known` columns and on each run of `span` of the `lagged` ones."""
    basis = np.linalg.qr(known.T)[0]
    lagged, target = lagged - lagged @ basis @ basis.T, target - target @ basis @ basis.T
    runs = np.lib.stride_tricks.sliding_window_view(lagged, span, axis=0).swapaxes(1, 2)
    grams, moments = np.vecdot(runs[:, :, None], runs[:, None]), np.vecdot(runs, target)
    explained = np.einsum("ri,rij,rj->r", moments, np.linalg.pinv(grams, hermitian=True), moments)
    return len(target) * np.log(np.maximum(deviation(target) ** 2 - explained / len(target), 1e-14))


def _guesses(sample: Sample, order: int) -> Iterator[Array]:
    for pole in _POLES:
        for load in [[each] for each in _LOADS] if sample.differenced else [[]]:
            yield noise_with_roots(np.array([pole] * order + load))


class OrderSearch:
    """From the first order upwards, with the lags of each input moved and trimmed for as long as that pays."""

    def __init__(self, sample: Sample, state: int, highest: int, earliest: Sequence[int]) -> None:
        """No input acts sooner than its `earliest`."""
        self._sample, self._state, self._highest = sample, state, highest
        self._earliest = [*[0] * sample.n, *earliest]
        self._tried: dict[tuple[Taps, int], Equation] = {}

    def leaders(self, dead_time: list[int]) -> list[Equation]:
        """The best equation of each order that was tried."""
        sample, found = self._sample, list[Equation]()
        full = None
        for order in range(1, self._highest + 1):
            span = min(order + 1, self._highest)
            taps = (*[range(order)] * sample.n, *(range(dead, min(dead + span, sample.reach)) for dead in dead_time))
            if found and 3 * (sum(map(len, taps)) + order) > len(sample.rows):
                break
            full = self._descend(self._first(taps, order, full), self._shifted)
            hopeless = found and full.fit.deviance + sample.price > best_of(found).fit.deviance
            found.append(self._pruned(full) if hopeless else self._descend(self._pruned(full), self._neighbours))
            dead_time = [lags.start for lags in full.taps[sample.n :]]
            if order - 1 - found.index(best_of(found)) >= _PATIENCE:
                break
        return found

    def _first(self, taps: Taps, order: int, lower: Equation | None) -> Equation:
        """The likelihood has several peaks, so it is climbed from the best guess and from the order below."""
        sample = self._sample
        table = sample.table(self._state, linear_regressors(taps))
        fits = [least_squares(table, noise, sample.ages) for noise in _guesses(sample, order)]
        starts = [min(fits, key=lambda fit: fit.deviance)]
        if lower:
            starts.append(replace(lower.fit, noise=with_order(lower.fit.noise, order + sample.differenced)))
        best = best_of([Equation(sample, self._state, taps, (), fit).refitted(_ROUNDS) for fit in starts])
        return self._tried.setdefault((taps, len(best.fit.noise)), best)

    def _with_taps(self, equation: Equation, taps: Taps) -> Equation:
        if (key := (taps, len(equation.fit.noise))) not in self._tried:
            self._tried[key] = replace(equation, taps=taps).refitted(_QUICK_ROUNDS)
        return self._tried[key]

    def _descend(self, equation: Equation, moves: Callable[[Taps], Iterator[Taps]]) -> Equation:
        while True:
            trials = (self._with_taps(equation, taps) for taps in moves(equation.taps))
            better = next((trial for trial in trials if trial.criterion < equation.criterion), None)
            if better is None:
                return equation
            equation = better

    def _pruned(self, equation: Equation) -> Equation:
        """Without the taps that plainly do nothing, which shows without fitting the noise again."""
        deviance = deviance_of_subsets(equation.table, equation.fit.noise, self._sample.ages)

        def criterion(taps: Taps) -> float:
            kept = np.array([lag in lags for lags, every in zip(taps, equation.taps, strict=True) for lag in every])
            return deviance(kept) + self._sample.price * kept.sum()

        best = equation.taps
        while (trial := min([best, *self._shorter(best)], key=criterion)) is not best:
            best = trial
        return self._with_taps(equation, best)

    def _changed(self, taps: Taps, columns: Iterable[int], changes: list[tuple[int, int]]) -> Iterator[Taps]:
        for column in columns:
            for first, last in changes:
                lags = range(taps[column].start + first, taps[column].stop + last)
                within = self._earliest[column] <= lags.start <= lags.stop <= self._sample.reach
                if within and len(lags) <= self._highest:
                    yield (*taps[:column], lags, *taps[column + 1 :])

    def _shifted(self, taps: Taps) -> Iterator[Taps]:
        return self._changed(taps, range(self._sample.n, len(taps)), [(-1, -1), (1, 1)])

    def _shorter(self, taps: Taps) -> Iterator[Taps]:
        n = self._sample.n
        yield from self._changed(taps, [column for column in range(n) if column != self._state], [(0, -1)])
        yield from self._changed(taps, range(n, len(taps)), [(0, -1), (1, 0)])

    def _neighbours(self, taps: Taps) -> Iterator[Taps]:
        inputs = range(self._sample.n, len(taps))
        return self._changed(taps, inputs, [(-1, -1), (1, 1), (0, -1), (1, 0), (-1, 0), (0, 1)])
