"""The dead times and the orders of a state's linear equation, by the information criterion."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.armax.equation import Equation, Sample, Taps, linear_regressors
from koopmanrl.models.armax.likelihood import (
    deviance_of_subsets,
    deviation,
    least_squares,
    noise_with_roots,
    whitened,
    with_order,
)

HIGHEST_ORDER = 8
_PATIENCE = 2  # orders that are tried beyond the best
# First guesses of the noise: the distances below 1 of the plant's poles, and of the root of a drifting disturbance.
_POLES = (1.0, 0.4, 0.15, 0.05)
_DRIFTS = (0.3, 0.01)
_ROUNDS = 15
_QUICK_ROUNDS = 4
_PRICE_OF_DELAY = 2.0  # in coefficients

Change = tuple[int, int]  # of the first and of the last lag of a column
_SHIFTS = [(-1, -1), (1, 1)]
_TRIMS = [(0, -1), (1, 0)]
_EXTENSIONS = [(-1, 0), (0, 1)]


def best_of(equations: list[Equation]) -> Equation:
    return min(equations, key=lambda equation: equation.criterion)


def scanned_dead_times(sample: Sample) -> list[list[int]]:
    """For each state and each input, the dead time with which an equation of second order fits best."""
    n = sample.n
    order = min(2, sample.reach)
    everything = [range(order)] * n + [range(sample.reach)] * (sample.width - n)
    table = sample.columns([*linear_regressors(everything), *linear_regressors([range(-1, 0)] * n)])
    ends = np.cumsum(list(map(len, everything)))
    span = min(order + 1, sample.reach)
    found = []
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
    lagged = lagged - lagged @ basis @ basis.T
    target = target - target @ basis @ basis.T
    runs = np.lib.stride_tricks.sliding_window_view(lagged, span, axis=0).swapaxes(1, 2)
    grams = np.vecdot(runs[:, :, None], runs[:, None])
    moments = np.vecdot(runs, target)
    explained = np.einsum("ri,rij,rj->r", moments, np.linalg.pinv(grams, hermitian=True), moments)
    return len(target) * np.log(np.maximum(deviation(target) ** 2 - explained / len(target), 1e-14))


def _guesses(sample: Sample, order: int) -> list[Array]:
    if sample.differenced:
        return [noise_with_roots([pole] * order + [drift]) for pole in _POLES for drift in _DRIFTS]
    return [noise_with_roots([pole] * order) for pole in _POLES]


class OrderSearch:
    """From the first order upwards, with the lags of each input moved and trimmed for as long as that pays."""

    def __init__(self, sample: Sample, state: int, highest: int, earliest: Sequence[int]) -> None:
        """No input acts sooner than its `earliest`."""
        self._sample = sample
        self._state = state
        self._highest = highest
        self._inputs = range(sample.n, sample.width)
        self._earliest = [*[0] * sample.n, *earliest]
        self._tried: dict[tuple[Taps, int], Equation] = {}

    def leaders(self, dead_time: list[int]) -> list[Equation]:
        """The best equation of each order that was tried."""
        sample = self._sample
        found: list[Equation] = []
        full = None
        for order in range(1, self._highest + 1):
            span = min(order + 1, self._highest)
            taps = (*[range(order)] * sample.n, *(range(dead, min(dead + span, sample.reach)) for dead in dead_time))
            if found and 3 * (sum(map(len, taps)) + order) > len(sample.rows):
                break
            full = self._descend(self._first(taps, order, full), _SHIFTS)
            hopeless = found and full.fit.deviance + sample.price > best_of(found).fit.deviance
            found.append(self._descend(self._pruned(full), [] if hopeless else _SHIFTS + _TRIMS + _EXTENSIONS))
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

    def _descend(self, equation: Equation, changes: list[Change]) -> Equation:
        """Take the first change to an input's lags that pays, and so on."""
        for taps in self._changed(equation.taps, self._inputs, changes):
            trial = self._with_taps(equation, taps)
            if trial.criterion < equation.criterion:
                return self._descend(trial, changes)
        return equation

    def _pruned(self, equation: Equation) -> Equation:
        """Without the taps that plainly do nothing, which shows without fitting the noise again."""
        deviance = deviance_of_subsets(equation.table, equation.fit.noise, self._sample.ages)

        def criterion(taps: Taps) -> float:
            kept = [lag in lags for lags, every in zip(taps, equation.taps, strict=True) for lag in every]
            return deviance(kept) + self._sample.price * sum(kept)

        best = equation.taps
        while (trial := min([best, *self._shorter(best)], key=criterion)) is not best:
            best = trial
        return self._with_taps(equation, best)

    def _changed(self, taps: Taps, columns: Iterable[int], changes: list[Change]) -> Iterator[Taps]:
        for column in columns:
            for first, last in changes:
                lags = range(taps[column].start + first, taps[column].stop + last)
                within = self._earliest[column] <= lags.start <= lags.stop <= self._sample.reach
                if within and len(lags) <= self._highest:
                    yield (*taps[:column], lags, *taps[column + 1 :])

    def _shorter(self, taps: Taps) -> Iterator[Taps]:
        other_states = [column for column in range(self._sample.n) if column != self._state]
        yield from self._changed(taps, other_states, _TRIMS[:1])
        yield from self._changed(taps, self._inputs, _TRIMS)
