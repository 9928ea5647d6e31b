"""The equations of the four benchmarks (Rozwood et al., arXiv 2403.02290)."""

import math
from typing import Any

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.environments.base import Coordinates, System


class LinearSystem(System):
    """x′ = Ax + (1, 1, 1)ᵀu in discrete time, with A symmetric, stable and drawn from `system_seed`.

    Starts in [−25, 25]³, |u| ≤ 10, reward −(|x|² + u²), 200 steps.
    """

    slug = "linear_system"
    episode_steps = 200
    start_low = (-25.0, -25.0, -25.0)
    start_high = (25.0, 25.0, 25.0)
    action_bound = 10.0

    def __init__(self, system_seed: int = 1, render_mode: str | None = None) -> None:
        super().__init__(1.0, render_mode)
        if not isinstance(system_seed, int | np.integer) or not 0 <= system_seed < 2**32:
            raise InputError(f"system_seed must be a whole number from 0 to 2**32 - 1, not {system_seed!r}.")
        self.system_seed = int(system_seed)
        rng = np.random.RandomState(system_seed)
        radius = rng.uniform(0.7, 1)
        factor = rng.rand(3, 3)
        self.A = radius * factor.T @ factor / np.linalg.norm(factor, 2) ** 2
        self.B = np.ones((3, 1))

    def _equations(self, state: Coordinates, u: Any, noise: Coordinates) -> Coordinates:
        x, y, z = state
        return [a * x + b * y + c * z + d * u for (a, b, c), (d,) in zip(self.A.tolist(), self.B.tolist(), strict=True)]


class FluidFlow(System):
    """Vortex shedding behind a cylinder: ẋ = 0.1x − y − 0.1xz, ẏ = x + 0.1y − 0.1yz + u, ż = x² + y² − z.

    Starts in [−1, 1]² × [0, 1], |u| ≤ 10, reward −(|x|² + u²), 2,000 steps of `dt`.
    """

    slug = "fluid_flow"
    start_low = (-1.0, -1.0, 0.0)
    start_high = (1.0, 1.0, 1.0)
    action_bound = 10.0

    @staticmethod
    def _field(x: Any, y: Any, z: Any, u: Any) -> Coordinates:
        return 0.1 * x - y - 0.1 * x * z, x + 0.1 * y - 0.1 * y * z + u, x * x + y * y - z


class Lorenz(System):
    """ẋ = 10(y − x) + u, ẏ = (28 − z)x − y, ż = xy − 8z/3.

    Starts in [−20, 20] × [−50, 50] × [0, 50], |u| ≤ 75, reward −(|x − r|² + 0.001u²) with r = (√72, √72, 27),
    2,000 steps of `dt`.
    """

    slug = "lorenz"
    start_low = (-20.0, -50.0, 0.0)
    start_high = (20.0, 50.0, 50.0)
    action_bound = 75.0
    action_weight = 0.001
    setpoint = (math.sqrt(72), math.sqrt(72), 27.0)

    @staticmethod
    def _field(x: Any, y: Any, z: Any, u: Any) -> Coordinates:
        return 10 * (y - x) + u, (28 - z) * x - y, x * y - 8 / 3 * z


class DoubleWell(System):
    """Drift (4x − 4x³ + u, −2y + u) and diffusion [[0.7, x], [0, 0.5]], by Euler–Maruyama steps.

    Starts in [−2, 2]², |u| ≤ 25, reward −(|x|² + u²), 2,000 steps of `dt`.
    """

    slug = "double_well"
    start_low = (-2.0, -2.0)
    start_high = (2.0, 2.0)
    action_bound = 25.0
    noise_size = 2

    def _equations(self, state: Coordinates, u: Any, noise: Coordinates) -> Coordinates:
        x, y = state
        first, second = noise
        root = math.sqrt(self.dt)
        return (
            x + (4 * x - 4 * x * x * x + u) * self.dt + (0.7 * first + x * second) * root,
            y + (u - 2 * y) * self.dt + 0.5 * second * root,
        )
