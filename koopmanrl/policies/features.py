"""A policy that is linear in features, up to its squashing."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.policies.base import Policy


@dataclass(eq=False, repr=False)
class FeaturePolicy(Policy):
    """a = tanh(weights·φ(x) + deviation·ε), where ±1 are the actions' bounds."""

    kind = "features"

    dictionary: Dictionary
    weights: Array
    deviation: float

    def __post_init__(self) -> None:
        self._actions = Standardiser.of_box(self.low, self.high)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        y = self.dictionary(x) @ self.weights.T
        if rng is not None:
            y += self.deviation * rng.standard_normal(y.shape)
        return self._actions.undo(np.tanh(y))
