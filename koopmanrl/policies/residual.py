"""The default SAKC's actor: linear feedback about an equilibrium, corrected by a small smooth network."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, clip
from koopmanrl.core.storage import State
from koopmanrl.policies.base import Policy
from koopmanrl.policies.layers import Layers

LINEAR_LIMIT = 1.25  # the linear feedback stops here, where the network can still overrule it


def squash(y: Array) -> Array:
    """Onto (−1, 1). Unlike tanh it is nearly the identity inside, so linear feedback stays linear."""
    square = y * y
    return y / (1 + (square * square) ** 2) ** 0.125


def unsquash(a: Array) -> Array:
    return a / (1 - a**8) ** 0.125


def _sigmoid(v: Array) -> Array:
    return v / np.sqrt(v * v + 1)


@dataclass(eq=False, repr=False)
class ResidualPolicy(Policy):
    """a = squash(clip(bias − gain·e) + reach·(last·(1, e, h(e) − h(0)) + σ·ε)), with e = (x − centre)/scale.

    h is the second hidden layer of a bounded `Network`. Without h(0), every weight would shift the equilibrium.
    """

    kind = "residual"

    centre: Array
    scale: Array
    gain: Array
    bias: Array
    reach: Array
    first: Array
    second: Array
    last: Array
    log_std: Array

    @property
    def layers(self) -> tuple[Array, Array, Array]:
        return self.first, self.second, self.last

    def _hidden(self, e: Array) -> Array:
        width = len(self.first)
        h = _sigmoid(e @ self.first[:, 1:].T + self.first[:, 0])
        return _sigmoid(h @ self.second[:, :width].T + self.second[:, width] + e @ self.second[:, width + 1 :].T)

    @cached_property
    def readout(self) -> Array:
        """Of the correction, from (1, e, h(e))."""
        matrix = self.reach[:, None] * self.last
        matrix[:, 0] -= matrix[:, 1 + self.state_size :] @ self._hidden(np.zeros(self.state_size))
        return matrix

    @cached_property
    def actions(self) -> Standardiser:
        return Standardiser.of_box(self.low, self.high)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        e = (x - self.centre) / self.scale
        y = clip(self.bias - e @ self.gain.T, -LINEAR_LIMIT, LINEAR_LIMIT)
        y += np.concatenate([e, self._hidden(e)], axis=-1) @ self.readout[:, 1:].T + self.readout[:, 0]
        if rng is not None:
            y += self.reach * np.exp(self.log_std) * rng.standard_normal(y.shape)
        return self.actions.undo(squash(clip(y, -1e3, 1e3)))


def layers_of_format_2(flat: Array, n: int, hidden: int, m: int) -> State:
    """From one buffer of all weights, in which the second layer does not read the state."""
    w1, b1, w2, b2, w3, b3 = Layers.of(flat, n, hidden, m)
    return {
        "first": np.c_[b1, w1],
        "second": np.c_[w2, b2, np.zeros_like(w1)],
        "last": np.c_[b3, flat[-m * (n + 1) : -m].reshape(m, n), w3],
        "log_std": flat[-m:],
    }
