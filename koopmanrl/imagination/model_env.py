"""The imagined environment: a model and a task, in scaled units."""

from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Act, Dynamics, TensorDynamics
from koopmanrl.imagination.evaluation import expected_cost
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.equilibrium import Regulator, cost_curvature, regulator, steady_state
from koopmanrl.models.model import Model
from koopmanrl.models.region import saturation_limits, trusted_box
from koopmanrl.policies.base import Policy
from koopmanrl.tasks.cost import importance
from koopmanrl.tasks.objective import Objective
from koopmanrl.tasks.task import Task


class ModelEnv:
    """What an agent improves its policy in: the round's `model`, and the `task`.

    `n` and `m` are the numbers of states and actions. The task has `cost(x, u)`, the rows of initial states `starts`,
    the actions' bounds `low` and `high`, and `episode_steps`. These and the model are in the system's own units. The
    rest is for the built-in agents, whose rollouts are in the units `states` and `actions`, with the batch last.
    """

    def __init__(
        self,
        model: DynamicsModel,
        task: Task,
        data: Transitions,
        states: Standardiser,
        discount: float,
        dtype: str = "float32",
    ) -> None:
        """`data` shows where the model holds. The regulator keeps this `discount`, though a round may set another."""
        self.model = model
        self.task = task
        self.data = data
        self.discount = self._regulator_discount = discount
        self.dtype = np.dtype(dtype)
        self.states = states
        self.actions = Standardiser.of_box(task.low, task.high)
        self.n = len(states.scale)
        self.m = len(task.low)
        self.starts = np.ascontiguousarray(states(task.starts).T, self.dtype)
        seen = states(np.vstack([data.x, data.x_next, task.starts, states.centre]))
        self._seen = np.array([seen.min(axis=0), seen.max(axis=0)])

    @cached_property
    def dynamics(self) -> Dynamics:
        stops = self.states(saturation_limits(self.data.x_next))
        limits = np.where(np.isfinite(stops), stops, trusted_box(self._seen))
        kind = TensorDynamics if isinstance(self.model, Model) else Dynamics
        return kind(self.model, self.states, self.actions, limits, self.dtype)

    @cached_property
    def equilibrium(self) -> Array:
        """The cheapest equilibrium (z, a)."""
        # A fitted cost may fall without end beyond the data.
        low, high = trusted_box(self._seen) if self.task.cost.exact else self._seen
        point = steady_state(
            self.increment, self.stage_cost, np.r_[low, -np.ones(self.m)], np.r_[high, np.ones(self.m)]
        )
        require_finite("the model's equilibrium", point)
        return point

    @cached_property
    def objective(self) -> Objective:
        typical = np.vstack([self.task.starts, self.data.thinned(len(self.task.starts)).x])
        return Objective(self.task, self.states, self.equilibrium, typical, self.dtype)

    @cached_property
    def recorded(self) -> Array:
        """(n, count): the data's states that cost at most twice as much as the costliest start, or else the starts."""
        z = self.states(self.data.x).T.astype(self.dtype)
        near = self._excess(z) <= 2 * self._excess(self.starts).max()
        return z[:, near] if near.any() else self.starts

    @cached_property
    def regulator(self) -> Regulator | None:
        return regulator(
            self.increment, self._scaled_cost, self.equilibrium, self._regulator_discount, self.task.cost.exact
        )

    def evaluate(self, policy: Policy) -> float:
        """The mean cost of its imagined episodes, always from the same starts and under the same noise.

        They run side by side, as the rows of a batch. A policy with a `reset` of its own is reset before and after.
        """
        policy.reset()
        cost = self.expected_cost(self.acting(policy), whole=type(policy).reset is not Policy.reset)
        policy.reset()
        return cost

    def expected_cost(self, act: Act, discount: float = 1.0, whole: bool = False) -> float:
        return expected_cost(self.dynamics, self.objective, act, self.starts, self.task.episode_steps, discount, whole)

    def acting(self, policy: Policy) -> Act:
        def act(z: Array, a: Array, _: int) -> None:
            a[:] = self.actions(policy.action(self.states.undo(z.T), None)).T

        return act

    def cost_curvature(self) -> Array:
        """The quadratic form in (z, a) about the equilibrium that the regulator minimises."""
        return cost_curvature(self.increment, self._scaled_cost, self.equilibrium, self.task.cost.exact)

    def _scaled_cost(self, rows: Array) -> Array:
        return self.stage_cost(rows) / self.objective.scale

    def _unscaled(self, rows: Array) -> tuple[Array, Array]:
        return self.states.undo(rows[:, : self.n]), self.actions.undo(rows[:, self.n :])

    def stage_cost(self, rows: Array) -> Array:
        return self.task.cost(*self._unscaled(rows))

    def increment(self, rows: Array) -> Array:
        """The expected z′ − z in float64, for rows (z, a)."""
        x, u = self._unscaled(rows)
        return (self.model.step(x, u) - x) / self.states.scale

    def importance(self, z: Array) -> Array:
        """The weight in a fit of each state (n, batch)."""
        return importance(self._excess(z))

    def _excess(self, z: Array) -> Array:
        """The cost of states (n, batch) beyond that of the equilibrium, under its action."""
        resting = np.tile(self.equilibrium[self.n :, None], z.shape[1]).astype(self.dtype)
        return np.abs(self.objective.costs(z[None], resting[None])[0])
