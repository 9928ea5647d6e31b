"""The simulator's steps, and the budget that they are taken from."""

from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.data.simulator import Controller, Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.tasks.environment_cost import offered_costs
from koopmanrl.training.learner import Episode


@checkpointed
class Replay:
    """All that a run has seen. Once it is priced, `data.cost` is the offered cost, if there is one that holds."""

    _parts: list[Transitions]
    extra_resets: int = 0  # that only showed where episodes begin

    def __init__(self, simulator: Simulator, budget: int, data: Transitions | None = None) -> None:
        self.simulator = simulator
        self.budget = budget
        self._parts = [] if data is None else [data]

    @property
    def data(self) -> Transitions:
        if len(self._parts) > 1:
            self._parts = [Transitions.join(self._parts)]
        return self._parts[0]

    @property
    def starts(self) -> Array:
        return self.data.x[self.data.first]

    @property
    def start_coverage(self) -> float:
        """The starts' standard deviation over that of all steps, in the state where it is largest. At most 1."""
        spread = self.data.x.std(axis=0)
        varies = np.ptp(self.data.x, axis=0) > 0
        return min(1.0, float((self.starts.std(axis=0)[varies] / spread[varies]).max(initial=0)))

    @property
    def rows(self) -> int:
        return sum(map(len, self._parts))

    @property
    def spent(self) -> int:
        return self.simulator.spent(self.rows)

    @property
    def left(self) -> int:
        return max(0, self.budget - self.spent)

    @property
    def final_rows(self) -> int:
        """The budget, with the rows of an earlier run."""
        return self.budget + self.simulator.inherited

    @property
    def progress(self) -> float:
        return self.rows / self.final_rows

    def collect_random(self, until: int, path_steps: int, rng: np.random.Generator) -> list[Episode]:
        """Until there are so many rows. Returns the episodes that were whole."""
        simulator = self.simulator
        episodes = []
        if not self.rows and simulator.episode_steps and simulator.probe:
            self.add(self._priced(simulator.probe))
        while (left := min(until - self.rows, self.left)) > 0:
            steps = min(left, path_steps, simulator.episode_steps)
            if episode := self.collect(simulator.exciting(steps, rng), steps, rng):
                episodes.append(episode)
        return episodes

    def collect(self, controller: Controller, steps: int, rng: np.random.Generator) -> Episode | None:
        """One path of at most so many steps. If it is a whole episode, that is returned."""
        simulator = self.simulator
        walk = simulator.walk(controller, min(steps, self.left, simulator.episode_steps), rng)
        self.add(self._priced(simulator.keep(walk)))
        if walk.sound.any() and (walk.ended or len(walk.steps) == simulator.episode_steps):
            return Episode(self.spent, -float(walk.steps.cost.sum()), len(walk.steps))
        return None

    def add(self, path: Transitions) -> None:
        if len(path):
            self._parts.append(path)

    def price(self) -> None:
        self._parts = [self._priced(self.data)]

    def _priced(self, path: Transitions) -> Transitions:
        return replace(path, cost=offered_costs(self.simulator, path)) if len(path) else path
