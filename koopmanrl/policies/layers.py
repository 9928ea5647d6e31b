"""The layout of a network with two hidden layers in one flat buffer."""

import math
from typing import Any, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array

Shape = tuple[int, int, int]  # the sizes of the input, of each hidden layer and of the output


def _shapes(inputs: int, hidden: int, outputs: int) -> list[tuple[int, ...]]:
    return [(hidden, inputs), (hidden,), (hidden, hidden), (hidden,), (outputs, hidden), (outputs,)]


class Layers(NamedTuple):
    """Views of a NumPy or torch buffer. A weight matrix is (outputs, inputs)."""

    w1: Any
    b1: Any
    w2: Any
    b2: Any
    w3: Any
    b3: Any

    @classmethod
    def of(cls, flat: Any, inputs: int, hidden: int, outputs: int) -> "Layers":
        views = []
        start = 0
        for shape in _shapes(inputs, hidden, outputs):
            views.append(flat[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return cls(*views)


def initial_parameters(inputs: int, hidden: int, outputs: int, rng: np.random.Generator) -> Array:
    """Uniform within ±1/√(the layer's inputs), as torch.nn.Linear starts."""
    fans = (inputs, inputs, hidden, hidden, hidden, hidden)
    sizes = map(math.prod, _shapes(inputs, hidden, outputs))
    return np.concatenate([rng.uniform(-1, 1, size) / math.sqrt(fan) for size, fan in zip(sizes, fans, strict=True)])
