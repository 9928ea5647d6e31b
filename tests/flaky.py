"""A damped pendulum on a rig that counts what it is asked, and can be made to fail."""

import signal
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np


@dataclass
class Bench:
    """What outlasts each connection to the rig."""

    faults: dict = field(default_factory=dict)  # the number of a step -> what happens in it
    steps: int = 0
    resets: int = 0
    open: int = 0
    repeats: bool = True
    limit: int | None = None  # at which it ends its own episodes


BENCH = Bench()


class Flaky(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-3.0, 3.0, (1,), np.float64)

    def __init__(self):
        BENCH.open += 1

    def close(self):
        BENCH.open -= 1

    def reset(self, *, seed=None, options=None):
        BENCH.resets += 1
        super().reset(seed=seed if BENCH.repeats else BENCH.resets)
        self.x, self.age = self.np_random.uniform(-1, 1, 2), 0
        return self.x.copy(), {}

    def step(self, action):
        BENCH.steps += 1
        fault = BENCH.faults.get(BENCH.steps)
        if isinstance(fault, BaseException):
            raise fault
        if isinstance(fault, signal.Signals):
            signal.raise_signal(fault)
        (angle, speed), u, self.age = self.x, action[0], self.age + 1
        self.x = self.x + 0.1 * np.array([speed, u - np.sin(angle) - 0.05 * speed])
        reading = {"angle": self.x[0], "speed": self.x[1], "reward": -(angle**2 + speed**2 + 0.1 * u**2)}
        reading |= fault if isinstance(fault, dict) else {}
        return np.array([reading["angle"], reading["speed"]]), reading["reward"], False, self.age == BENCH.limit, {}


def cost_over_no_control(policy):
    """On the true equations, from starts of its own."""

    def cost(act):
        x, total = np.random.default_rng(0).uniform(-1, 1, (20, 2)), 0.0
        for _ in range(60):
            u = act(x)[:, 0]
            total += (x**2).sum() + 0.1 * (u**2).sum()
            x = x + 0.1 * np.c_[x[:, 1], u - np.sin(x[:, 0]) - 0.05 * x[:, 1]]
        return total

    return cost(policy.act) / cost(lambda x: 0 * x)


gym.register("Flaky-v0", Flaky, max_episode_steps=60)
gym.register("LongFlaky-v0", Flaky, max_episode_steps=2000)
gym.register("OpenFlaky-v0", Flaky)
