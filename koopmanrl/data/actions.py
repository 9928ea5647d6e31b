"""Discrete actions. A row of them has a whole number for each choice, and networks read it as one-hot."""

from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError


def as_box(space: gymnasium.Space) -> Box:
    """The bounds, the shape and the type of an action space. That of a discrete one is an integer type."""
    if isinstance(space, MultiBinary):
        return Box(0, 1, space.shape, np.int8)
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        return Box(np.array(space.start), np.array(space.start + counts - 1), dtype=np.dtype(space.dtype).type)
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.number):
        raise InputError(
            f"the action space must be a Box, Discrete, MultiDiscrete or MultiBinary, not {space}. "
            "Give it one of those with gymnasium.wrappers.TransformAction."
        )
    return space


@dataclass(frozen=True)
class OneHot:
    """Choices (..., m) between the whole numbers from `low` to `high` -> (..., the sum of their counts)."""

    low: Array
    high: Array

    @property
    def groups(self) -> list[slice]:
        """The columns of each choice."""
        ends = np.cumsum(self.high - self.low + 1).astype(int).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @property
    def size(self) -> int:
        return int(np.sum(self.high - self.low + 1))

    def __call__(self, u: Array) -> Array:
        options = np.concatenate([np.arange(low, high + 1) for low, high in zip(self.low, self.high, strict=True)])
        repeated = np.repeat(u, (self.high - self.low + 1).astype(int), axis=-1)
        return (repeated == options).astype(float)

    def undo(self, scores: Array) -> Array:
        """The options with the highest scores."""
        return self.low + np.stack([scores[..., group].argmax(axis=-1) for group in self.groups], axis=-1)


Coding = Standardiser | OneHot  # how networks read actions


def coding_of(low: Array, high: Array, discrete: bool) -> Coding:
    return OneHot(low, high) if discrete else Standardiser.of_box(low, high)


def coded_size(coding: Coding) -> int:
    return coding.size if isinstance(coding, OneHot) else len(coding.scale)
