"""The simulator's steps, and how a run by trials spends them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.data.exploration import coloured, wandering
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.policies.base import Policy
from koopmanrl.tasks.environment_cost import offered_costs

_MEMORY = 10  # steps over which the noise around a policy is correlated


class Experience:
    """All that a run has seen. `data.cost` is what the agent minimises: the offered cost, or minus the reward."""

    def __init__(self, simulator: Simulator, budget: int, data: Transitions | None, starts: Array) -> None:
        self.simulator, self.budget, self.known_starts = simulator, budget, starts
        self._parts = [] if data is None else [data]

    @property
    def data(self) -> Transitions:
        if len(self._parts) > 1:
            self._parts = [Transitions.join(self._parts)]
        return self._parts[0]

    @property
    def starts(self) -> Array:
        """Where no reset was spent on them, they are those of the paths."""
        return self.known_starts if len(self.known_starts) else self.data.x[self.data.first]

    def add_starts(self, count: int, seed: int, taken: int = 0) -> None:
        """Reset until there have been `count` resets."""
        if count > taken:
            rng = stream(seed, "starts")
            for _ in range(taken):
                draw_seed(rng)
            self.known_starts = np.vstack([self.known_starts, self.simulator.starts(count - taken, rng)])

    @property
    def used(self) -> int:
        return sum(map(len, self._parts))

    @property
    def spent(self) -> int:
        return self.simulator.spent(self.used)

    @property
    def whole(self) -> int:
        """The budget, with the rows of an earlier run."""
        return self.budget + self.simulator.inherited

    @property
    def left(self) -> int:
        return max(0, self.budget - self.spent)

    def wander(self, until: int, path_steps: int, rng: np.random.Generator) -> None:
        """Take random actions, until so many steps have been used."""
        simulator = self.simulator
        while (left := min(until - self.used, self.left)) > 0:
            steps = min(left, path_steps, simulator.episode_steps)
            controller = simulator.following(wandering(steps, simulator.action_size, rng))
            self.add(simulator.keep(simulator.walk(controller, steps, rng)))

    def follow(
        self,
        policy: Policy,
        noise: float,
        steps: int,
        rng: np.random.Generator,
        hold: int = 1,
        limits: Mapping[int, float] | None = None,
    ) -> tuple[Transitions, bool]:
        """One path with this much noise, over the actions' half range, and whether it is a whole episode.

        Each draw of the noise is held for `hold` steps. The path's costs are minus the rewards, and so are
        the `limits` of `Simulator.walk`.
        """
        simulator, steps = self.simulator, min(steps, self.left, self.simulator.episode_steps)
        actions = noise * coloured(steps, simulator.action_size, _MEMORY, rng, hold)
        walk = simulator.walk(simulator.following(actions, policy.controller()), steps, rng, limits)
        self.add(simulator.keep(walk))
        return walk.steps, bool(walk.sound.any()) and (walk.ended or len(walk.steps) == simulator.episode_steps)

    def add(self, path: Transitions) -> None:
        if len(path):
            self._parts.append(replace(path, cost=offered_costs(self.simulator, path)))

    def since(self, used: int) -> Transitions:
        return self.data[used:]
