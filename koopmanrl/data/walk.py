"""The steps from one reset on, with their bad readings marked."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.screening import ReadingsFailed
from koopmanrl.data.segments import latest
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

    @property
    def data(self) -> Transitions:
        """The sound rows. Where some are left out, a new path begins."""
        return replace(self.steps, first=np.r_[True, ~self.sound][:-1])[self.sound]


def with_last_sound(values: Array, sound: Array) -> Array:
    """Each bad one is replaced by the sound one before it, or at the start by the first."""
    if not sound.any():
        return np.zeros_like(values)
    return values[latest(sound).clip(sound.argmax())]
