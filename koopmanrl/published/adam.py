"""Adam as one fused pass over a flat buffer."""

import math
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel

# torch's defaults.
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


@dataclass
class Parameters:
    """Values, the place for their gradient, and Adam's moments."""

    values: Array
    mean: Array
    square: Array
    steps: int = 0

    def __post_init__(self) -> None:
        self.gradient = np.zeros_like(self.values)

    @classmethod
    def of(cls, values: Array) -> "Parameters":
        return cls(values, np.zeros_like(values), np.zeros_like(values))

    def step(self, rate: float) -> None:
        self.steps += 1
        root = math.sqrt(1 - _BETA2**self.steps)
        # The moments of an idle unit decay into denormal numbers, which are slow: far below any effect they become 0.
        negligible = np.finfo(self.values.dtype).tiny * 1e4
        numbers = [1 - _BETA1, 1 - _BETA2, rate * root / (1 - _BETA1**self.steps), _EPSILON * root, negligible, 0]
        _adam(self.values, self.gradient, self.mean, self.square, np.array(numbers, self.values.dtype))


@kernel
def _adam(values: Array, gradient: Array, mean: Array, square: Array, numbers: Array) -> None:
    first, second, rate, epsilon, negligible, zero = numbers
    for i in range(len(values)):
        m = mean[i] + first * (gradient[i] - mean[i])
        v = square[i] + second * (gradient[i] * gradient[i] - square[i])
        mean[i] = zero if abs(m) < negligible else m
        square[i] = zero if v < negligible else v
        values[i] -= rate * m / (np.sqrt(v) + epsilon)
