"""The states from which imagined rollouts begin."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.learning.judging import Verdict
from koopmanrl.learning.world import World

POOL_SIZE = 4096
_MAX_STUCK = 64
# Shares of a draw. The rest is from the latest imagined paths.
_STARTS, _VISITED, _NEAR, _DEAR, _STUCK = 0.2, 0.05, 0.1, 0.25, 0.05
_EARLY = 1.5  # the power of a uniform number that picks a step along a path
_JITTER = 0.1  # of a stuck state, in the scaled units
_NEARNESS = 0.3


@dataclass
class Pool:
    """Each part is (n, count).

    A rare trap can cost more than all other episodes together, and a policy that has learnt to avoid one no longer
    visits it and soon forgets. So the dear and the stuck states of earlier policies are kept.
    """

    recent: Array  # along the latest imagined paths
    dear: Array
    stuck: Array

    @classmethod
    def at(cls, starts: Array) -> "Pool":
        return cls(starts, starts[:, :0], starts[:, :0])

    def follow(self, paths: Array, rng: np.random.Generator) -> None:
        """Take states of `paths` (steps, n, batch), the early steps more often."""
        steps = (len(paths) * rng.random(POOL_SIZE) ** _EARLY).astype(int)
        self.recent = np.ascontiguousarray(paths[steps, :, rng.integers(paths.shape[2], size=POOL_SIZE)].T)

    def note(self, verdict: Verdict) -> None:
        self.dear = np.hstack([verdict.dear_states, self.dear])[:, :POOL_SIZE]
        self.stuck = np.hstack([verdict.stuck_states, self.stuck])[:, :_MAX_STUCK]

    def draw(self, world: World, count: int, rng: np.random.Generator) -> Array:
        def some(points: Array, number: float) -> Array:
            return points.take(rng.integers(points.shape[1], size=int(number)), axis=1) if points.size else points

        stuck = some(self.stuck, _STUCK * count)
        stuck = stuck + _JITTER * rng.standard_normal(stuck.shape, stuck.dtype)
        rest, near = world.rest[: world.n, None].astype(world.dtype), some(world.starts, _NEAR * count)
        near = rest + (near - rest) * _NEARNESS * rng.random(near.shape[1], world.dtype)
        shares = ((world.starts, _STARTS), (world.visited, _VISITED), (self.dear, _DEAR))
        parts = [stuck, near, *(some(points, share * count) for points, share in shares)]
        return np.hstack([*parts, some(self.recent, count - sum(part.shape[1] for part in parts))])
