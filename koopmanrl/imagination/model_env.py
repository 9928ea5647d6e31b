"""The imagined environment: a model and a task, in scaled units."""

from collections.abc import Callable

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Dynamics, Tape
from koopmanrl.models.model import Model
from koopmanrl.models.region import require_defined, trusted_box, walls
from koopmanrl.models.resting import cost_curvature, regulator, steady_state
from koopmanrl.tasks.cost import importance
from koopmanrl.tasks.objective import Objective
from koopmanrl.tasks.task import Task

# Writes the actions (m, batch) for the states (n, batch) at a step of a rollout.
Act = Callable[[Array, Array, int], None]


class ModelEnv:
    def __init__(
        self, model: Model, task: Task, data: Transitions, states: Standardiser, discount: float, dtype: str = "float32"
    ) -> None:
        """`data` shows where the model holds. The regulator keeps this `discount`, though a round may set another."""
        self.model = model
        self.task = task
        self.data = data
        self.discount = discount
        self.dtype = np.dtype(dtype)
        self.states, self.actions = states, Standardiser.of_box(task.low, task.high)
        self.n, self.m = len(states.scale), len(task.low)
        self.starts = self.scaled(task.starts)

        seen = states(np.vstack([data.x, data.x_next, task.starts, states.centre]))
        trusted, stops = trusted_box(seen), states(walls(data.x_next))
        limits = np.where(np.isfinite(stops), stops, trusted)
        require_defined(model.tensor.state_dictionary, states.undo(limits))
        self.dynamics = Dynamics(model, states, self.actions, limits, self.dtype)

        # A fitted cost may fall without end beyond the data.
        low, high = trusted if task.cost.exact else (seen.min(axis=0), seen.max(axis=0))
        ones = np.ones(self.m)
        self.rest = steady_state(self.increment, self.price, np.r_[low, -ones], np.r_[high, ones])
        require_finite("the model's resting point", self.rest)
        typical = np.vstack([task.starts, data.thinned(len(task.starts)).x])
        self.objective = Objective(task, states, self.rest, typical, self.dtype)
        self.regulator = regulator(self.increment, self._scaled_price, self.rest, discount, task.cost.exact)

    def cost_curvature(self) -> Array:
        """The quadratic form in (z, a) about the resting point that the regulator minimises."""
        return cost_curvature(self.increment, self._scaled_price, self.rest, self.task.cost.exact)

    def _scaled_price(self, rows: Array) -> Array:
        return self.price(rows) / self.objective.scale

    def _unscaled(self, rows: Array) -> tuple[Array, Array]:
        return self.states.undo(rows[:, : self.n]), self.actions.undo(rows[:, self.n :])

    def price(self, rows: Array) -> Array:
        return self.task.cost(*self._unscaled(rows))

    def increment(self, rows: Array) -> Array:
        """The expected z′ − z in float64, for rows (z, a)."""
        x, u = self._unscaled(rows)
        return (self.model.step(x, u) - x) / self.states.scale

    def scaled(self, x: Array) -> Array:
        """Rows of states in their own units -> (n, batch)."""
        return np.ascontiguousarray(self.states(x).T, self.dtype)

    def roll(self, act: Act, z: Array, steps: int, rng: np.random.Generator, copies: int = 1) -> Tape:
        """Imagine `steps` steps from z (n, batch). The batch's `copies` equal parts meet the same noise."""
        tape = Tape(self.dynamics, steps, z.shape[1], keep=False)
        tape.states[0] = z
        self.dynamics.draw_noise(tape, rng, copies)
        for t in range(steps):
            act(tape.states[t], tape.actions[t], t)
            self.dynamics.step(tape, t)
        return tape

    def importance(self, z: Array) -> Array:
        """The weight in a fit of each state (n, batch)."""
        resting = np.tile(self.rest[self.n :, None], z.shape[1]).astype(self.dtype)
        return importance(np.abs(self.objective.costs(z[None], resting[None])[0]))
