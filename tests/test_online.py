"""Online learning, from the first step to the delivered policy. Each test also shows what it owes its result to."""

import gymnasium as gym
import pytest
import systems  # noqa: F401  (it registers its environments)
from test_export import assert_same_loop

import koopmanrl
from koopmanrl.networks.network import Network

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")


def cost(agent, env_id, steps, **given):
    return koopmanrl.train(agent, env_id, total_timesteps=steps, **given).summary["evaluation"]["mean_cost"]


def test_the_actor_swings_the_pendulum_up_and_so_does_its_c(tmp_path):
    result = koopmanrl.train(
        "sakc", "Pendulum-v1", trials=True, total_timesteps=2000, hidden_size=32, trial_updates=0.2
    )
    assert result.summary["evaluation"]["mean_cost"] < 300 and result.summary["warnings"] == []
    assert result.policy.value([-1.0, 0, 0]) - result.policy.value([1.0, 0, 0]) > 100
    assert_same_loop(result.policy, "Pendulum-v1", tmp_path)


def test_skvi_learns_from_terminations_by_its_value(monkeypatch):
    given = {"trials": True, "trial_updates": 0.06}
    assert cost("skvi", "Cliff-v0", 1500, **given) < -190
    descend = Network.descend
    monkeypatch.setattr(Network, "descend", lambda self, *a: self.activation.normalised or descend(self, *a))
    assert cost("skvi", "Cliff-v0", 1500, **given) > -100


def test_a_distant_goal_is_found_by_novelty():
    given = {"hidden_size": 16, "batch_size": 64, "trial_updates": 0.07}
    assert cost("sakc", "MountainCarContinuous-v0", 5000, **given) < -80


def test_it_balances_a_pole_in_mujoco():
    pytest.importorskip("mujoco")
    assert cost("sakc", "InvertedPendulum-v5", 2000, hidden_size=32, trial_updates=0.2, eval_episodes=2) < -900


def test_without_any_goal_the_policy_follows_the_rewards_after_all():
    class PaidForItsAction(gym.Wrapper):
        def step(self, action):
            return super().step(action)[0], -float((action[0] - 1) ** 2), False, False, {}

    env, given = PaidForItsAction(gym.make("Pendulum-v1").unwrapped), {"hidden_size": 16, "batch_size": 64}
    env = gym.wrappers.TimeLimit(env, 20)
    policy = koopmanrl.train("sakc", env, trials=True, total_timesteps=1000, eval_episodes=0, gamma=0.1, **given).policy
    assert policy.act([[1.0, 0, 0], [-1, 0, 0]])[:, 0] == pytest.approx([1, 1], abs=0.45)
