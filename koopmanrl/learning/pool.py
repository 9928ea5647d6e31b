"""The states from which imagined rollouts begin."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.learning.judging import Verdict
from koopmanrl.learning.world import World

POOL_SIZE = 4096
_STARTS, _DEAR = 0.25, 0.25  # shares of a draw. The rest is from the latest imagined paths.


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
        starts, dear = int(_STARTS * count), int(_DEAR * count)
        parts = (world.starts, starts), (self.dear, dear), (self.recent, count - starts - dear)
        return np.hstack([points.take(rng.integers(points.shape[1], size=size), axis=1) for points, size in parts])
