"""The default SAKC's actor: linear feedback about an equilibrium, corrected by a small smooth network."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.policies.base import Policy
from koopmanrl.policies.layers import Layers

LINEAR_LIMIT = 1.25  # the linear feedback stops here, where the network can still overrule it


def activation(v: Any) -> Any:
    """v/√(v² + 1): shaped like tanh, and much cheaper."""
    return v / (v * v + 1) ** 0.5


def squash(y: Any) -> Any:
    """Onto (−1, 1). Unlike tanh it is nearly the identity inside, so linear feedback stays linear."""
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


@dataclass(eq=False, repr=False)
class ResidualPolicy(Policy):
    """a = squash(clip(bias − gain·e) + reach·(f(e) − f(0) + L·e + b₃ + σ·ε)), with e = units(x).

    f(0) is taken off so that the network's noise cannot shift the equilibrium: only its last bias b₃ does.
    """

    kind = "residual"

    centre: Array
    scale: Array
    gain: Array
    bias: Array
    reach: Array
    hidden_size: int
    parameters: Array

    def __post_init__(self) -> None:
        self.units = Standardiser(self.centre, self.scale)
        self._actions = Standardiser.of_box(self.low, self.high)
        self.weights = Weights.of(self.parameters.astype(np.float64), self.state_size, self.hidden_size, len(self.low))
        self.offset = self.weights.layers.b3 - self._network(np.zeros(self.state_size))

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
