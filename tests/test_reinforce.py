"""REINFORCE learns. The other learners have such a test in test_learning.py."""

import gymnasium as gym
import numpy as np

import koopmanrl


class Drift(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), float)
    action_space = gym.spaces.Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2, 1)
        return self.x, {}

    def step(self, u):
        cost = (self.x**2 + 0.1 * u**2).item()
        self.x = 0.9 * self.x + u
        return self.x, -cost, False, False, {}


def test_reinforce_learns_to_steer_home():
    settings = {"hidden_size": 16, "total_timesteps": 8000, "policy_lr": 1e-3, "gamma": 0.5, "seed": 1}
    scores = koopmanrl.train("reinforce", gym.wrappers.TimeLimit(Drift(), 50), **settings).summary["evaluation"]
    assert scores["mean_cost"] < 0.5 * scores["no_control_cost"]  # the untrained actor scores 0.9
