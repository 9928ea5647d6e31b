"""The states from which imagined rollouts begin."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.imagination.model_env import ModelEnv

POOL_SIZE = 4096
# Shares of a draw. The rest is from the latest imagined paths.
_STARTS = 0.2  # from the starts of episodes
_RECORDED = 0.2  # from the data, where that is asked for


@dataclass
class StartStates:
    recent: Array  # (n, count), along the latest imagined paths

    def follow(self, paths: Array, rng: np.random.Generator) -> None:
        """Take states of `paths` (steps, n, batch)."""
        steps = rng.integers(len(paths), size=POOL_SIZE)
        lanes = rng.integers(paths.shape[2], size=POOL_SIZE)
        self.recent = np.ascontiguousarray(paths[steps, :, lanes].T)

    def draw(self, env: ModelEnv, count: int, rng: np.random.Generator, recorded: bool = False) -> Array:
        starts = rng.choice(env.starts, int(_STARTS * count), axis=1)
        if recorded:
            starts = np.hstack([starts, rng.choice(env.recorded, int(_RECORDED * count), axis=1)])
        return np.hstack([starts, rng.choice(self.recent, count - starts.shape[1], axis=1)])
