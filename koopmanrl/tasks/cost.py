"""The cost per step as data, so that a policy can carry it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary, Gaussians, Monomials
from koopmanrl.koopman_tensor.dictionaries import dictionary_from_state, monomial_terms
from koopmanrl.koopman_tensor.least_squares import Problem, factorise, solve

_EXACT = 1e-5  # a relative error below this is the rounding of float32 observations
_POOR = 0.2
_MAX_SAMPLES = 10_000
_MAX_GAUSSIANS = 80


@dataclass(frozen=True)
class Cost:
    """c(x, u) = vᵀ·matrix·v + weights·bumps(x), with v = (1, units(x, u)). The Gaussian bumps are optional."""

    units: Standardiser
    matrix: Array  # (1 + n + m, 1 + n + m), symmetric
    bumps: Dictionary | None = None
    weights: Array | None = None
    error: float = 0.0  # RMS error of the fit over the spread of the costs; held out where there are bumps
    source: str = "given"

    @classmethod
    def quadratic(cls, target: Array, state_weights: Array, action_weights: Array) -> Cost:
        """Σ state_weights·(x − target)² + Σ action_weights·u²."""
        centre = np.concatenate([target, np.zeros(len(action_weights))])
        return cls(Standardiser(centre, np.ones_like(centre)), np.diag([0.0, *state_weights, *action_weights]))

    def __call__(self, x: Array, u: Array) -> Array:
        """(..., n) and (..., m) -> (...)."""
        v = self.units(np.concatenate([x, u], axis=-1))
        cost = self.matrix[0, 0] + np.vecdot(v @ self.matrix[1:, 1:] + 2 * self.matrix[0, 1:], v)
        return np.asarray(cost if self.bumps is None else cost + self.bumps(x) @ self.weights)

    def matrix_in(self, states: Standardiser, actions: Standardiser) -> Array:
        """The matrix of the quadratic part for v = (1, states(x), actions(u))."""
        change = np.diag([1.0, *np.concatenate([states.scale, actions.scale]) / self.units.scale])
        change[1:, 0] = self.units(np.concatenate([states.centre, actions.centre]))
        return change.T @ self.matrix @ change

    def describe(self) -> dict[str, object]:
        form = "quadratic" if self.bumps is None else f"quadratic + {self.bumps!r}"
        return {"source": self.source, "form": form, "relative_error": self.error}

    def state(self) -> State:
        return vars(self) | {"units": vars(self.units), "bumps": self.bumps and self.bumps.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Cost:
        bumps = state["bumps"] and dictionary_from_state(state["bumps"])
        parts: State = {"units": Standardiser(**state["units"]), "bumps": bumps}
        return cls(**state | parts)


def symmetric_form(coefficients: Array, n: int) -> Array:
    """Coefficients of the monomials of n variables up to degree 2, as the matrix of the quadratic form in (1, v)."""
    matrix = np.zeros((n + 1, n + 1))
    for term, coefficient in zip(monomial_terms(n, 2), coefficients, strict=True):
        matrix[(0, 0, *(i + 1 for i in term))[-2:]] = coefficient
    return (matrix + matrix.T) / 2


def monomial_coefficients(matrix: Array) -> Array:
    """The inverse of `symmetric_form`."""
    return (2 * matrix - np.diag(np.diag(matrix)))[np.triu_indices(len(matrix))]


def damped_fit(design: Array, targets: Array, damping: float) -> Array:
    """Ridge regression, with a penalty that is `damping` times each column's own sum of squares."""
    gram = design.T @ design
    gram[np.diag_indices_from(gram)] *= 1 + damping
    gram[np.diag_indices_from(gram)] += 1e-14 * gram.diagonal().max() + 1e-300
    return np.linalg.solve(gram, design.T @ targets)


def fit_cost(x: Array, u: Array, costs: Array, source: str) -> Cost:
    """A quadratic where that is exact; otherwise a quadratic plus Gaussians of the state."""
    points = np.hstack([x, u])
    units = Standardiser.fit(points)
    units = Standardiser(units.centre, np.where(np.ptp(points, axis=0) > 0, units.scale, 1.0))
    design, spread = Monomials(2)(units(points)), float(np.std(costs)) or 1.0
    if len(design) <= design.shape[1]:
        raise InputError(
            f"{len(design)} transitions are too few to learn the cost: it has {design.shape[1]} unknowns. "
            "Use more data, as with a larger total_timesteps or num_paths."
        )
    problem = Problem.of(design, costs[:, None])
    coefficients = solve(problem, factorise(problem), "gelsd")[:, 0]
    error = float(np.sqrt(np.mean((design @ coefficients - costs) ** 2))) / spread
    quadratic = Cost(units, symmetric_form(coefficients, points.shape[1]), error=error, source=source)
    count = min(_MAX_GAUSSIANS, len(np.unique(x, axis=0)) // 8)
    if error < _EXACT or count < 4:
        return quadratic

    bumps = Gaussians(count).fit(x)
    size, design = design.shape[1], np.hstack([design, bumps(x)])
    # A controller spends its time where the cost is least, so that is where the fit must be best.
    weight = 1 / np.sqrt(costs - costs.min() + 0.05 * spread)
    weighted, held_out = design * weight[:, None], np.arange(len(x)) // 5 % 5 == 4

    def held_out_error(damping: float) -> float:
        trial = damped_fit(weighted[~held_out], (costs * weight)[~held_out], damping)
        return float(np.sqrt(np.mean((design[held_out] @ trial - costs[held_out]) ** 2))) / spread

    error, damping = min((held_out_error(damping), damping) for damping in (1e-8, 1e-6, 1e-4, 1e-2))
    if error >= quadratic.error:
        return quadratic
    coefficients = damped_fit(weighted, costs * weight, damping)
    return Cost(units, symmetric_form(coefficients[:size], points.shape[1]), bumps, coefficients[size:], error, source)


def learn_cost(simulator: Simulator, data: Transitions) -> Cost:
    """The environment's `cost(x, u)` at the states of `data` or, without one, minus its rewards."""
    data = data[:: -(-len(data) // _MAX_SAMPLES)]
    offered = simulator.offered_cost(data.x, data.u) if not simulator.wrapped else _unchanged_cost(simulator, data)
    if offered is not None:
        going = ~data.terminated
        if going.any() and np.std((offered - data.cost)[going]) > 0.5 * np.std(data.cost[going]) + 1e-9:
            warn("the environment's cost(x, u) is far from minus its reward. The agent minimises it: check its sign.")
        return fit_cost(data.x, data.u, offered, "cost(x, u)")
    # The last reward of a terminated episode often holds a bonus or a penalty that no smooth function follows.
    ordinary = data[~data.terminated] if data.terminated.mean() < 0.5 else data
    return fit_cost(ordinary.x, ordinary.u, ordinary.cost, "rewards")


def _unchanged_cost(simulator: Simulator, data: Transitions) -> Array | None:
    """The inner environment's cost, unless its wrappers have changed the units or the rewards."""
    try:
        offered = simulator.offered_cost(data.x, data.u)
    except InputError:
        return None
    return offered if offered is not None and np.allclose(offered, data.cost, rtol=1e-4, atol=1e-6) else None


def warn_if_poor(cost: Cost) -> None:
    if cost.error > _POOR:
        warn(
            f"the cost fitted to the environment's {cost.source} is off by {cost.error:.0%} of its spread, so the "
            "policy may pursue the wrong goal. The fit is smooth in the state and quadratic in the action."
        )
