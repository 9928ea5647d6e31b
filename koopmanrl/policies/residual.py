"""The default SAKC's actor: a linear law about a resting point, corrected by a small smooth network."""

from typing import Any, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.storage import State
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.layers import Layers

LINEAR_LIMIT = 1.25  # the linear law stops here, where the network can still overrule it


def activation(v: Any) -> Any:
    """v/√(v² + 1): shaped like tanh, and much cheaper."""
    return v / (v * v + 1) ** 0.5


def squash(y: Any) -> Any:
    """Onto (−1, 1). Unlike tanh it is nearly the identity inside, so a linear law stays linear."""
    square = y * y
    return y / (1 + (square * square) ** 2) ** 0.125


def unsquash(a: Array) -> Array:
    return a / (1 - a**8) ** 0.125


class Weights(NamedTuple):
    """Views of one flat buffer: the network f, the linear correction L (m, n), and log σ (m,)."""

    layers: Layers
    linear: Any
    log_std: Any

    @classmethod
    def of(cls, flat: Any, n: int, hidden: int, m: int) -> "Weights":
        return cls(Layers.of(flat, n, hidden, m), flat[-m * (n + 1) : -m].reshape(m, n), flat[-m:])


class ResidualPolicy(Policy):
    """a = squash(clip(bias − gain·e) + reach·(f(e) − f(0) + L·e + b₃ + σ·ε)), with e = units(x).

    f(0) is taken off so that the network's noise cannot shift the resting point: only its last bias b₃ does.
    """

    kind = "residual"

    def __init__(
        self,
        state_size: int,
        low: Array,
        high: Array,
        value: Value | None,
        centre: Array,
        scale: Array,
        gain: Array,
        bias: Array,
        reach: Array,
        hidden_size: int,
        parameters: Array,
    ) -> None:
        super().__init__(state_size, low, high, value)
        self.units, self._actions = Standardiser(centre, scale), Standardiser.of_box(low, high)
        self.gain, self.bias, self.reach = gain, bias, reach
        self.hidden_size, self.parameters = hidden_size, parameters
        self.weights = Weights.of(parameters.astype(np.float64), state_size, hidden_size, len(low))
        self.offset = self.weights.layers.b3 - self._network(np.zeros(state_size))

    def _network(self, e: Array) -> Array:
        w1, b1, w2, b2, w3, _ = self.weights.layers
        return np.asarray(activation(activation(e @ w1.T + b1) @ w2.T + b2) @ w3.T + e @ self.weights.linear.T)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        e = self.units(x)
        correction = self._network(e) + self.offset
        if rng is not None:
            correction += np.exp(self.weights.log_std) * rng.standard_normal(correction.shape)
        y = np.minimum(np.maximum(self.bias - e @ self.gain.T, -LINEAR_LIMIT), LINEAR_LIMIT) + self.reach * correction
        return self._actions.undo(squash(np.minimum(np.maximum(y, -1e3), 1e3)))

    def arguments(self) -> State:
        law = {"gain": self.gain, "bias": self.bias, "reach": self.reach}
        return vars(self.units) | law | {"hidden_size": self.hidden_size, "parameters": self.parameters}

    def updated(self, value: Value | None, parameters: Array) -> "ResidualPolicy":
        arguments: State = self.arguments() | {"parameters": parameters}
        return ResidualPolicy(self.state_size, self.low, self.high, value, **arguments)
