"""The system as the agent has learnt it: dynamics, cost and starts, all from data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.identification import new_tensor
from koopmanrl.learning.settings import ImaginationSettings
from koopmanrl.models.dynamics import Dynamics, Tape
from koopmanrl.models.model_choice import choose_model
from koopmanrl.models.noise import fit_noise, prune
from koopmanrl.models.resting import cheapest_state, regulator, steady_state
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.objective import Objective

# Writes the actions (m, batch) for the states (n, batch) at a step of a rollout.
Act = Callable[[Array, Array, int], None]

_FAR, _LEAST_ROWS, _EXACT = 16, 400, 1e-4
ACCURATE = 0.01  # a model whose held-out error is below this share of the increments needs no more data


def within_reach(cost: Cost, data: Transitions, starts: Array) -> Transitions:
    """The data without states far dearer than any start, which would only spoil the fit where it matters."""
    action = data.u.mean(axis=0)
    costs, first = (cost(x, np.tile(action, (len(x), 1))) for x in (data.x, starts))
    least = min(costs.min(), first.min())
    if cost.error > _EXACT or len(data) <= _LEAST_ROWS or first.max() < np.quantile(costs, 0.02):
        return data  # the cost is unsure out there, or the starts say nothing of the region that matters
    keep = costs <= max(least + _FAR * (first.max() - least), np.partition(costs, _LEAST_ROWS)[_LEAST_ROWS])
    return data[keep | data.terminated]


def hard_stops(data: Transitions) -> tuple[Array, Array]:
    """Limits (2, n) that coordinates are clipped to, infinite where there are none, and the rows that meet none.

    A smooth model cannot follow a clip, and would be bent everywhere by trying. A clip shows as an extreme value that
    is reached again and again.
    """
    walls = np.array([data.x_next.min(axis=0), data.x_next.max(axis=0)])
    hits = data.x_next[:, None] == walls
    counts = hits.sum(axis=0)
    real = (counts >= max(2, len(data) // 2000)) & (counts.sum(axis=0) < len(data) / 2)
    free = ~(hits & real).any(axis=(1, 2))
    if free.mean() < 0.5:
        real, free = np.zeros_like(real), np.ones_like(free)
    return np.where(real, walls, [[-np.inf], [np.inf]]), free


def state_units(cost: Cost, data: Transitions, starts: Array, scaled: bool) -> Standardiser:
    """Centred on the cheapest state, with the data at unit RMS about it."""
    if not scaled:
        return Standardiser(np.zeros(starts.shape[1]), np.ones(starts.shape[1]))
    centre = cheapest_state(cost, data)
    spreads = [np.sqrt(np.mean((points - centre) ** 2, axis=0)) for points in (data.x, starts)]
    scale = np.maximum(*spreads)
    return Standardiser(centre, np.where(scale > 1e-12 * np.abs(centre), scale, 1.0))


class World:
    def __init__(
        self,
        settings: ImaginationSettings,
        data: Transitions,
        cost: Cost,
        starts: Array,
        states: Standardiser,
        actions: Standardiser,
        episode_steps: int,
        discount: float,
        dtype: str = "float32",
    ) -> None:
        self.cost, self.states, self.actions, self.dtype = cost, states, actions, np.dtype(dtype)
        self.episode_steps = episode_steps
        self.discount = discount  # a round may change it; the regulator keeps this one
        self.n, self.m = n, m = len(states.scale), len(actions.scale)
        walls, free = hard_stops(data)
        everything, data = data, data[free]
        choice = choose_model(settings, data, states, actions)
        if automatic := settings.regressor == "ridge" and settings.regressor_setting is None:
            settings = replace(settings, regressor_setting=choice.penalty)
        self.tensor = new_tensor(settings, choice.phi, choice.psi).fit(data.x, data.u, data.x_next)
        if automatic and settings.prune_terms and (noise := fit_noise(self.tensor, data, states)):
            prune(self.tensor, data, states, noise)
        self.error = choice.error

        # Imagined states stay near the data, but a model that is all but exact may be trusted further.
        seen = np.vstack([states(everything.x), states(everything.x_next), states(starts), np.zeros(n)])
        low, high = seen.min(axis=0), seen.max(axis=0)
        margin = (0.5 if self.error < ACCURATE else 0.15) * (high - low)
        self.dynamics = Dynamics(
            self.tensor,
            data,
            states,
            np.where(np.isfinite(walls), states(walls), [low - margin, high + margin]),
            self.dtype,
        )

        def increment(rows: Array) -> Array:
            return self.dynamics.increment(states.undo(rows[:, :n]), actions.undo(rows[:, n:]))

        def price(rows: Array) -> Array:
            return cost(states.undo(rows[:, :n]), actions.undo(rows[:, n:]))

        exact = cost.bumps is None
        reach = margin if exact else 0.02 * (high - low)
        self.rest = steady_state(increment, price, np.r_[low - reach, -np.ones(m)], np.r_[high + reach, np.ones(m)])
        require_finite("the model's resting point", self.rest)
        self.objective = Objective(cost, everything, states, actions, self.rest, starts, self.dtype)
        self.regulator = regulator(
            increment, lambda rows: price(rows) / self.objective.scale, self.rest, discount, exact
        )
        self.starts, self.visited = (self.scaled(points) for points in (starts, data.x))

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

    def excess(self, z: Array) -> Array:
        """How much dearer than the resting point each state (n, batch) is, in units of the typical cost."""
        resting = np.tile(self.rest[self.n :, None], z.shape[1]).astype(self.dtype)
        return np.abs(self.objective.costs(z[None], resting[None])[0][0])

    def describe(self) -> dict[str, object]:
        dictionary = f"{self.tensor.state_dictionary!r} times {self.tensor.action_dictionary!r} of the action"
        model = {"dictionary": dictionary, "relative_error": self.error, "noisy": self.dynamics.noisy}
        return {"model": model, "cost": self.cost.describe()}
