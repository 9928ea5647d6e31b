"""Which kind of policy is tried next, and which policy is the best so far, by real episodes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.storage import State
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state

_FEWEST = 4  # episodes, to show whether the model knows what a start is worth
_WORTHWHILE = 0.01  # of the champion's cost
_FORGIVING = 0.3  # of the run: the time in which a disappointment fades by e, for each that there has been
_PLAIN = ("cost", "about", "_waited", "_fruitless", "_surprises")


class Record(NamedTuple):
    costs: Array  # of whole episodes
    starts: Array
    pace: Array  # minus the return so far, at each step of one of them


def fair_cost(measured: Array, predict: Callable[[], Array], typical: Array) -> float:
    """The mean of `measured` episode costs, without the luck of their starts, as far as the model can tell it.

    `predict` gives the model's costs from those same starts, and `typical` its costs from many.
    """
    if len(measured) < _FEWEST:
        return float(measured.mean())
    predicted = predict()
    reliance = typical.var() / (typical.var() + (measured - predicted).var(ddof=1) + 1e-300)
    return float(measured.mean() + np.nan_to_num(reliance * (typical.mean() - predicted.mean()), posinf=0, neginf=0))


class Contest:
    def __init__(self) -> None:
        self.champion: Policy | None = None
        self.cost = np.inf
        self.record: Record | None = None  # of its trial
        self._waited, self._fruitless = 0, 0  # rounds since another kind was picked; its picks since it last won
        self.about: State = {}  # the champion's trial, for the summary
        # By kind: the measured less the predicted cost, when that was, and how often it has been tried.
        self._surprises: dict[str, list[float]] = {}

    def pick(self, predicted: Mapping[str, float], progress: float) -> str:
        """The first kind, which learns from its trials, unless another promises to beat both it and the champion.

        Each promise is corrected by how the last one turned out. Another kind waits a round for each vain trial.
        """

        def expected(kind: str) -> float:
            surprise, when, count = self._surprises.get(kind, (0.0, 0.0, 1))
            return predicted[kind] + min(surprise, surprise * float(np.exp((when - progress) / (_FORGIVING * count))))

        best = min(predicted, key=expected)
        worthwhile = self.champion is None or expected(best) < self.cost - _WORTHWHILE * abs(self.cost)
        first = next(iter(predicted))
        self._waited += 1
        if best == first or not worthwhile or self._waited <= self._fruitless:
            return first
        self._waited, self._fruitless = 0, self._fruitless + 1
        return best

    def note(self, kind: str, surprise: float, progress: float) -> None:
        count = self._surprises[kind][2] + 1 if kind in self._surprises else 1
        self._surprises[kind] = [surprise if np.isfinite(surprise) else 0.0, progress, count]

    def challenge(self, policy: Policy, cost: float, about: State, record: Record | None = None) -> None:
        if cost <= self.cost:
            self.champion, self.cost, self.about, self.record = policy, cost, about, record
            if not self._waited:
                self._fruitless = 0

    def state(self) -> State:
        champion = self.champion and self.champion.to_state()
        return {"champion": champion, "record": self.record, "plain": {name: vars(self)[name] for name in _PLAIN}}

    def restore(self, state: State) -> None:
        self.champion = state["champion"] and policy_from_state(state["champion"])
        self.record = state["record"] and Record(*state["record"])
        vars(self).update(state["plain"])
