"""SKVI's policy: π(u | x) ∝ exp(−Q(x, u)/α), with Q(x, u) = c(x, u) + β·wᵀKᵘφ(x)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_coefficients
from koopmanrl.policies.action_search import action_set, is_grid, minimise_quadratic, refine
from koopmanrl.policies.base import Policy, Value
from koopmanrl.tasks.quadratic import QuadraticCost

_CACHE_NUMBERS = 32_768


def row_blocks(rows: int, columns: int) -> list[slice]:
    """Blocks of rows of a (rows, columns) array that stay in the cache."""
    size = max(1, _CACHE_NUMBERS // columns)
    return [slice(start, start + size) for start in range(0, rows, size)]


@dataclass(eq=False, repr=False)
class ValuePolicy(Policy):
    """`transition` is β·K, and `backup` is w contracted with it, of shape (|φ|, |ψ|): all that acting needs of it."""

    kind = "value"
    value: Value
    psi: Monomials
    backup: Array
    cost: QuadraticCost
    alpha: float
    num_actions: int
    refine_actions: bool
    transition: Array

    def __post_init__(self) -> None:
        # The cost is quadratic in the action, so Q is φ(x)·gain·ψ(u), less a part that the action does not change.
        n = self.state_size
        m = len(self.low)
        self.units = self.psi.input_units(m)
        self.powers = Monomials(max(2, self.psi.order), centre=self.psi.centre, scale=self.psi.scale)
        self.gain = np.zeros((len(self.backup), self.powers.size(m)))
        self.gain[:, 1 : self.psi.size(m)] = self.backup[:, 1:]
        of_actions = self.cost.matrix_in(self.value.dictionary.input_units(n), self.units)[:, 1 + n :]
        self.gain[: 1 + n, 1 : 1 + m] += 2 * of_actions[: 1 + n]
        squares = monomial_coefficients(of_actions[1 + n :])
        self.gain[0, 1 + m : 1 + m + len(squares)] += squares
        self._box = self.units(self.low).tolist(), self.units(self.high).tolist()
        self.between = self.refine_actions or not is_grid(m, self.num_actions)

    def with_weights(self, weights: Array) -> ValuePolicy:
        """The policy of another value on the same features."""
        value = Value(self.value.dictionary, weights)
        return replace(self, value=value, backup=np.tensordot(weights, self.transition, 1))

    @cached_property
    def actions(self) -> Array:
        return action_set(self.low, self.high, self.num_actions)

    @cached_property
    def table(self) -> Array:
        """ψ(u) of every action of the grid: (|ψ|, actions)."""
        return np.ascontiguousarray(self.powers(self.actions).T)

    @property
    def reach(self) -> float:
        """The spacing of the grid, as a share of each action's range."""
        return float(1 / (len(self.actions) ** (1 / len(self.low)) - 1))

    def probabilities(self, x: Array) -> Array:
        """π over the grid: (..., n) -> (..., actions)."""
        q = self.value.dictionary(x) @ self.gain @ self.table
        weights = np.exp(np.maximum((q.min(axis=-1, keepdims=True) - q) / self.alpha, -700))
        return weights / weights.sum(axis=-1, keepdims=True)

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        if rng is not None:
            cumulative = self.probabilities(x).cumsum(axis=-1)
            return self.actions[(cumulative[..., :-1] < rng.random((*x.shape[:-1], 1))).sum(axis=-1)]
        coefficients = self.value.dictionary(x) @ self.gain
        shape = (*x.shape[:-1], -1)
        rows = coefficients.reshape(-1, coefficients.shape[-1])
        if self.between and self.powers.order == 2:
            best = minimise_quadratic(rows[0].tolist() if len(rows) == 1 else rows.T, *self._box)
            return self.units.undo(np.array(best).T.reshape(shape))
        blocks = row_blocks(len(rows), len(self.actions))
        action = self.actions[np.concatenate([(rows[block] @ self.table).argmin(axis=1) for block in blocks])]
        if self.between:
            action = refine(rows, self.powers, action, self.low, self.high, self.reach)
        return action.reshape(shape)
