"""The yardstick for costs from other starts, against known optima."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.optimize

from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import DoubleWell
from koopmanrl.policies.linear import lqr_on_true_model, riccati
from koopmanrl.training.evaluation import benchmark_starts, known_costs
from koopmanrl_utils.studies import best_known


def test_the_best_known_cost_of_the_linear_system():
    simulator = Simulator(gym.make("LinearSystem-v0", system_seed=1))
    costs = best_known.best_known_costs(simulator, benchmark_starts(simulator.system))
    assert costs.mean() == pytest.approx(known_costs(simulator)["best_known"], rel=1e-5)


def test_ilqr_against_a_general_optimiser_where_the_action_saturates():
    simulator, start, steps = Simulator(gym.make("Lorenz-v0")), np.array([-5.0, 3.0, 30.0]), 25
    system = simulator.system

    def cost(actions):
        x, total = start, 0.0
        for u in actions[:, None]:
            x, total = system.dynamics(x, u), total + system.cost(x, u)
        return total

    best = scipy.optimize.minimize(cost, np.zeros(steps), bounds=[(-75, 75)] * steps, tol=1e-12)
    assert 0 < (np.abs(best.x) == 75).sum() < steps
    ours = best_known.ilqr_costs(system, lqr_on_true_model(simulator).controller(), start[None], steps)
    assert ours == pytest.approx([best.fun], rel=1e-5)


def test_the_grid_controller_of_a_noisy_linear_system_is_lqr(monkeypatch):
    a, b = np.array([[0.9, 0.1], [0.0, 0.8]]), np.array([[0.1], [0.2]])

    class Noisy(DoubleWell):
        def _equations(self, state, u, noise):
            return [a[i, 0] * state[0] + a[i, 1] * state[1] + b[i, 0] * u + 0.1 * noise[i] for i in range(2)]

    monkeypatch.setattr(best_known, "_GRID_POINTS", 41)
    x = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    gain, _ = riccati(np.c_[a, b], np.eye(3))
    assert best_known.grid_controller(Noisy())(x, 0) == pytest.approx(-x @ gain.T, abs=0.01)
