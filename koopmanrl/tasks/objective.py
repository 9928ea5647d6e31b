"""The cost of imagined paths, and its gradient."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Gaussians, Monomials
from koopmanrl.models.lift import Bumps
from koopmanrl.tasks.cost import Cost, symmetric_form


class Objective:
    """Costs in units of `scale`, less `offset`. Where episodes terminate, a path goes on with a learnt probability."""

    def __init__(
        self,
        cost: Cost,
        data: Transitions,
        states: Standardiser,
        actions: Standardiser,
        rest: Array,
        starts: Array,
        dtype: np.dtype,
    ) -> None:
        self.n = n = len(states.scale)
        resting = float(cost(states.undo(rest[:n]), actions.undo(rest[n:])))
        typical = np.vstack([starts, data.x[:: -(-len(data) // len(starts))]])
        excess = cost(typical, np.tile(actions.undo(rest[n:]), (len(typical), 1))) - resting
        self.scale = float(np.abs(excess).mean())
        if self.scale <= 1e-9 * abs(resting):  # the state costs nothing, as under a bonus for staying alive
            self.scale = abs(resting) or 1.0
        self.offset = resting / self.scale
        matrix = cost.matrix_in(states, actions) / self.scale
        matrix[0, 0] -= self.offset
        self.matrix, self._bumps = matrix.astype(dtype), None
        if isinstance(cost.bumps, Gaussians):
            assert cost.weights is not None
            self._bumps, self._weights = Bumps(cost.bumps, dtype), (cost.weights / self.scale).astype(dtype)
            own = Standardiser(cost.bumps.centre, cost.bumps.scale)  # type: ignore[arg-type]
            self._stretch, self._shift = (
                v[:, None].astype(dtype) for v in (states.scale / own.scale, own(states.centre))
            )
        self.hazard, self.ending = None, 0.0
        if data.terminated.any():
            self.hazard = _fit_hazard(states(data.x_next), data.terminated).astype(dtype)
            ends = data[data.terminated]
            self.ending = float(np.mean(ends.cost - cost(ends.x, ends.u))) / self.scale  # a bonus or a penalty

    def costs(self, z: Array, a: Array, gradient: bool = False) -> tuple[Array, Array]:
        """(steps, n, batch) and (steps, m, batch) -> (steps, batch), and if asked its gradient in z and a."""
        cost, slope = _quadratic(self.matrix, np.concatenate([z, a], axis=1))
        if self._bumps:
            values = np.empty((len(self._weights), z.shape[2]), z.dtype)
            for t, points in enumerate(z * self._stretch + self._shift):
                cost[t] += self._weights @ self._bumps(points, values)
                if gradient:
                    slope[t, : self.n] += self._stretch * self._bumps.backward(points, values, self._weights[:, None])
        return cost, slope

    def survival(self, z: Array) -> tuple[Array, Array]:
        """The probability (steps, batch) that arriving at z does not end the episode, and its gradient."""
        assert self.hazard is not None
        logit, slope = _quadratic(self.hazard, z)
        alive = 1 / (1 + np.exp(logit.clip(-30, 30)))
        return alive, -(alive * (1 - alive))[:, None] * slope

    def returns(self, states: Array, costs: Array, last: Array, discount: float, alive: Array | None = None) -> Array:
        """The discounted cost-to-go (steps + 1, batch) from each step, given the value `last` of the final states.

        Without terminations a constant in the cost changes nothing, so the offset stays out.
        """
        to_go = np.empty((len(costs) + 1, costs.shape[1]))
        if self.hazard is None:
            to_go[:-1], to_go[-1] = costs, last
            for t in reversed(range(len(costs))):
                to_go[t] += discount * to_go[t + 1]
            return to_go
        alive, to_go[-1] = self.survival(states[1:])[0] if alive is None else alive, last
        for t in reversed(range(len(costs))):
            to_go[t] = costs[t] + self.offset + self.ending + alive[t] * (discount * to_go[t + 1] - self.ending)
        return to_go


def _quadratic(matrix: Array, v: Array) -> tuple[Array, Array]:
    """A quadratic form in (1, v) and its gradient, for v of shape (steps, size, batch)."""
    half = matrix[1:, 1:] @ v + matrix[1:, :1]
    return ((half + matrix[1:, :1]) * v).sum(axis=1) + matrix[0, 0], 2 * half


def _fit_hazard(z: Array, terminated: Array, penalty: float = 1e-2) -> Array:
    """Logistic regression of termination on the quadratics of the next state, by damped Newton steps."""
    design = Monomials(2)(z)
    weights = np.zeros(design.shape[1])
    for _ in range(60):
        chance = 1 / (1 + np.exp(-(design @ weights).clip(-30, 30)))
        gradient = design.T @ (chance - terminated) + penalty * weights
        step = np.linalg.solve(design.T * (chance * (1 - chance)) @ design + penalty * np.eye(len(weights)), gradient)
        weights -= step / max(1.0, np.sqrt(gradient @ step) / 4)
        if gradient @ step < 1e-8:
            break
    return symmetric_form(weights, z.shape[1])
