"""The equation of one state, and the rows that it is fitted on. All is in scaled units."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.data.segments import ages
from koopmanrl.models.armax.likelihood import Fit, maximum_likelihood
from koopmanrl.models.held_out import typical_length

Tap = tuple[int, int]  # a column of the log, and how many rows back it is read
Term = tuple[Tap, ...]  # a product of taps
Polynomial = dict[Term, float]  # a weighted sum of terms. As a regressor, it has one coefficient.
Taps = tuple[range, ...]  # the lags at which each column enters linearly

_LONG = 50  # rows of a segment. Shorter ones cannot show their own disturbance, and are taken to share a constant one.
# A coefficient has the price of the Bayesian information criterion, but must also gain this share of the
# variance: in a long log, poles and zeros that nearly cancel would else be added to mimic friction and the like.
_WORTH = 0.01
_OF_CURVE = 2.0  # times the criterion's price, for a nonlinear one: many are tried, so one would win by chance


def linear_regressors(taps: Sequence[range]) -> list[Polynomial]:
    """`taps` holds the lags of each column."""
    return [{((column, lag),): 1.0} for column, lags in enumerate(taps) for lag in lags]


class Sample:
    """The steps of a scaled log that have `reach` rows behind them, so that all equations are compared on the same."""

    def __init__(self, log: Log, reach: int) -> None:
        self.n = log.states.shape[1]
        self.reach = reach
        self.differenced = typical_length(log) >= _LONG
        self._columns = np.hstack([log.states, log.actions]).T.copy()
        self.width = len(self._columns)
        self.rows = usable_rows(log, reach + self.differenced)
        self.ages = ages(np.diff(self.rows, prepend=-2) > 1)
        bayesian = np.log(max(len(self.rows), 2))
        self.price = max(bayesian, _WORTH * len(self.rows))
        self.price_of_curve = max(self.price, _OF_CURVE * bayesian)
        self._cache: dict[Term, Array] = {}

    def lagged(self, column: int, lag: int) -> Array:
        return self._columns[column, self.rows - lag]

    def values(self, term: Term, back: int = 0) -> Array:
        return np.prod([self.lagged(column, lag + back) for column, lag in term], axis=0)

    def columns(self, regressors: Sequence[Polynomial]) -> Array:
        """(regressors, rows), without their level, which the disturbance sets."""
        return np.array([sum(weight * self._change(term) for term, weight in each.items()) for each in regressors])

    def table(self, state: int, regressors: Sequence[Polynomial]) -> Array:
        """The regressors, and last the next state."""
        return self.columns([*regressors, {((state, -1),): 1.0}])

    def _change(self, term: Term) -> Array:
        if term not in self._cache:
            values = self.values(term)
            self._cache[term] = values - (self.values(term, 1) if self.differenced else values.mean())
        return self._cache[term]


@dataclass(frozen=True)
class Equation:
    sample: Sample
    state: int
    taps: Taps
    curves: tuple[Polynomial, ...]  # the nonlinear regressors
    fit: Fit

    @property
    def regressors(self) -> list[Polynomial]:
        return [*linear_regressors(self.taps), *self.curves]

    @property
    def table(self) -> Array:
        return self.sample.table(self.state, self.regressors)

    @property
    def criterion(self) -> float:
        """The less the better."""
        linear = sum(map(len, self.taps)) + len(self.fit.noise)
        return self.fit.deviance + self.sample.price * linear + self.sample.price_of_curve * len(self.curves)

    def linear_coefficients(self, column: int) -> Array:
        """Of this column's lags."""
        return self.fit.coefficients[sum(map(len, self.taps[:column])) :][: len(self.taps[column])]

    def refitted(self, rounds: int, shift: Array | float = 0.0) -> Equation:
        return replace(self, fit=maximum_likelihood(self.table, self.fit.noise, self.sample.ages, rounds, shift))

    def polynomial(self) -> Polynomial:
        """The coefficient of each term in the next state. The constant is that of the log's mean disturbance."""
        terms: Polynomial = defaultdict(float)
        for regressor, coefficient in zip(self.regressors, self.fit.coefficients, strict=True):
            for term, weight in regressor.items():
                terms[term] += weight * coefficient
        explained = sum(coefficient * self.sample.values(term).mean() for term, coefficient in terms.items())
        return {(): self.sample.lagged(self.state, -1).mean() - explained, **terms}
