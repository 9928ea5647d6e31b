"""Transitions under action repeat: a decision is an action that is held for some steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.segments import ages, segments
from koopmanrl.data.transitions import ScaledTransitions

# Where a step hardly moves the state, an action's advantage drowns in the critic's error. So it is repeated.
_WORTHWHILE_MOVE = 0.5  # of the state's standard deviation, in one decision
_MOST_STEPS = 4
_FEWEST_DECISIONS = 100  # in an episode


class Decisions(NamedTuple):
    """Each array has the decisions along its last axis, as networks read them."""

    z: Array
    a: Array
    z_next: Array
    reward: Array  # the sum over its steps
    survival: Array  # the chance that the episode has not terminated

    @classmethod
    def real(cls, data: ScaledTransitions, rewards: Array, repeat: int) -> "Decisions":
        """Each path cut into runs of `repeat` steps, with their mean action."""
        steps = data.original
        starts, lengths = segments(ages(steps.first) % repeat == 0)
        ends = starts + lengths - 1
        actions = np.add.reduceat(data.u, starts) / lengths[:, None]
        parts = (data.x[starts], actions, data.x_next[ends], np.add.reduceat(rewards, starts))
        whole = (lengths == repeat) | steps.terminated[ends]
        return cls(*(part[whole].astype(np.float32).T for part in (*parts, ~steps.terminated[ends])))

    def take(self, rows: Array) -> "Decisions":
        return Decisions(*(part[..., rows] for part in self))

    @classmethod
    def join(cls, parts: Sequence["Decisions"]) -> "Decisions":
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.reward)


def action_repeat(data: ScaledTransitions, episode_steps: int) -> int:
    """The nearest power of two, by the geometric mean of the states' moves.

    Their median would jump between positions and velocities, and finer grades would differ from seed to seed.
    """
    moves = root_mean_square(data.x_next - data.x)
    worthwhile = 2 ** round(np.log2(_WORTHWHILE_MOVE / moves[moves > 0]).mean()) if moves.any() else 1
    longest_path = max(length for length, _ in data.original.episodes())
    most = min(_MOST_STEPS, episode_steps // _FEWEST_DECISIONS, longest_path)
    return max(1, min(most, worthwhile))
