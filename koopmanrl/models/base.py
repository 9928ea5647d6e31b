"""What an agent asks of a model of the dynamics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, gradient_by_differences
from koopmanrl.data.transitions import Transitions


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

    @abstractmethod
    def step(self, x: Array, u: Array) -> Array:
        """States (rows, n) and actions (rows, m) -> the next states (rows, n)."""

    def fit(self, data: Transitions) -> DynamicsModel:
        """The model of these transitions, which are rows of `data.x`, `data.u` and `data.x_next`.

        It is called again as the data grows.
        """
        return self

    def step_vjp(self, x: Array, u: Array, cotangent: Array) -> tuple[Array, Array]:
        """The gradients of cotangent·x′ in x and in u, row by row. By default they come from central differences."""
        return (
            gradient_by_differences(lambda states: np.vecdot(self.step(states, u), cotangent), x),
            gradient_by_differences(lambda actions: np.vecdot(self.step(x, actions), cotangent), u),
        )

    def linearize(self, x: Array, u: Array) -> tuple[Array, Array]:
        """A (n, n) and B (n, m) of δx′ = A·δx + B·δu, at one state and one action."""
        n = len(x)
        return self.step_vjp(np.tile(x, (n, 1)), np.tile(u, (n, 1)), np.eye(n))

    @property
    def description(self) -> str:
        """For the run's summary."""
        return type(self).__name__
