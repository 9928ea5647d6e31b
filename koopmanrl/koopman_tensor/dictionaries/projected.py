"""Features of a projection of many states, such as their principal components."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary


@dataclass(eq=False, repr=False)
class Projected(Dictionary):
    """`inner` of the coordinates matrix·(x − centre)."""

    inner: Dictionary
    centre: Array
    matrix: Array

    def __repr__(self) -> str:
        return f"({self.inner!r} of {len(self.matrix)} directions)"

    def size(self, n: int) -> int:
        return self.inner.size(len(self.matrix))

    def __call__(self, x: ArrayLike) -> Array:
        return self.inner((x - self.centre) @ self.matrix.T)

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        return self.inner.vjp((x - self.centre) @ self.matrix.T, cotangent) @ self.matrix
