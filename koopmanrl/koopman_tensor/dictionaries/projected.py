"""Features of a few directions of many states."""

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary


class Projected(Dictionary):
    """`inner` of the coordinates matrix·(x − centre)."""

    def __init__(self, inner: Dictionary, centre: Array, matrix: Array) -> None:
        self.inner, self.centre, self.matrix = inner, centre, matrix

    def __repr__(self) -> str:
        return f"({self.inner!r} of {len(self.matrix)} directions)"

    def size(self, n: int) -> int:
        return self.inner.size(len(self.matrix))

    def __call__(self, x: ArrayLike) -> Array:
        return self.inner((np.asarray(x) - self.centre) @ self.matrix.T)

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        return self.inner.vjp((np.asarray(x) - self.centre) @ self.matrix.T, cotangent) @ self.matrix
