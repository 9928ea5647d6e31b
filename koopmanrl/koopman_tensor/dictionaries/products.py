"""Products of the features of two dictionaries."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary


@dataclass(eq=False, repr=False)
class Products(Dictionary):
    """A feature of `left` times one of `right`, for each row of the indices `pairs` (k, 2)."""

    left: Dictionary
    right: Dictionary
    pairs: Array

    def __repr__(self) -> str:
        return f"{self.left!r} times {self.right!r}"

    def size(self, n: int) -> int:
        return len(self.pairs)

    def __call__(self, x: ArrayLike) -> Array:
        return np.asarray(self.left(x)[..., self.pairs[:, 0]] * self.right(x)[..., self.pairs[:, 1]])

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        left = self.left(x)
        right = self.right(x)
        cotangent = np.asarray(cotangent)
        of_left = np.eye(left.shape[-1])[self.pairs[:, 0]]
        of_right = np.eye(right.shape[-1])[self.pairs[:, 1]]
        d_left = (right @ of_right.T * cotangent) @ of_left
        d_right = (left @ of_left.T * cotangent) @ of_right
        return np.asarray(self.left.vjp(x, d_left) + self.right.vjp(x, d_right))
