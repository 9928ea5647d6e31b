"""The best linear law in the model, over whole episodes.

Gradients through a few imagined steps miss what pays only much later, and find high gains slowly. A linear law has few
enough numbers to be searched for without them.
"""

import math
from collections.abc import Iterator

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.learning.world import Act
from koopmanrl.models.local import linear_law, linear_step, nearness
from koopmanrl.trials.dream import DTYPE, Dream

_POPULATION, _ELITE, _STARTS = 48, 16, 2  # laws of a generation, those that are kept, and the episodes of each
_HORIZON, LONG_HORIZON = 120, 500  # imagined steps
_MISLED = 0.3  # the search's horizon doubles when the long one finds its law so much worse
_CHECKED = 8  # laws along the way, and the episodes of each
_REFRESH = 0.01  # of the first covariance, added in every round, since the model has changed
_NEAR_A_REGULATOR = 0.1  # of its typical gain: the spread with which the search goes on from one
# The regulators that are tried: how many of the coordinates that move least near the starts they leave out (a cosine
# beside its sine has no first-order meaning, and would seem unstable), and what an action costs.
_LEFT_OUT, _ACTION_PRICES = (0, 1, 2, 3, 4, 6), (1, 10, 100, 1000)
_NEAR_SHARE = 0.02  # of the rows, for the local linear model


class LinearSearch:
    """An evolution strategy for a = tanh(law·(1, e)), where e is the state in `units` about the mean start."""

    def __init__(self, units: Standardiser, m: int) -> None:
        self.units, self.law = units, np.zeros((m, 1 + len(units.scale)))
        self._first = np.eye(self.law.size) / self.law.shape[1]
        self._covariance, self._horizon = self._first, _HORIZON

    def imagined(self, dream: Dream, laws: Array | None = None) -> Act:
        """Each of the laws (count, m, 1 + n), or else the present one, on an equal part of the batch."""
        change = np.diag([1.0, *dream.states.scale / self.units.scale])
        change[1:, 0] = self.units(dream.states.centre)
        scaled = ((self.law[None] if laws is None else laws) @ change).astype(DTYPE)
        bias, gain = scaled[..., :1], np.ascontiguousarray(scaled[..., 1:])

        def act(z: Array, a: Array, _: int) -> None:
            outputs = gain @ z.reshape(len(z), len(gain), -1).swapaxes(0, 1) + bias
            np.tanh(outputs.swapaxes(0, 1), out=a.reshape(len(a), len(gain), -1))

        return act

    def _costs(self, dream: Dream, laws: Array, starts: int, horizon: int, rng: np.random.Generator) -> Array:
        z = np.tile(dream.starts[rng.integers(len(dream.starts), size=starts)].T, len(laws))
        costs = dream.episode_costs(self.imagined(dream, laws), z, horizon, rng, copies=len(laws))
        return np.asarray(costs.reshape(len(laws), -1).mean(axis=1))

    def consider_regulators(self, dream: Dream, rng: np.random.Generator) -> None:
        """Go on from a regulator that holds the system near its starts, if one beats the present law."""
        laws = np.array([self.law, *_regulators(dream, self.units)])
        if best := int(self._costs(dream, laws, 2 * _STARTS, self._horizon, rng).argmin()):
            self.law = laws[best]
            self._covariance = _NEAR_A_REGULATOR**2 * np.diag(self.law.ravel() ** 2)

    def search(self, dream: Dream, generations: int, rng: np.random.Generator) -> None:
        weights = np.log((_ELITE + 0.5) / np.arange(1, _ELITE + 1))
        weights /= weights.sum()
        rate = min(0.3, 9 / self.law.size**1.3)  # more numbers need more generations to show their covariance
        self._covariance = self._covariance + _REFRESH * self._first
        laws, generations = [self.law], math.ceil(generations * _HORIZON / self._horizon)
        for _ in range(generations):
            moves = rng.standard_normal((_POPULATION // 2, self.law.size)) @ np.linalg.cholesky(self._covariance).T
            moves = np.vstack([moves, -moves])
            costs = self._costs(dream, self.law + moves.reshape(-1, *self.law.shape), _STARTS, self._horizon, rng)
            elite = moves[np.argsort(costs, kind="stable")[:_ELITE]]
            step = weights @ elite
            self.law = self.law + step.reshape(self.law.shape)
            seen = elite.T * weights @ elite + np.outer(step, step) / 2
            self._covariance = (1 - rate) * self._covariance + rate * seen
            laws.append(self.law)
        # A law may gain within the horizon by what ruins it later, so the way is checked over longer episodes.
        laws = [laws[index] for index in np.unique(np.linspace(0, generations, _CHECKED).round().astype(int))]
        short, long = (
            self._costs(dream, np.array(laws), _CHECKED, steps, stream(0, "check"))
            for steps in (self._horizon, LONG_HORIZON)
        )
        self.law = laws[int(long.argmin())]
        if long[-1] - short[-1] > _MISLED * abs(short[-1]):
            self._horizon = min(2 * self._horizon, LONG_HORIZON)

    def state(self) -> State:
        return {"units": vars(self.units), "law": self.law, "covariance": self._covariance, "horizon": self._horizon}

    def restore(self, state: State) -> None:
        self.units, self.law, self._covariance = Standardiser(**state["units"]), state["law"], state["covariance"]
        self._horizon = state["horizon"]


def _regulators(dream: Dream, units: Standardiser) -> Iterator[Array]:
    """Of the model's own linearisation at the mean start, and of a linear fit to the data near there."""
    data, n, m = dream.data, dream.n, dream.m
    e, e_next = (units(dream.states.undo(z)) for z in (data.x, data.x_next))
    weight = nearness(e, data.u, _NEAR_SHARE)
    stillest = np.argsort(np.square(e * weight[:, None]).sum(axis=0), kind="stable")
    point = (units.centre, dream.actions.centre)
    a, b = dream.model.linearize(*point)
    own = (
        np.c_[dream.model.step(*point) - units.centre, a * units.scale, b * dream.actions.scale] / units.scale[:, None]
    )
    for left_out in (count for count in _LEFT_OUT if count < n):
        kept = np.sort(stillest[left_out:])
        columns = np.r_[0, 1 + kept, 1 + n + np.arange(m)]
        for step in (own[np.ix_(kept, columns)], linear_step(e[:, kept], data.u, e_next[:, kept], weight)):
            for price in _ACTION_PRICES:
                if (gain := linear_law(step, np.diag([0.0, *np.ones(len(kept)), *np.full(m, price)]))) is not None:
                    law = np.zeros((m, 1 + n))
                    law[:, columns[:-m]] = gain
                    yield law
