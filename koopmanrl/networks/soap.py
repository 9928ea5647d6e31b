"""Adam in the eigenbases of a matrix's gradients: SOAP, of Vyas and others (arXiv 2409.11321).

On small networks a step costs little more than Adam's, and goes much further.
"""

import numpy as np

from koopmanrl.core.arrays import Array

_MEAN_RATE, _SQUARE_RATE, _COVARIANCE_RATE = 0.1, 0.01, 0.05
_COVARIANCE_EVERY, _BASIS_EVERY = 4, 50  # steps
_WARM_UP = 5  # steps that only gather moments
_EARLY_BASES = (_WARM_UP, 15)
_TINY = np.float32(1e-16)  # keeps squares away from zero and from denormal numbers, which are slow


class Soap:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.steps = 0
        self.mean, self.square = np.zeros(shape, np.float32), np.zeros(shape, np.float32)  # in the bases
        self.covariances = [np.zeros((size, size), np.float32) for size in shape]  # of the rows, and of the columns
        self.bases = [np.eye(size, dtype=np.float32) for size in shape]

    def step(self, gradient: Array, rate: float) -> Array:
        """What to take off the matrix."""
        self.steps += 1
        if self.steps % _COVARIANCE_EVERY == 0 or self.steps <= _WARM_UP:
            for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
                covariance += _COVARIANCE_RATE * (side @ side.T + _TINY - covariance)
        if self.steps % _BASIS_EVERY == 0 or self.steps in _EARLY_BASES:
            self._turn()
        left, right = self.bases
        turned = left.T @ gradient @ right + _TINY
        self.mean += _MEAN_RATE * (turned - self.mean)
        self.square += _SQUARE_RATE * (turned * turned + _TINY - self.square)
        length = rate * (1 - (1 - _SQUARE_RATE) ** self.steps) ** 0.5 if self.steps > _WARM_UP else 0.0
        return np.asarray(left @ (self.mean * np.float32(length) / np.sqrt(self.square)) @ right.T)

    def _turn(self) -> None:
        """Take up new bases, and carry the moments over."""
        bases = [np.ascontiguousarray(np.linalg.eigh(each)[1], np.float32) for each in self.covariances]
        left, right = bases[0].T @ self.bases[0], self.bases[1].T @ bases[1]
        self.mean, self.square = left @ self.mean @ right, (left * left) @ self.square @ (right * right)
        self.bases = bases
