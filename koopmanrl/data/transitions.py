"""Transitions, as agents and tensors see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.data.actions import Coding
from koopmanrl.data.segments import segments

_WIDEST_RANGE = 10  # of a scaled state


@dataclass(frozen=True)
class Transitions:
    """A row is one step. The rows of a path are consecutive, and paths follow one another."""

    x: Array  # (rows, n)
    u: Array  # (rows, m)
    x_next: Array  # (rows, n)
    cost: Array  # (rows,): minus the reward
    terminated: Array  # (rows,): a true termination, never a time limit
    first: Array  # (rows,): the row starts a path

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Transitions":
        return Transitions(**{name: column[rows] for name, column in vars(self).items()})

    def thinned(self, count: int) -> "Transitions":
        """At most `count` evenly spaced rows."""
        return self[:: math.ceil(len(self) / count)]

    @classmethod
    def join(cls, parts: Sequence["Transitions"]) -> "Transitions":
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    @property
    def path(self) -> Array:
        """The number of each row's path, from 0."""
        return np.cumsum(self.first) - 1

    def episodes(self) -> list[tuple[int, float]]:
        """The length and the return of each path."""
        starts, lengths = segments(self.first)
        returns = -np.add.reduceat(self.cost, starts)
        return list(zip(lengths.tolist(), returns.tolist(), strict=True))


@dataclass(frozen=True)
class ScaledTransitions:
    """The same rows as networks read them: float32, with the actions within ±1, or one-hot."""

    original: Transitions
    states: Standardiser
    actions: Coding

    @classmethod
    def of(cls, data: Transitions, actions: Coding) -> "ScaledTransitions":
        """A state that is nearly always still, such as a contact force, gets a unit that suits its range.

        So does one that differs only where a path begins, such as the step of a clock.
        """
        usual = Standardiser.of_std(data.x_next)
        ranges = np.maximum(np.ptp(data.x_next, axis=0), np.ptp(data.x, axis=0) / 2)
        scale = np.maximum(usual.scale, ranges / _WIDEST_RANGE)
        return cls(data, Standardiser(usual.centre, scale), actions)

    def __len__(self) -> int:
        return len(self.original)

    def __getitem__(self, rows: Any) -> "ScaledTransitions":
        return ScaledTransitions(self.original[rows], self.states, self.actions)

    @cached_property
    def x(self) -> Array:
        return self.states(self.original.x).astype(np.float32)

    @cached_property
    def u(self) -> Array:
        return self.actions(self.original.u).astype(np.float32)

    @cached_property
    def x_next(self) -> Array:
        return self.states(self.original.x_next).astype(np.float32)

    @cached_property
    def step_size(self) -> Array:
        """How far each state typically moves in a step. It is never zero."""
        return root_mean_square(self.x_next - self.x) + np.float32(1e-6)
