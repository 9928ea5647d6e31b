"""Regulation problems that are not among the benchmarks, written as a user would write them."""

import gymnasium as gym
import numpy as np

from koopmanrl.data.offer import Priced
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.linear import lqr_on_true_model


class Plant(gym.Env):
    dt, noise, dtype, offers_cost = 0.05, 0.0, np.float64, True
    action_weight, state_weight = 1.0, 1.0

    def __init__(self):
        self.reference_point = np.array(self.target, float)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.target),), self.dtype)
        self.action_space = gym.spaces.Box(*np.array(self.bounds, self.dtype), dtype=self.dtype)
        if self.offers_cost:
            self.cost = self.price

    def price(self, x, u):
        return (self.state_weight * (x - self.reference_point) ** 2).sum(-1) + self.action_weight * (u**2).sum(-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array(options["state"], float) if options else self.np_random.uniform(*self.box)
        return self.x.astype(self.dtype), {}

    def step(self, action):
        x, u, h = self.x, np.clip(action, *self.bounds), self.dt
        middle = x + h / 2 * np.array(self.field(*x, *u))
        self.x = x + h * np.array(self.field(*middle, *u)) + self.noise * self.np_random.standard_normal(len(x))
        return self.x.astype(self.dtype), -float(self.price(x, u)), False, False, {}


class TwoActions(Plant):
    """A spinning body with two torques of uneven bounds."""

    target, box, bounds, action_weight = (0, 0, 0), ([-1.5] * 3, [1.5] * 3), ([-2, -1], [1, 3]), 0.3

    def field(self, p, q, r, u, v):
        return 0.8 * q * r + u, -0.9 * p * r + v + 0.3 * u, 0.5 * p * q - 0.2 * r + 0.4 * p


class Tanks(Plant):
    """Two tanks in series: a far target, a one-sided pump that must keep running, float32, and rewards only."""

    target, box, bounds = (100, 100), ([70, 70], [130, 130]), ([0], [20])
    dt, dtype, offers_cost, action_weight = 0.5, np.float32, False, 0.05

    def field(self, upper, lower, u):
        flow = 0.8 * np.sqrt(max(upper, 0))
        return u - flow, flow - 0.8 * np.sqrt(max(lower, 0))


class Upright(Plant):
    """An inverted pendulum with saturating friction: not a polynomial."""

    target, box, bounds, action_weight = (0, 0), ([-1.5, -1], [1.5, 1]), ([-12], [12]), 0.1

    def field(self, angle, speed, u):
        return speed, 6 * np.sin(angle) - 0.8 * np.tanh(2 * speed) + u


class Chain(Plant):
    """Three masses on hardening springs, pushed at one end: six states."""

    target, box, bounds, action_weight = (0,) * 6, ([-1] * 6, [1] * 6), ([-5], [5]), 0.2

    def field(self, a, b, c, da, db, dc, u):
        def spring(stretch):
            return stretch + 0.4 * stretch**3

        first, second, third = spring(a), spring(b - a), spring(c - b)
        return da, db, dc, second - first - 0.05 * da, third - second - 0.05 * db, u - third - 0.05 * dc


class Quadrotor(Plant):
    """In a plane: six states, two one-sided thrusts that must carry its weight, unstable and not a polynomial."""

    target, bounds, action_weight = (0, 5, 0, 0, 0, 0), ([0, 0], [10, 10]), 0.01
    box = ([-1, 4, -0.3, -0.5, -0.5, -0.3], [1, 6, 0.3, 0.5, 0.5, 0.3])

    def field(self, x, y, tilt, dx, dy, spin, left, right):
        thrust = left + right
        return dx, dy, spin, -thrust * np.sin(tilt), thrust * np.cos(tilt) - 9.81, 2.5 * (right - left)


class Cart(Plant):
    target, box, bounds, action_weight, dt = (
        (0,) * 4,
        ([-1, -0.5, -0.3, -0.5], [1, 0.5, 0.3, 0.5]),
        ([-20], [20]),
        0.05,
        0.02,
    )

    def field(self, x, dx, angle, spin, u):
        sin, cos = np.sin(angle), np.cos(angle)
        push = (u + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        return dx, push - 0.05 * turn * cos / 1.1, spin, turn


class Heater(Plant):
    """Starts cold, far from its target, and only the load's temperature is priced. A little noise."""

    target, box, bounds = (450, 400), ([290, 290], [300, 300]), ([0], [1])
    dt, noise, state_weight, action_weight = 1.0, 0.05, np.array([0.0, 1.0]), 10.0

    def field(self, coil, load, u):
        return 12 * u - 0.1 * (coil - load), 0.05 * (coil - load) - 1.4e-10 * (load**4 - 290.0**4)


class VanDerPol(Plant):
    target, box, bounds, noise = (0, 0), ([-2, -2], [2, 2]), ([-3], [3]), 0.02

    def field(self, x, v, u):
        return v, 1.5 * (1 - x * x) * v - x + 2 * np.tanh(u / 2)


class Cliff(Upright):
    """Pays 1 for each step until the pendulum has fallen: all that there is to learn is in the terminations."""

    box, offers_cost = ([-0.1, -0.1], [0.1, 0.1]), False

    def step(self, action):
        x, *_ = super().step(action)
        return x, 1.0, bool(abs(x[0]) > 0.4), False, {}


for plant in (TwoActions, Tanks, Upright, Chain, Quadrotor, Cart, Heater, VanDerPol, Cliff):
    gym.register(f"{plant.__name__}-v0", plant, max_episode_steps=200)


class Field(gym.Env):
    """u_t = L·u − u·u_x + forcing on a ring, by a spectral method. It pays −mean(u²) − effort·|a|²."""

    points, actuators, length, dt, substeps, effort, bound, start, width = (
        64,
        4,
        2 * np.pi,
        0.05,
        2,
        0.01,
        2.0,
        1.0,
        0.08,
    )

    def __init__(self):
        grid = np.arange(self.points) / self.points
        offsets = (grid[:, None] - (np.arange(self.actuators) + 0.3) / self.actuators + 0.5) % 1 - 0.5
        self.forcing = np.fft.rfft(np.exp(-0.5 * (offsets / self.width) ** 2), axis=0)
        self.k = 2 * np.pi / self.length * np.arange(self.points // 2 + 1)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.points,), np.float64)
        self.action_space = gym.spaces.Box(-self.bound, self.bound, (self.actuators,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        waves = np.zeros(len(self.k), complex)
        waves[1:5] = [1, 1j] @ self.np_random.standard_normal((2, 4)) * self.start * self.points / 4
        self.x = np.array(options["state"], float) if options else np.fft.irfft(waves)
        return self.x.copy(), {}

    def price(self, x, u):
        return np.mean(x**2, axis=-1) + self.effort * np.vecdot(u, u)

    def step(self, action):
        reward, h = -self.price(self.x, action), self.dt / self.substeps
        v, decay, push = np.fft.rfft(self.x), np.exp(h / 2 * self.growth()), self.forcing @ action

        def rest(v):
            return push - 0.5j * self.k * (self.k < self.k[-1] * 2 / 3) * np.fft.rfft(np.fft.irfft(v) ** 2)

        for _ in range(self.substeps):
            v = decay * (decay * v + h * rest(decay * (v + h / 2 * rest(v))))
        self.x = np.fft.irfft(v)
        return self.x.copy(), float(reward), False, False, {}


class Burgers(Field):
    points, actuators, start, substeps = 128, 6, 0.5, 5

    def growth(self):
        return -0.05 * self.k**2


class KuramotoSivashinsky(Field):
    """Chaotic without control: its three longest waves grow."""

    actuators, length, dt, substeps, bound, start, width = 8, 22.0, 0.25, 4, 1.0, 0.7, 0.04

    def growth(self):
        return self.k**2 - self.k**4


class Wide(gym.Env):
    """A stable linear system that starts anywhere, with a diagonal cost that only its rewards show."""

    def __init__(self, n=100, m=5):
        rng = np.random.default_rng(0)
        a = rng.standard_normal((n, n))
        self.a, self.b = 0.95 * a / np.abs(np.linalg.eigvals(a)).max(), rng.standard_normal((n, m)) / 3
        self.weights = rng.uniform(0.1, 2, n)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (n,), np.float64)
        self.action_space = gym.spaces.Box(-5, 5, (m,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array(options["state"], float) if options else self.np_random.uniform(-1, 1, len(self.a))
        return self.x.copy(), {}

    def price(self, x, u):
        return x**2 @ self.weights + 0.5 * np.vecdot(u, u)

    def step(self, action):
        reward = -self.price(self.x, action)
        self.x = self.a @ self.x + self.b @ action
        return self.x.copy(), float(reward), False, False, {}


def lqr_of(env):
    """LQR on the true model and the true cost."""
    return lqr_on_true_model(Simulator(Priced(env.unwrapped, env.unwrapped.price)))


class FineBurgers(Burgers):
    points, actuators = 256, 4


for plant in (FineBurgers, Burgers, KuramotoSivashinsky, Wide):
    gym.register(f"{plant.__name__}-v0", plant, max_episode_steps=200)
