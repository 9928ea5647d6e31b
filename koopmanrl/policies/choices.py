"""A policy for discrete actions, whose scores are linear in features."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.actions import OneHot
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.policies.base import Policy


@dataclass(eq=False, repr=False)
class ChoicePolicy(Policy):
    """Of each choice, the option with the greatest weights·φ(x). A sampled one follows their softmax."""

    kind = "choices"

    dictionary: Dictionary
    weights: Array

    def __post_init__(self) -> None:
        self.coding = OneHot(self.low, self.high)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        scores = self.dictionary(x) @ self.weights.T
        if rng is not None:
            scores += rng.gumbel(size=scores.shape)
        return np.where(np.isfinite(scores).all(axis=-1, keepdims=True), self.coding.undo(scores), np.nan)
