"""Step-by-step interaction that can be saved in the middle of an episode."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator


class EpisodeStream:
    """One episode after another.

    An environment's state cannot be saved in general, so each reset seed is derived from the run's seed, and the
    episode under way is stored as its actions and replayed.
    """

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._seed, self._limit = simulator, seed, simulator.episode_steps
        self._begin(0)

    def _begin(self, number: int) -> None:
        self._number, self._return = number, 0.0
        self._actions: list[Array] = []
        self.x = self._simulator.reset(draw_seed(stream(self._seed, "episode", number)))

    def step(self, u: Array) -> tuple[Array, float, bool, tuple[int, float] | None]:
        """The next state, the reward, whether it terminated, and the episode's length and return if it ended."""
        x_next, reward, terminated, truncated = self._simulator.step(u)
        self._actions.append(u)
        self._return += reward
        self.x, ended = x_next, None
        if terminated or truncated or len(self._actions) == self._limit:
            ended = (len(self._actions), self._return)
            self._begin(self._number + 1)
        return x_next, reward, terminated, ended

    def state(self) -> State:
        return {"number": self._number, "actions": np.array(self._actions), "x": self.x}

    def restore(self, state: State) -> None:
        self._begin(state["number"])
        for u in state["actions"]:
            self.step(u)
        if not np.array_equal(self.x, state["x"]):
            warn(
                "replaying the interrupted episode led to another state, so this run will differ from an undisturbed "
                "one. An environment repeats only if it draws all its randomness from self.np_random."
            )
