"""A quadratic plus Gaussians of the state, for rewards that no quadratic follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor import Dictionary, Gaussians
from koopmanrl.koopman_tensor.dictionaries.algebra import symmetric_form
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_from_state, dictionary_state
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.tasks.cost import PathCost, importance
from koopmanrl.tasks.quadratic import QuadraticCost, quadratic_design

_MOST_GAUSSIANS = 80
_FEWEST_GAUSSIANS = 4
_STATES_PER_GAUSSIAN = 8
_PENALTIES = (1e-8, 1e-6, 1e-4, 1e-2)  # the one of least held-out error is taken


@dataclass(frozen=True, kw_only=True)
class BumpyCost(QuadraticCost):
    """The quadratic, plus weights·bumps(x). Its error is held out."""

    bumps: Dictionary
    weights: Array

    @classmethod
    def fit(cls, x: Array, u: Array, costs: Array) -> Self | None:  # type: ignore[override]
        count = min(_MOST_GAUSSIANS, len(np.unique(x, axis=0)) // _STATES_PER_GAUSSIAN)
        if count < _FEWEST_GAUSSIANS:
            return None
        units, quadratics = quadratic_design(x, u)
        bumps = Gaussians(count).fit(x)
        spread = np.std(costs)
        design = np.hstack([quadratics, bumps(x)])
        weight = importance((costs - costs.min()) / spread)
        held_out = np.arange(len(x)) // 5 % 5 == 4  # in runs of five, since neighbouring rows are alike

        def solution(rows: Array | slice, penalty: float) -> Array:
            weighted = design[rows] * weight[rows, None]
            return ridge_fit(weighted, (costs * weight)[rows], penalty)

        def held_out_error(penalty: float) -> float:
            return float(root_mean_square(design[held_out] @ solution(~held_out, penalty) - costs[held_out]) / spread)

        error, penalty = min((held_out_error(penalty), penalty) for penalty in _PENALTIES)
        coefficients, weights = np.split(solution(slice(None), penalty), [quadratics.shape[1]])
        return cls(units, symmetric_form(coefficients, len(units.scale)), error, bumps=bumps, weights=weights)

    def __call__(self, x: Array, u: Array) -> Array:
        return super().__call__(x, u) + self.bumps(x) @ self.weights

    def gradient(self, x: Array, u: Array) -> tuple[Array, Array]:
        d_x, d_u = super().gradient(x, u)
        return d_x + self.bumps.vjp(x, self.weights), d_u

    @property
    def exact(self) -> bool:
        return False

    @property
    def form(self) -> str:
        return f"quadratic + {self.bumps!r}"

    def on_paths(self, states: Standardiser, actions: Standardiser, costs: Standardiser, dtype: np.dtype) -> PathCost:
        quadratic = super().on_paths(states, actions, costs, dtype)
        n = len(states.scale)
        lift = self.bumps.batch_last(states, dtype)
        weights = (self.weights / costs.scale).astype(dtype)

        def price(v: Array, gradient: bool) -> tuple[Array, Array | None]:
            cost, slope = quadratic(v, gradient)
            values = np.empty((len(weights), v.shape[2]), dtype)
            for t, z in enumerate(v[:, :n]):
                cost[t] += weights @ lift(z, values)
                if gradient and slope is not None:
                    lift.backward(z, values, weights[:, None], slope[t, :n])
            return cost, slope

        return price

    def to_state(self) -> State:
        return super().to_state() | {"bumps": dictionary_state(self.bumps)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        quadratic = vars(QuadraticCost.from_state(state))
        return cls(**quadratic, bumps=dictionary_from_state(state["bumps"]), weights=state["weights"])
