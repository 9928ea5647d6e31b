"""Agreement with the code of the method's authors."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import BENCHMARKS
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.published.skvi import ValueIteration
from koopmanrl.soft_koopman_value_iteration.settings import SkviSettings
from koopmanrl.tasks.kinds import fit_cost


@pytest.fixture(params=BENCHMARKS)
def case(request):
    env = gym.make(request.param)
    return env, dict(np.load(Path(__file__).parent / "fixtures" / "reference" / f"{env.unwrapped.slug}.npz"))


def distance(ours, theirs):
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def test_steps_and_rewards(case):
    env, known = case
    system = env.unwrapped
    x_next = system.dynamics(known["x"], known["u"], known.get("noise"))
    assert np.abs(x_next - known["x_next"]).max() < (2e-3 if system.slug == "lorenz" else 1e-9)
    assert np.abs(system.cost(known["x"], known["u"]) + known["reward"]).max() < 1e-9
    for row in range(0, 600, 50):
        env.reset(options={"state": known["x"][row]})
        state, reward, *_ = env.step(known["u"][row])
        assert reward == pytest.approx(known["reward"][row], abs=1e-9)
        assert system.noise_size or np.array_equal(state, x_next[row])


@pytest.mark.parametrize("driver", ["gelsd", "gelss", "gelsy", "gels"])
def test_tensor_weights_and_policy(case, driver):
    env, known = case
    x, u = known["x"], known["u"]
    tensor = KoopmanTensor(Monomials(2), Monomials(2), lstsq_driver=driver).fit(x, u, known["x_next"])
    assert distance(tensor.K, known["K"]) < 1e-8

    cost = fit_cost(x, u, -known["reward"], "rewards")
    iteration = ValueIteration(SkviSettings(lstsq_driver=driver), Simulator(env), tensor, cost, x, np.ones(600, bool))
    for _ in range(20):
        iteration.epoch(np.arange(600))
    assert distance(iteration.weights, known["w"]) < 1e-8
    assert distance(iteration.policy().probabilities(x[:5]), known["pi"]) < 1e-8
