"""Sigmoids along given directions: one layer of a network."""

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.koopman_tensor.dictionaries.base import Lift
from koopmanrl.koopman_tensor.dictionaries.scaled import Scaled, ScaledLift


class Sigmoids(Scaled):
    """v/√(1 + v²) for v = weights·(1, z), with z = (x − centre)/scale. They are bounded, as tanh is."""

    def __init__(self, weights: Array, *, centre: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(centre, scale)
        self.weights = weights

    def __repr__(self) -> str:
        return f"Sigmoids({len(self.weights)})"

    def size(self, n: int) -> int:
        return len(self.weights)

    def __call__(self, x: ArrayLike) -> Array:
        v = self._scaled(x) @ self.weights[:, 1:].T + self.weights[:, 0]
        return v / np.hypot(v, 1)

    vjp = Scaled.vjp_by_lift

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        return _SigmoidLift(self, units, dtype)


class _SigmoidLift(ScaledLift):
    def __init__(self, sigmoids: Sigmoids, units: Standardiser, dtype: np.dtype) -> None:
        super().__init__(sigmoids, units, dtype)
        self._bias, self._matrix = np.hsplit(sigmoids.weights.astype(dtype), [1])

    def forward(self, z: Array, features: Array) -> None:
        v = self._matrix @ self._own(z) + self._bias
        features[:] = v / np.sqrt(1 + v * v)

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        square = np.abs(1 - features * features)
        d_z += self._stretch * (self._matrix.T @ (d_features * square * np.sqrt(square)))
