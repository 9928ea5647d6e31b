"""A policy that is linear in features, up to its squashing."""

from __future__ import annotations

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_from_state, dictionary_state
from koopmanrl.policies.base import Policy, Value


class FeaturePolicy(Policy):
    """a = tanh(weights·φ(x) + deviation·ε), where ±1 are the actions' bounds."""

    kind = "features"

    def __init__(
        self,
        state_size: int,
        low: Array,
        high: Array,
        value: Value | None,
        dictionary: Dictionary,
        weights: Array,
        deviation: float,
    ) -> None:
        super().__init__(state_size, low, high, value)
        self.dictionary, self.weights, self.deviation = dictionary, weights, deviation
        self._actions = Standardiser.of_box(low, high)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        y = self.dictionary(x) @ self.weights.T
        if rng is not None:
            y += self.deviation * rng.standard_normal(y.shape)
        return self._actions.undo(np.tanh(y))

    def arguments(self) -> State:
        return {"dictionary": dictionary_state(self.dictionary), "weights": self.weights, "deviation": self.deviation}

    @classmethod
    def from_state(cls, state: State) -> FeaturePolicy:
        parts: State = {"dictionary": dictionary_from_state(state["dictionary"])}
        return cls(**state | parts)
