"""Online learning, from the first step to the delivered policy. Each test also shows what it owes its result to."""

import flaky
import gymnasium as gym
import pytest
import systems  # noqa: F401  (it registers its environments)
from test_export import assert_same_loop

import koopmanrl
from koopmanrl.networks.network import Network

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")


def cost(agent, env_id, steps, **given):
    return koopmanrl.train(agent, env_id, total_timesteps=steps, **given).summary["evaluation"]["mean_cost"]


def freeze_the_critics(monkeypatch):
    descend = Network.descend
    monkeypatch.setattr(Network, "descend", lambda self, *a: self.activation.normalised or descend(self, *a))


def test_the_actor_swings_the_pendulum_up_by_its_critic_and_so_does_its_c(tmp_path, monkeypatch):
    given = {"trials": True, "hidden_size": 32, "trial_updates": 0.06}
    result = koopmanrl.train("sakc", "Pendulum-v1", total_timesteps=2000, **given)
    assert result.summary["evaluation"]["mean_cost"] < 300 and result.summary["warnings"] == []
    assert result.policy.value([-1.0, 0, 0]) - result.policy.value([1.0, 0, 0]) > 100
    assert_same_loop(result.policy, "Pendulum-v1", tmp_path)
    freeze_the_critics(monkeypatch)
    assert cost("sakc", "Pendulum-v1", 2000, **given) > 900


def test_skvi_learns_from_terminations_by_its_value(monkeypatch):
    given = {"trials": True, "trial_updates": 0.02}
    assert cost("skvi", "Cliff-v0", 1500, **given) < -190
    freeze_the_critics(monkeypatch)
    assert cost("skvi", "Cliff-v0", 1500, **given) > -100


def test_a_distant_goal_is_found_by_novelty():
    given = {"hidden_size": 16, "batch_size": 64, "trial_updates": 0.04}
    assert cost("sakc", "MountainCarContinuous-v0", 5000, **given) < -80
    assert cost("sakc", "MountainCarContinuous-v0", 5000, without=["novelty"], **given) > -10


def test_no_novelty_is_paid_where_rewards_lead_the_way_and_episodes_end():
    given = {"trials": True, "total_timesteps": 900, "trial_updates": 0.004, "eval_episodes": 0}
    for env_id, alike in (("Hopper-v5", True), ("InvertedPendulum-v5", False)):
        usual, plain = (koopmanrl.train("sakc", env_id, without=parts, **given).policy for parts in ([], ["novelty"]))
        assert (usual.weights == plain.weights).all() == alike


def test_it_balances_a_pole_in_mujoco(monkeypatch):
    given = {"trials": True, "hidden_size": 32, "trial_updates": 0.08, "eval_episodes": 2, "curve_episodes": 0}
    # So short a run succeeds about two times in three, and the processor decides on which seeds.
    assert any(cost("sakc", "InvertedPendulum-v5", 3000, seed=seed, **given) < -900 for seed in range(1, 7))
    freeze_the_critics(monkeypatch)
    assert cost("sakc", "InvertedPendulum-v5", 1000, **given) > -200


@pytest.mark.slow
def test_a_few_hundred_steps_regulate_a_swing():
    given = {"trials": True, "hidden_size": 16, "batch_size": 64, "eval_episodes": 0}
    policy = koopmanrl.train("sakc", "flaky:Flaky-v0", total_timesteps=800, **given).policy
    assert flaky.cost_over_no_control(policy) < 0.27


def test_without_any_goal_the_policy_follows_the_rewards_after_all():
    class PaidForItsAction(gym.Wrapper):
        def step(self, action):
            return super().step(action)[0], -float((action[0] - 1) ** 2), False, False, {}

    env, given = PaidForItsAction(gym.make("Pendulum-v1").unwrapped), {"hidden_size": 16, "trial_updates": 0.15}
    env = gym.wrappers.TimeLimit(env, 20)
    policy = koopmanrl.train("sakc", env, trials=True, total_timesteps=1000, eval_episodes=0, gamma=0.1, **given).policy
    assert policy.act([[1.0, 0, 0], [-1, 0, 0]])[:, 0] == pytest.approx([1, 1], abs=0.45)
