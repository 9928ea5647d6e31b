"""Many states with a quadratic cost: the regulator of a linear tensor in their leading directions.

Its value is the quadratic form that value iteration converges to, and both agents' policies are then this same one.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.settings import RoundSettings
from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import stream
from koopmanrl.data.exploration import coloured
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.models.directions import Directions
from koopmanrl.models.held_out import ACCURATE
from koopmanrl.models.local import linear_law, linear_step, nearness
from koopmanrl.policies.base import Policy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.tasks.diagonal import diagonal_cost
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.tasks.quadratic import QuadraticCost
from koopmanrl.training.learner import Episode, Report
from koopmanrl.training.loop import Method, Shortfall
from koopmanrl.training.replay import Replay

ROWS_PER_VARIABLE = 6  # of the first round
_FIRST_SHARE, _FIRST_PATHS = 0.1, 20  # its least share of the budget, and the steps of its paths
_LOST = 1e-9  # of the variance
_NEAR_SHARE, _WARINESS = 0.2, 100.0  # of the local linear model
_NOISES, _PATHS = (0.01, 0.3), 100  # the range of the noise on a path, over the actions' half range, and its steps
_NOISE_MEMORY = 10  # steps
_TRIAL_SHARE = 0.3  # of the budget
_LEAST_CURVATURE = 1e-8  # of the largest
_CONCAVE = 0.01  # a cost with so much negative curvature, beside its largest, has no least point


@checkpointed
class ManyStates(Method):
    """Each round's regulator is tried without noise, always from the same starts, unless the model is accurate."""

    tensor: KoopmanTensor | None
    _trial: dict[str, Any] | None = None  # of the best that was tried

    def __init__(self, settings: RoundSettings, replay: Replay) -> None:
        super().__init__(settings.num_rounds)
        self._settings = settings
        self._replay = replay
        self._simulator = replay.simulator
        self._actions = Standardiser.of_box(self._simulator.low, self._simulator.high)

    def generator(self) -> np.random.Generator:
        return stream(self._settings.seed, "round", self.done)

    def collect(self, rng: np.random.Generator) -> list[Episode]:
        """Later steps come from each new regulator, as it is evaluated."""
        if self.done == 0:
            first = ROWS_PER_VARIABLE * (self._simulator.state_size + self._simulator.action_size)
            self._replay.collect_random(max(first, round(_FIRST_SHARE * self._replay.budget)), _FIRST_PATHS, rng)
        return []

    def fit(self, rng: np.random.Generator) -> Shortfall:
        data = self._replay.data
        if data.terminated.any():
            return "episodes terminate"
        directions = self._directions = Directions.leading(data, _LOST)
        if (fitted := self._fit_cost(data, directions)) is None:
            return "the cost is not quadratic"
        self._cost, form = fitted
        # The coordinates are measured from the cheapest state, in one unit, so that weak directions stay weak.
        y = directions(data.x)
        count = y.shape[1]
        centre = -np.linalg.lstsq(form[1 : 1 + count, 1 : 1 + count], form[1 : 1 + count, 0], _LEAST_CURVATURE)[0]
        units = self._units = Standardiser(centre, np.full(count, np.linalg.norm(root_mean_square(y - centre)) or 1.0))
        change = np.diag([1.0, *units.scale, *np.ones(self._simulator.action_size)])
        change[1 : 1 + count, 0] = centre
        form = change.T @ form @ change
        curvatures, vectors = np.linalg.eigh(form[1:, 1:])
        if curvatures.min() < -_CONCAVE * curvatures.max():
            return "the cost is not a bowl around one goal"
        form[1:, 1:] = vectors * np.maximum(curvatures, _LEAST_CURVATURE * curvatures.max()) @ vectors.T
        self._form = form / curvatures.max()

        e, a = units(y), self._actions(data.u)
        self._step = linear_step(e, a, units(directions(data.x_next)), nearness(e, 0 * a, _NEAR_SHARE), _WARINESS)
        self.tensor = directions.tensor(_tensor(self._step, units, self._actions))
        return None

    def improve(self, rng: np.random.Generator) -> Shortfall:
        if (feedback := linear_law(self._step, self._form)) is None:
            return "the linear model has no regulator"
        simulator, directions = self._simulator, self._directions
        assert directions.matrix is not None
        gain = -self._actions.scale[:, None] * (feedback[:, 1:] / self._units.scale) @ directions.matrix
        equilibrium = (directions.undo(self._units.centre), self._actions.undo(feedback[:, 0]))
        self._latest = LinearPolicy(simulator.state_size, simulator.low, simulator.high, None, gain, *equilibrium)
        return None

    def evaluate(self, rng: np.random.Generator) -> Report:
        replay, simulator, policy, cost = self._replay, self._simulator, self._latest, self._cost
        assert self.tensor is not None
        fitted = replay.rows
        share = replay.left // (self.total - self.done)
        trials = max(1, int(_TRIAL_SHARE * replay.budget / self.total) // simulator.episode_steps)
        self._explore(policy, min(share, _PATHS), rng)
        new = replay.data[fitted:] if replay.rows > fitted else replay.data
        step = root_mean_square((new.x_next - new.x).ravel()) or 1.0
        error = float(root_mean_square((self.tensor.predict(new.x, new.u) - new.x_next).ravel()) / step)
        accurate, episodes = max(error, cost.error) < ACCURATE, []
        if accurate or replay.left < trials * simulator.episode_steps:
            if accurate or self.policy is None:
                self.policy = policy
        else:
            episodes = self._try(policy, trials)
        if not accurate and self.done < self.total - 1:
            self._explore(policy, min(fitted + share - replay.rows, replay.left), rng)

        self.done = self.total if (accurate and self.done > 0) or not replay.left else self.done + 1
        about = {"dictionary": "Monomials(1) plus Monomials(1) of the action", "relative_error": error}
        source = OFFERED if offered_function(simulator, replay.data) else "rewards"
        self.facts = {
            "rounds": self.facts.get("rounds", 0) + 1,
            "model": about | {"noisy": simulator.draws_noise, **self._directions.describe()},
            "cost": replace(cost, source=source).describe(),
            "trial": None if accurate else self._trial,
        }
        return Report(replay.spent, episodes, {"model_error": error})

    def _explore(self, policy: Policy, steps: int, rng: np.random.Generator) -> None:
        until = self._replay.rows + steps
        while (left := min(until - self._replay.rows, self._replay.left)) > 0:
            self._follow(policy, np.exp(rng.uniform(*np.log(_NOISES))), min(left, _PATHS), rng)

    def _follow(self, policy: Policy, amplitude: float, steps: int, rng: np.random.Generator) -> Episode | None:
        steps = min(steps, self._simulator.episode_steps)
        noise = amplitude * coloured(steps, self._simulator.action_size, _NOISE_MEMORY, rng)
        return self._replay.collect(self._simulator.following(noise, policy.controller()), steps, rng)

    def _try(self, policy: Policy, count: int) -> list[Episode]:
        replay, episodes, costs = self._replay, [], []
        for number in range(count):
            used = replay.rows
            if episode := self._follow(policy, 0.0, replay.left, stream(self._settings.seed, "trial", number)):
                episodes.append(episode)
                costs.append(float(replay.data[used:].cost.mean()) * episode.length)
        if episodes and (cost := sum(costs) / len(costs)) <= (self._trial["cost"] if self._trial else np.inf):
            about = {"kind": "linear", "episodes": len(costs), "episode_steps": episodes[-1].length}
            self.policy = policy
            self._trial = {"cost": cost, **about, "at_step": replay.spent}
        self.policy = self.policy or policy
        return episodes

    def _fit_cost(self, data: Transitions, directions: Directions) -> tuple[QuadraticCost, Array] | None:
        """The cost, and its matrix for (1, coordinates, a)."""
        assert directions.back is not None and directions.centre is not None
        (count, n), m = directions.back.shape, data.u.shape[1]
        for on_arrival in (False, True):
            if (cost := diagonal_cost(data, on_arrival)).error < ACCURATE:
                change = np.zeros((1 + n + m, 1 + count + m))
                change[0, 0], change[1 : 1 + n, 1 : 1 + count], change[-m:, -m:] = 1, directions.back.T, np.eye(m)
                return cost, change.T @ cost.matrix_in(
                    Standardiser(directions.centre, np.ones(n)), self._actions
                ) @ change
        if 2 * Monomials(2).size(count + m) < len(data):
            full = QuadraticCost.fit(directions(data.x), data.u, data.cost)
            if full and full.error < ACCURATE:
                return full, full.matrix_in(Standardiser(np.zeros(count), np.ones(count)), self._actions)
        return None


def _tensor(step: Array, states: Standardiser, actions: Standardiser) -> KoopmanTensor:
    n, m = len(states.scale), len(actions.scale)
    tensor = np.zeros((1 + n, 1 + n, 1 + m))
    tensor[0, 0, 0], tensor[1:, :, 0], tensor[1:, 0, 1:] = 1, step[:, : 1 + n], step[:, 1 + n :]
    empty = KoopmanTensor(Monomials(1, **vars(states)), Monomials(1, **vars(actions)), "ridge")
    return empty.filled(tensor, np.c_[states.centre, np.diag(states.scale)], m, None)
