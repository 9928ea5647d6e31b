"""The published actor: a Gaussian from a ReLU network, squashed by tanh onto the action bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.policies.base import Policy
from koopmanrl.policies.layers import Layers

LOG_STD_MIN = -5.0
LOG_STD_HALF_RANGE = 3.5


def log_std(squashed: Any) -> Any:
    """From tanh of the network's output to log σ in [−5, 2]."""
    return LOG_STD_MIN + LOG_STD_HALF_RANGE * (squashed + 1)


@dataclass(eq=False, repr=False)
class GaussianPolicy(Policy):
    kind = "gaussian"

    hidden_size: int
    parameters: Array

    def __post_init__(self) -> None:
        self.units = Standardiser.of_box(self.low, self.high)
        self.layers = Layers.of(self.parameters, self.state_size, self.hidden_size, 2 * len(self.low))

    def before_squashing(self, x: Array, rng: np.random.Generator | None) -> Array:
        w1, b1, w2, b2, w3, b3 = self.layers
        hidden = x.astype(w1.dtype)
        for weights, bias in ((w1, b1), (w2, b2)):
            hidden = hidden @ weights.T
            hidden += bias
            np.maximum(hidden, 0, out=hidden)
        output = (hidden @ w3.T + b3).astype(np.float64)
        m = len(self.low)
        mean = output[..., :m]
        if rng is None:
            return mean
        return mean + np.exp(log_std(np.tanh(output[..., m:]))) * rng.standard_normal(mean.shape)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        return self.units.undo(np.tanh(self.before_squashing(x, rng)))
