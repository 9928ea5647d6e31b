"""Step-by-step interaction that can be saved in the middle of an episode."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.walk import BLIND_STEPS, lost


class Step(NamedTuple):
    x_next: Array
    reward: float
    terminated: bool
    sound: bool  # or else a reading that was not finite has been replaced by the one before it
    over: bool  # the next step begins an episode
    whole: tuple[int, float] | None = None  # the length and the return of an episode that has run to its end


@checkpointed
class EpisodeStream:
    """One episode after another. Each reset seed is derived from the run's seed."""

    _number: int
    _x: Array | None
    _length: int
    _return: float
    _reward: float  # the last sound one
    _blind: int  # the steps since

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator = simulator
        self._seed = seed
        self._limit = simulator.episode_steps
        self._begin(0)

    def _begin(self, number: int) -> None:
        self._number = number
        self._x = None
        self._length = self._blind = 0
        self._return = self._reward = 0.0

    @property
    def x(self) -> Array:
        if self._x is None:
            self._x = self._simulator.start(draw_seed(stream(self._seed, "episode", self._number)))
        return self._x

    def step(self, u: Array) -> Step:
        x = self.x
        link = self._simulator.link
        screen = self._simulator.screen
        if (answer := link.step(u)) is None:
            self._begin(self._number + 1)
            return Step(x, 0.0, False, sound=False, over=True)
        finite = bool(np.isfinite(answer.x_next).all() and np.isfinite(answer.reward))
        sound = finite and not self._blind
        self._blind = 0 if finite else self._blind + 1
        screen.not_finite += not finite
        if finite:
            self._x = answer.x_next
        if np.isfinite(answer.reward):
            self._reward = answer.reward
        if link.live:
            if self._blind == BLIND_STEPS:
                raise lost()
            screen.require_few(not finite, 1)
        self._length += 1
        self._return += self._reward
        whole = answer.terminated or answer.truncated or self._length == self._limit
        over = whole or self._blind == BLIND_STEPS
        step = Step(
            self.x, self._reward, answer.terminated, sound, over, (self._length, self._return) if whole else None
        )
        if over:
            self._begin(self._number + 1)
        return step

    def before_restore(self, state: State) -> None:
        self._begin(state["number"])
        for u in state.get("actions", ()):  # format 1 has no journal, but the actions of the episode under way
            self.step(u)
