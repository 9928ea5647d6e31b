"""Adam in the eigenbases of a matrix's gradients: SOAP, of Vyas and others (arXiv 2409.11321).

On small networks a step costs about as much again as the gradient, and goes much further than Adam's.
"""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.compiled import kernel

_MEAN_RATE, _SQUARE_RATE, _COVARIANCE_RATE = (np.float32(rate) for rate in (0.1, 0.01, 0.05))
_COVARIANCE_EVERY = 4  # steps
_BASIS_EVERY = 100
_WARM_UP = 5  # steps that only gather moments
_EARLY_BASES = (_WARM_UP, 15, 40)
_TINY = np.float32(1e-16)  # keeps squares away from zero and from denormal numbers, which are slow


@checkpointed
class Soap:
    """For a stack of matrices (members, rows, columns). If it is not `preconditioned`, it is Adam."""

    steps: int
    mean: Array
    square: Array
    covariances: list[Array]
    bases: list[Array]

    def __init__(self, shape: tuple[int, ...], preconditioned: bool = True) -> None:
        self.steps = 0
        self.preconditioned = preconditioned
        self.mean = np.zeros(shape, np.float32)  # in the bases
        self.square = np.zeros(shape, np.float32)
        # Of the rows, and of the columns.
        self.covariances = [np.zeros((shape[0], size, size), np.float32) for size in shape[1:]]
        self.bases = [np.tile(np.eye(size, dtype=np.float32), (shape[0], 1, 1)) for size in shape[1:]]

    def step(self, gradient: Array, rate: float) -> Array:
        """What to take off the matrices. The gradient may be overwritten."""
        self.steps += 1
        length = rate * (1 - (1 - _SQUARE_RATE) ** self.steps) ** 0.5 if self.steps > _WARM_UP else 0.0
        if not self.preconditioned:
            _adam(gradient.ravel(), self.mean.ravel(), self.square.ravel(), np.float32(length))
            return gradient
        if self.steps % _COVARIANCE_EVERY == 0 or self.steps <= _WARM_UP:
            transposed = gradient.mT.copy()  # of one array with itself, NumPy would take a slower routine
            follow(self.covariances[0], gradient @ transposed + _TINY, _COVARIANCE_RATE)
            follow(self.covariances[1], transposed @ gradient + _TINY, _COVARIANCE_RATE)
        if self.steps % _BASIS_EVERY == 0 or self.steps in _EARLY_BASES:
            self._rotate()
        left, right = self.bases
        rotated = left.mT @ gradient @ right
        _adam(rotated.ravel(), self.mean.ravel(), self.square.ravel(), np.float32(length))
        return left @ rotated @ right.mT

    def _rotate(self) -> None:
        """Take up new bases, and carry the moments over."""
        bases = [np.ascontiguousarray(np.linalg.eigh(each)[1]) for each in self.covariances]
        left = bases[0].mT @ self.bases[0]
        right = self.bases[1].mT @ bases[1]
        self.mean = left @ self.mean @ right
        self.square = (left * left) @ self.square @ (right * right)
        self.bases = bases


def follow(average: Array, value: Array, rate: float | np.float32) -> None:
    """One step of an exponential moving average, in place. Both arrays are contiguous."""
    _follow(average.ravel(), value.ravel(), np.float32(rate))


@kernel
def _follow(average: Array, value: Array, rate: float) -> None:
    for i in range(len(average)):
        average[i] += rate * (value[i] - average[i])


@kernel
def _adam(gradient: Array, mean: Array, square: Array, length: float) -> None:
    """The gradient becomes the step."""
    for i in range(len(gradient)):
        value = gradient[i] + _TINY
        mean[i] += _MEAN_RATE * (value - mean[i])
        square[i] += _SQUARE_RATE * (value * value + _TINY - square[i])
        gradient[i] = length * mean[i] / np.sqrt(square[i])
