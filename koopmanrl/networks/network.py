"""An ensemble of networks with two hidden layers, whose outputs are linear in the features (1, z, h₂)."""

import numpy as np

from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.networks.passes import Activation, Passes, Weights
from koopmanrl.networks.soap import Soap, follow

_FIRST_BIAS = 2 / 3  # its standard deviation, so that the units bend all over data of unit variance
_CHUNK = 512  # rows that are passed at a time, so that they stay in the processor's cache


@checkpointed
class Network:
    """Float32 weights, which change in place, their moving average, and their optimisers. Its outputs start at zero."""

    weights: Weights
    average: Weights
    _optimisers: list[Soap]

    def __init__(
        self,
        sizes: tuple[int, int, int, int],
        activation: Activation,
        rng: np.random.Generator,
        members: int = 1,
        preconditioned: bool = True,
    ) -> None:
        """`sizes` are those of the input, of the hidden layers and of the output."""
        inputs, width, count, outputs = sizes
        first = rng.standard_normal((members, width, 1 + inputs)) / np.sqrt(1 + inputs)
        first[..., 0] = _FIRST_BIAS * rng.standard_normal((members, width))
        second = rng.standard_normal((members, count, width + 1 + inputs)) / np.sqrt(width + 1 + inputs)
        last = np.zeros((members, outputs, 1 + inputs + count))
        self.activation = activation
        self.weights = Weights(*(part.astype(np.float32) for part in (first, second, last)))
        self.average = Weights(*map(np.copy, self.weights))
        self._optimisers = [Soap(part.shape, preconditioned) for part in self.weights]

    def passes(self, batch: int, averaged: bool = False) -> Passes:
        return Passes(self.average if averaged else self.weights, self.activation, batch)

    def __call__(self, z: Array, averaged: bool = False) -> Array:
        """(rows, inputs) -> (members, rows, outputs)."""
        passes = self.passes(_CHUNK, averaged)
        outputs = []
        for chunk in np.split(z, range(_CHUNK, len(z), _CHUNK)):
            if len(chunk) < _CHUNK:
                passes = self.passes(len(chunk), averaged)
            outputs.append(passes.forward(chunk.T).mT)
        return np.concatenate(outputs, axis=1)

    def descend(self, gradient: Weights, rate: float, decay: float) -> None:
        """One step, with decoupled weight decay. Only the gradient's direction is used, so no batch can wreck it."""
        size = np.sqrt(sum(np.vdot(part, part) for part in gradient))
        require_finite("a network's gradient", size)
        if size == 0:
            return
        for weights, part, optimiser in zip(self.weights, gradient, self._optimisers, strict=True):
            part *= 1 / size
            weights *= np.float32(1 - rate * decay)
            weights -= optimiser.step(part, rate)

    def update_average(self, rate: float) -> None:
        for average, weights in zip(self.average, self.weights, strict=True):
            follow(average, weights, rate)
