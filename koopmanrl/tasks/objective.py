"""A task's cost along imagined paths, and its gradient."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.tasks.quadratic import form_in, form_on_paths
from koopmanrl.tasks.task import Task

_FLAT = 1e-9  # of the resting cost: below this, the state costs nothing, as under a bonus for staying alive
_SURE = 30  # a logit beyond this would only make numbers that underflow


class Objective:
    """Costs in units of `scale`, the typical excess over resting, and less `offset`, the cost of resting.

    Where episodes terminate, a path goes on with the learnt probability.
    """

    def __init__(self, task: Task, states: Standardiser, equilibrium: Array, typical: Array, dtype: np.dtype) -> None:
        """`equilibrium` is a scaled state and action, and `typical` holds rows of states in their own units."""
        n = len(states.scale)
        actions = Standardiser.of_box(task.low, task.high)
        x = states.undo(equilibrium[None, :n])
        u = actions.undo(equilibrium[None, n:])
        resting = float(task.cost(x, u)[0])
        self.scale = float(np.abs(task.cost(typical, u.repeat(len(typical), axis=0)) - resting).mean())
        if self.scale <= _FLAT * abs(resting):
            self.scale = abs(resting) or 1.0
        self.offset = resting / self.scale
        self._cost = task.cost.on_paths(states, actions, Standardiser(np.array(resting), np.array(self.scale)), dtype)
        self.terminates = task.termination is not None
        self.ending = 0.0
        if task.termination is not None:
            self._logit = form_in(task.termination.logit, task.termination.units, states).astype(dtype)
            self.ending = task.termination.cost / self.scale

    def costs(self, z: Array, a: Array) -> Array:
        """(steps, n, batch) and (steps, m, batch) -> (steps, batch)."""
        return self._cost(np.concatenate([z, a], axis=1), False)[0]

    def costs_and_gradients(self, z: Array, a: Array) -> tuple[Array, Array]:
        """Also the gradient in z and a: (steps, n + m, batch)."""
        costs, gradients = self._cost(np.concatenate([z, a], axis=1), True)
        assert gradients is not None
        return costs, gradients

    def survival(self, z: Array) -> tuple[Array, Array]:
        """The probability (steps, batch) that arriving at z does not end the episode, and its gradient."""
        logit, gradient = form_on_paths(self._logit, z)
        alive = 1 / (1 + np.exp(logit.clip(-_SURE, _SURE)))
        return alive, -(alive * (1 - alive))[:, None] * gradient

    def returns(self, states: Array, costs: Array, last: Array, discount: float) -> Array:
        """The discounted cost-to-go (steps + 1, batch) from each step, given the value `last` of the final states.

        Without terminations a constant in the cost changes nothing, so the offset stays out.
        """
        to_go = np.vstack([costs, last], dtype=np.float64)
        factors = np.full(len(costs), discount)
        if self.terminates:
            alive = self.survival(states[1:])[0]
            to_go[:-1] += self.offset + (1 - alive) * self.ending
            factors = discount * alive
        for t in reversed(range(len(costs))):
            to_go[t] += factors[t] * to_go[t + 1]
        return to_go
