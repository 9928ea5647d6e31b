"""A Gymnasium environment over a batched pure function."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, as_floats, clip
from koopmanrl.core.errors import InputError

# One entry per coordinate: floats for a single state, which is several times faster, or arrays for a batch.
# The equations only add and multiply, so both give the same bits.
Coordinates = Sequence[Any]


def runge_kutta(field: Callable[..., Coordinates], state: Coordinates, u: Any, dt: float) -> Coordinates:
    """One classical fourth-order step, with the action held."""
    k1 = field(*state, u)
    k2 = field(*[s + dt / 2 * k for s, k in zip(state, k1, strict=True)], u)
    k3 = field(*[s + dt / 2 * k for s, k in zip(state, k2, strict=True)], u)
    k4 = field(*[s + dt * k for s, k in zip(state, k3, strict=True)], u)
    return [s + dt / 6 * (a + 2 * (b + c) + d) for s, a, b, c, d in zip(state, k1, k2, k3, k4, strict=True)]


class System(gymnasium.Env[Array, Array]):
    """One action, the cost |x − x*|² + R·u² before the step, and a uniform start. Episodes never terminate."""

    slug: ClassVar[str]  # the system's name in file names
    episode_steps: ClassVar[int] = 2000
    start_low: ClassVar[tuple[float, ...]]
    start_high: ClassVar[tuple[float, ...]]
    action_bound: ClassVar[float]
    action_weight: ClassVar[float] = 1.0
    noise_size: ClassVar[int] = 0
    setpoint: ClassVar[ArrayLike] = 0.0
    _field: Callable[..., Coordinates]  # the derivatives of the coordinates, for a system in continuous time

    def __init__(self, dt: float = 0.01, render_mode: str | None = None) -> None:
        if render_mode is not None:
            # Libraries that ask for a mode on speculation try again without one after this error.
            raise TypeError(f"{type(self).__name__} cannot render, so it takes no render_mode {render_mode!r}.")
        if not 0 < dt < np.inf:
            raise InputError(f"dt must be positive and finite, not {dt}.")
        self.dt = float(dt)
        size = len(self.start_low)
        self.reference_point = np.full(size, self.setpoint)
        # Trajectories leave the start box, so it is not the observation space.
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gymnasium.spaces.Box(-self.action_bound, self.action_bound, (1,), np.float64)
        self._state = np.zeros(size)

    def _equations(self, state: Coordinates, u: Any, noise: Coordinates) -> Coordinates:
        """The next state. By default, one Runge–Kutta step along `_field`."""
        return runge_kutta(self._field, state, u, self.dt)

    def dynamics(self, x: ArrayLike, u: ArrayLike, noise: ArrayLike | None = None) -> Array:
        """The next state: (..., n), (..., 1) and standard normal noise (..., noise_size), if any -> (..., n)."""
        x = np.asarray(x, np.float64)
        u = self._clip(u)
        noise = np.zeros(self.noise_size) if noise is None else np.asarray(noise)
        if x.ndim == u.ndim == noise.ndim == 1:
            return np.array(self._equations(x.tolist(), u.item(), noise.tolist()))
        state = self._equations(list(np.moveaxis(x, -1, 0)), u[..., 0], list(np.moveaxis(noise, -1, 0)))
        return np.stack(np.broadcast_arrays(*state), axis=-1)

    def cost(self, x: ArrayLike, u: ArrayLike) -> Array:
        """(..., n) and (..., 1) -> (...)."""
        error = np.asarray(x) - self.reference_point
        u = np.asarray(u)
        return (error * error).sum(-1) + self.action_weight * (u * u).sum(-1)

    def _clip(self, u: ArrayLike) -> Array:
        return clip(np.asarray(u, np.float64), -self.action_bound, self.action_bound)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start in the box, or at `options["state"]`."""
        super().reset(seed=seed)
        if options and options.get("state") is not None:
            state = as_floats("options['state']", options["state"])
            if state.shape != self._state.shape:
                raise InputError(f"options['state'] must have shape {self._state.shape}, not {state.shape}.")
            self._state = state.copy()
        else:
            self._state = self.np_random.uniform(self.start_low, self.start_high)
        return self._state.copy(), {}

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        u = as_floats("action", action).reshape(-1)
        if u.size != 1:
            raise InputError(f"action must have shape (1,), not {np.shape(action)}.")
        u = self._clip(u)
        reward = -float(self.cost(self._state, u))
        noise = self.np_random.standard_normal(self.noise_size) if self.noise_size else None
        self._state = self.dynamics(self._state, u, noise)
        return self._state.copy(), reward, False, False, {}
