"""The published actor: a Gaussian from a ReLU network, squashed by tanh onto the action bounds."""

from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.storage import State
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.layers import Layers

LOG_STD_MIN, LOG_STD_HALF_RANGE = -5.0, 3.5


def log_std(squashed: Any) -> Any:
    """From tanh of the network's output to log σ in [−5, 2]."""
    return LOG_STD_MIN + LOG_STD_HALF_RANGE * (squashed + 1)


class GaussianPolicy(Policy):
    kind = "gaussian"

    def __init__(
        self, state_size: int, low: Array, high: Array, value: Value | None, hidden_size: int, parameters: Array
    ) -> None:
        super().__init__(state_size, low, high, value)
        self.hidden_size, self.parameters, self.units = hidden_size, parameters, Standardiser.of_box(low, high)
        self.layers = Layers.of(parameters, state_size, hidden_size, 2 * len(low))

    def before_squashing(self, x: Array, rng: np.random.Generator | None) -> Array:
        w1, b1, w2, b2, w3, b3 = self.layers
        hidden = x.astype(w1.dtype)
        for weights, bias in ((w1, b1), (w2, b2)):
            hidden = hidden @ weights.T
            hidden += bias
            np.maximum(hidden, 0, out=hidden)
        output, m = (hidden @ w3.T + b3).astype(np.float64), len(self.low)
        mean = output[..., :m]
        return (
            mean if rng is None else mean + np.exp(log_std(np.tanh(output[..., m:]))) * rng.standard_normal(mean.shape)
        )

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        return self.units.undo(np.tanh(self.before_squashing(x, rng)))

    def arguments(self) -> State:
        return {"hidden_size": self.hidden_size, "parameters": self.parameters}
