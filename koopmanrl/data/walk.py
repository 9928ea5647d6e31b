"""The steps from one reset on, with their bad readings marked."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.link import Answer
from koopmanrl.data.screening import ReadingsFailed, Screen
from koopmanrl.data.transitions import Transitions

BLIND_STEPS = 10  # in a row without a finite reading, after which the system is taken to be lost


def lost() -> ReadingsFailed:
    return ReadingsFailed(f"the environment's state or reward stopped being finite, for {BLIND_STEPS} steps in a row")


@dataclass(frozen=True)
class Walk:
    steps: Transitions  # all of them, with each bad reading replaced by the sound one before it
    sound: Array  # the rows that have none
    asked: int  # steps, with one that failed
    ended: bool  # by the environment
    broken: bool  # by an interruption, or since the system was lost

    @classmethod
    def of(
        cls, start: Array, answers: list[Answer], actions: int, asked: int, broken: bool, screen: Screen, settling: bool
    ) -> "Walk":
        u, x = (
            np.reshape([each.u for each in answers], (-1, actions)),
            np.array([start, *(each.x_next for each in answers)]),
        )
        rewards, terminated, truncated = np.reshape([each[2:] for each in answers], (-1, 3)).T
        ends = terminated + truncated > 0
        seen = screen.states(x, settling)
        paid, judged = np.isfinite(rewards), seen[:-1] & seen[1:]
        screen.not_finite += int((judged & ~paid).sum())  # one that follows from a bad observation has been counted
        sound = judged & paid
        x, cost, first = _held(x, seen), -_held(rewards, paid), np.arange(len(u)) == 0
        return cls(Transitions(x[:-1], u, x[1:], cost, terminated > 0, first), sound, asked, bool(ends.any()), broken)

    @property
    def data(self) -> Transitions:
        """The sound rows. Where some are left out, a new path begins."""
        return replace(self.steps, first=np.r_[True, ~self.sound][:-1])[self.sound]


def _held(values: Array, sound: Array) -> Array:
    if not sound.any():
        return np.zeros_like(values)
    return values[np.maximum.accumulate(np.where(sound, np.arange(len(values)), sound.argmax()))]
