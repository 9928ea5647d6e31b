"""Products of the features of two dictionaries."""

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary


class Products(Dictionary):
    """A feature of `left` times one of `right`, for each row of the indices `pairs` (k, 2)."""

    def __init__(self, left: Dictionary, right: Dictionary, pairs: Array) -> None:
        self.left, self.right, self.pairs = left, right, pairs

    def __repr__(self) -> str:
        return f"{self.left!r} times {self.right!r}"

    def size(self, n: int) -> int:
        return len(self.pairs)

    def __call__(self, x: ArrayLike) -> Array:
        return np.asarray(self.left(x)[..., self.pairs[:, 0]] * self.right(x)[..., self.pairs[:, 1]])

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        left, right, cotangent = self.left(x), self.right(x), np.asarray(cotangent)
        of_left, of_right = np.eye(left.shape[-1])[self.pairs[:, 0]], np.eye(right.shape[-1])[self.pairs[:, 1]]
        d_left, d_right = (right @ of_right.T * cotangent) @ of_left, (left @ of_left.T * cotangent) @ of_right
        return np.asarray(self.left.vjp(x, d_left) + self.right.vjp(x, d_right))
