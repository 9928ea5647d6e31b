"""A network with two hidden layers, whose outputs are linear in the features (1, z, h₂)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.storage import State
from koopmanrl.networks.soap import Soap

_FIRST_GAIN = 1.5  # of the first weights, so that the units bend within data of unit spread


class Weights(NamedTuple):
    """h₁ = s(first·(1, z)), h₂ = s(second·(h₁, 1, z)), and the outputs are last·(1, z, h₂)."""

    first: Array
    second: Array
    last: Array


def hardswish(v: Array) -> Array:
    """s(v). It is a parabola between ±3, so products of states are represented exactly, and it needs no exp."""
    return v * np.minimum(np.maximum(v / 6 + 0.5, 0), 1)


def hidden_features(first: Array, second: Array, z: Array) -> Array:
    """h₂: (..., n) -> (..., count)."""
    width = len(first)
    inner = hardswish(z @ first[:, 1:].T + first[:, 0])
    return hardswish(inner @ second[:, :width].T + second[:, width] + z @ second[:, width + 1 :].T)


class Network:
    """Float32 weights, which change in place, and their optimisers. It starts with outputs of zero."""

    def __init__(self, inputs: int, hidden: tuple[int, int], outputs: int, rng: np.random.Generator) -> None:
        width, count = hidden
        first, second = (
            _FIRST_GAIN * rng.standard_normal(shape) / np.sqrt(shape[1])
            for shape in ((width, 1 + inputs), (count, width + 1 + inputs))
        )
        first[:, 0] = rng.standard_normal(width)
        last = np.zeros((outputs, 1 + inputs + count))
        self.weights = Weights(*(part.astype(np.float32) for part in (first, second, last)))
        self._optimisers = [Soap(part.shape) for part in self.weights]

    def features(self, z: Array) -> Array:
        """(rows, n) -> (rows, 1 + n + count)."""
        return np.hstack([np.ones_like(z[:, :1]), z, hidden_features(self.weights.first, self.weights.second, z)])

    def __call__(self, z: Array) -> Array:
        return self.features(z) @ self.weights.last.T

    def descend(self, gradient: Weights, rate: float, decay: float = 0.0) -> None:
        """One step. Gradients through imagined paths vary wildly in size, so only the direction is used."""
        size = np.sqrt(sum(np.square(part, dtype=np.float64).sum() for part in gradient))
        if size == 0:
            return
        for part, slope, optimiser in zip(self.weights, gradient, self._optimisers, strict=True):
            part -= optimiser.step(slope / np.float32(size), rate)
            if decay:
                part *= np.float32(1 - rate * decay)

    def state(self) -> State:
        return {"weights": list(self.weights), "optimisers": [vars(each) for each in self._optimisers]}

    def restore(self, state: State) -> None:
        for part, stored in zip(self.weights, state["weights"], strict=True):
            part[:] = stored
        for optimiser, stored in zip(self._optimisers, state["optimisers"], strict=True):
            vars(optimiser).update(stored)
