"""What an agent asks of a model of the dynamics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, gradient_by_differences
from koopmanrl.data.transitions import Transitions

_DIFFERENCE = 3e-3  # wide enough for a model that computes in float32


@dataclass(frozen=True)
class Noise:
    """Of each measured state, in its own units. Its variance is a sum of the dictionary's first few monomials."""

    coefficients: Array  # (monomials, n)
    floor: Array  # (n,)
    samples: Array  # (rows, n): residuals over their standard deviations

    def deviations(self, features: Array) -> Array:
        """(rows, |φ|) -> (rows, n)."""
        return np.sqrt(np.maximum(features[:, : len(self.coefficients)] @ self.coefficients, self.floor))


class DynamicsModel(ABC):
    """The expected next state, x′ = f(x, u). A subclass must give `step`, and may give `fit` and `step_vjp`.

    `koopmanrl.train(..., model=...)` takes one in place of the Koopman tensor.
    """

    error: float | None = None  # the RMS error of single steps, over the RMS step
    noise: Noise | None = None
    scales: tuple[Array | float, Array | float] = (1.0, 1.0)  # of the states and the actions, for finite differences

    @abstractmethod
    def step(self, x: Array, u: Array) -> Array:
        """States (rows, n) and actions (rows, m) -> the next states (rows, n)."""

    def fit(self, data: Transitions) -> DynamicsModel:
        """The model of these transitions, which are rows of `data.x`, `data.u` and `data.x_next`.

        In each round it is called twice: without a fifth of the rows, to measure its error, and then with all.
        """
        return self

    def step_vjp(self, x: Array, u: Array, cotangent: Array) -> tuple[Array, Array]:
        """The gradients of cotangent·x′ in x and in u, row by row. By default they come from central differences."""
        of_x, of_u = (_DIFFERENCE * scale for scale in self.scales)
        d_x = gradient_by_differences(lambda states: np.vecdot(self.step(states, u.copy()), cotangent), x, of_x)
        d_u = gradient_by_differences(lambda actions: np.vecdot(self.step(x.copy(), actions), cotangent), u, of_u)
        return d_x, d_u

    def linearize(self, x: Array, u: Array) -> tuple[Array, Array]:
        """A (n, n) and B (n, m) of δx′ = A·δx + B·δu, at one state and one action."""
        n = len(x)
        return self.step_vjp(np.full((n, n), x, float), np.full((n, len(u)), u, float), np.eye(n))

    @property
    def description(self) -> str:
        """For the run's summary."""
        return type(self).__name__
