"""The states from which imagined rollouts begin."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.learning.judging import Verdict
from koopmanrl.learning.world import World

POOL_SIZE = 4096
# Shares of a draw: starts, states near the resting point, and dear ones. The rest is from the latest imagined paths.
_STARTS, _NEAR, _DEAR = 0.2, 0.1, 0.25
_NEARNESS = 0.3  # a near state lies up to this share of the way from the resting point to a start


@dataclass
class Pool:
    """Each part is (n, count).

    A rare trap can cost more than all other episodes together, and a policy that has learnt to avoid one no longer
    visits it and soon forgets. So the dear states of earlier policies are kept.
    """

    recent: Array  # along the latest imagined paths
    dear: Array

    @classmethod
    def at(cls, starts: Array) -> "Pool":
        return cls(starts, starts)

    def follow(self, paths: Array, rng: np.random.Generator) -> None:
        """Take states of `paths` (steps, n, batch)."""
        steps, lanes = rng.integers(len(paths), size=POOL_SIZE), rng.integers(paths.shape[2], size=POOL_SIZE)
        self.recent = np.ascontiguousarray(paths[steps, :, lanes].T)

    def note(self, verdict: Verdict) -> None:
        self.dear = np.hstack([verdict.dear_states, self.dear])[:, :POOL_SIZE]

    def draw(self, world: World, count: int, rng: np.random.Generator) -> Array:
        def some(points: Array, number: float) -> Array:
            return points.take(rng.integers(points.shape[1], size=int(number)), axis=1)

        rest, far = world.rest[: world.n, None].astype(world.dtype), some(world.starts, _NEAR * count)
        near = rest + (far - rest) * _NEARNESS * rng.random(far.shape[1], world.dtype)
        parts = [near, some(world.starts, _STARTS * count), some(self.dear, _DEAR * count)]
        return np.hstack([*parts, some(self.recent, count - sum(part.shape[1] for part in parts))])
