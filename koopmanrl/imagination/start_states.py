"""The states from which imagined rollouts begin."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.imagination.model_env import ModelEnv

POOL_SIZE = 4096
_STARTS = 0.2  # the share of a draw that is from the starts of episodes. The rest is from the latest imagined paths.


@dataclass
class StartStates:
    recent: Array  # (n, count), along the latest imagined paths

    def follow(self, paths: Array, rng: np.random.Generator) -> None:
        """Take states of `paths` (steps, n, batch)."""
        steps = rng.integers(len(paths), size=POOL_SIZE)
        lanes = rng.integers(paths.shape[2], size=POOL_SIZE)
        self.recent = np.ascontiguousarray(paths[steps, :, lanes].T)

    def draw(self, env: ModelEnv, count: int, rng: np.random.Generator) -> Array:
        fresh = int(_STARTS * count)
        return np.hstack([rng.choice(env.starts, fresh, axis=1), rng.choice(self.recent, count - fresh, axis=1)])
