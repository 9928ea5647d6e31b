"""Costs that are quadratic in the state and the action."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import symmetric_form
from koopmanrl.koopman_tensor.least_squares import Problem, factorise, solve
from koopmanrl.tasks.cost import Cost, PathCost, joint_units

# A direction is one that the cost does not see if its curvature is below these shares of the largest curvature and of
# the largest coefficient.
_UNSEEN = 1e-7
_ROUNDING = 1e-13


@dataclass(frozen=True)
class QuadraticCost(Cost):
    """vᵀ·matrix·v, with v = (1, units(x, u))."""

    units: Standardiser
    matrix: Array  # (1 + n + m, 1 + n + m), symmetric
    error: float = 0.0
    source: str = "given"

    @classmethod
    def about(
        cls, target: Array, state_weights: Array, action_weights: Array, action: Array | None = None
    ) -> QuadraticCost:
        """Σ state_weights·(x − target)² + Σ action_weights·(u − action)², where the action is zero by default."""
        centre = np.concatenate([target, np.zeros(len(action_weights)) if action is None else action])
        return cls(Standardiser(centre, np.ones_like(centre)), np.diag([0.0, *state_weights, *action_weights]))

    @classmethod
    def fit(cls, x: Array, u: Array, costs: Array) -> Self:
        units, design = quadratic_design(x, u)
        coefficients, error = _least_squares(design, costs)
        return cls(units, symmetric_form(coefficients, len(units.scale)), error)

    def __call__(self, x: Array, u: Array) -> Array:
        v = self.units(np.concatenate([x, u], axis=-1))
        return self.matrix[0, 0] + np.vecdot(v @ self.matrix[1:, 1:] + 2 * self.matrix[0, 1:], v)

    def gradient(self, x: Array, u: Array) -> tuple[Array, Array]:
        v = self.units(np.concatenate([x, u], axis=-1))
        both = 2 * (v @ self.matrix[1:, 1:] + self.matrix[0, 1:]) / self.units.scale
        return both[..., : x.shape[-1]], both[..., x.shape[-1] :]

    @property
    def form(self) -> str:
        return "quadratic"

    def matrix_in(self, states: Standardiser, actions: Standardiser) -> Array:
        """The matrix for v = (1, states(x), actions(u))."""
        return form_in(self.matrix, self.units, joint_units(states, actions))

    def cheapest_state(self, x: Array, u: Array) -> Array:
        """Along directions that the cost does not see, the middle of the data."""
        if not self.exact:
            return super().cheapest_state(x, u)
        data = Standardiser.of_std(np.hstack([x, u]))
        matrix = form_in(self.matrix, self.units, data)
        curvatures, directions = np.linalg.eigh(matrix[1:, 1:])
        seen = curvatures > _UNSEEN * curvatures.max() + _ROUNDING * np.abs(matrix).max()
        shift = directions[:, seen] @ (directions[:, seen].T @ matrix[1:, 0] / curvatures[seen])
        return data.undo(-shift)[: x.shape[1]]

    def on_paths(self, states: Standardiser, actions: Standardiser, costs: Standardiser, dtype: np.dtype) -> PathCost:
        matrix = self.matrix_in(states, actions)
        matrix[0, 0] -= costs.centre
        matrix = (matrix / costs.scale).astype(dtype)
        return lambda v, _: form_on_paths(matrix, v)

    def to_state(self) -> State:
        return vars(self) | {"units": vars(self.units)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Standardiser(**state["units"]), state["matrix"], state["error"], state["source"])


def quadratic_in_action(cost: Cost, x: Array, u: Array, usual: Array) -> QuadraticCost:
    """The quadratic that differs between the actions u and `usual`, at the states x, most nearly as `cost` does.

    What the state alone costs has no bearing on which action is best, so the fit and its error leave it out.
    """
    units, design = quadratic_design(x, u)
    design -= Monomials(2)(units(np.hstack([x, usual])))
    coefficients, error = _least_squares(design, cost(x, u) - cost(x, usual))
    return QuadraticCost(units, symmetric_form(coefficients, len(units.scale)), max(error, cost.error), cost.source)


def quadratic_design(x: Array, u: Array) -> tuple[Standardiser, Array]:
    """The units of the rows (x, u), and their monomials up to degree 2 in those units."""
    points = np.hstack([x, u])
    if len(points) <= (unknowns := Monomials(2).size(points.shape[1])):
        raise InputError(
            f"{len(points)} transitions are too few to learn the cost: it has {unknowns} unknowns. "
            "Raise num_paths, and total_timesteps if it caps them."
        )
    units = Standardiser.fit(points)
    units = Standardiser(units.centre, np.where(np.ptp(points, axis=0) > 0, units.scale, 1.0))
    return units, Monomials(2)(units(points))


def _least_squares(design: Array, costs: Array) -> tuple[Array, float]:
    problem = Problem.of(design, costs[:, None])
    coefficients = solve(problem, factorise(problem), "gelsd")[:, 0]
    return coefficients, float(root_mean_square(design @ coefficients - costs) / (np.std(costs) or 1.0))


def form_in(matrix: Array, old: Standardiser, new: Standardiser) -> Array:
    """A quadratic form in (1, old(v)), rewritten for (1, new(v))."""
    change = np.diag([1.0, *new.scale / old.scale])
    change[1:, 0] = old(new.centre)
    return change.T @ matrix @ change


def form_on_paths(matrix: Array, v: Array) -> tuple[Array, Array]:
    """A quadratic form in (1, v) and its gradient, for v of shape (steps, size, batch)."""
    half = matrix[1:, 1:] @ v + matrix[1:, :1]
    return ((half + matrix[1:, :1]) * v).sum(axis=1) + matrix[0, 0], 2 * half
