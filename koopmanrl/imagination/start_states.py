"""The states from which imagined rollouts begin."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.imagination.model_env import ModelEnv

POOL_SIZE = 4096
# Shares of a draw: starts, and states near the equilibrium. The rest is from the latest imagined paths.
_STARTS = 0.2
_NEAR = 0.1
_NEARNESS = 0.3  # a near state lies up to this share of the way from the equilibrium to a start


@dataclass
class StartStates:
    recent: Array  # (n, count), along the latest imagined paths

    def follow(self, paths: Array, rng: np.random.Generator) -> None:
        """Take states of `paths` (steps, n, batch)."""
        steps = rng.integers(len(paths), size=POOL_SIZE)
        lanes = rng.integers(paths.shape[2], size=POOL_SIZE)
        self.recent = np.ascontiguousarray(paths[steps, :, lanes].T)

    def draw(self, env: ModelEnv, count: int, rng: np.random.Generator) -> Array:
        def some(points: Array, number: float) -> Array:
            return points.take(rng.integers(points.shape[1], size=int(number)), axis=1)

        rest = env.equilibrium[: env.n, None].astype(env.dtype)
        far = some(env.starts, _NEAR * count)
        near = rest + (far - rest) * _NEARNESS * rng.random(far.shape[1], env.dtype)
        parts = [near, some(env.starts, _STARTS * count)]
        return np.hstack([*parts, some(self.recent, count - sum(part.shape[1] for part in parts))])
