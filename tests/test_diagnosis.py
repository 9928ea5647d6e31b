"""A run that has failed says so, in the same words everywhere."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import systems
from quick import QUICK, words

import koopmanrl
from koopmanrl import KoopmanWarning
from koopmanrl.data.transitions import Transitions
from koopmanrl.runs.diagnosis import _of_the_cost
from koopmanrl.tasks.kinds import fit_cost
from koopmanrl.training.shortfalls import beyond_a_fitted_cost


def warnings_of(env, agent="sakc", **changes):
    with pytest.warns(KoopmanWarning) as shown:
        summary = koopmanrl.train(agent, gym.wrappers.TimeLimit(env, 50), **QUICK[f"{agent} default"] | changes).summary
    assert summary["warnings"] == list(dict.fromkeys(str(each.message) for each in shown))
    return " ".join(summary["warnings"])


def test_a_poor_model_is_on_the_terminal_and_in_the_summary(cli):
    status, out, err = cli(*words("skvi default", regressor_setting=10), "--env_id", "Lorenz", "--run_dir", "run")
    stored = json.loads(Path("run/summary.json").read_text())["warnings"]
    assert status in (0, 3) and "the model is poor" in err and "noise included" not in out
    assert stored and all(message in err for message in stored)


def test_a_hidden_velocity_is_pointed_out():
    box = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    env = gym.wrappers.TransformObservation(systems.Upright(), lambda x: x[:1], box)
    assert "history=2" in warnings_of(env, trials=False)


class Deaf(systems.TwoActions):
    def field(self, p, q, r, u, v):
        return -p, -q, -r


def test_actions_without_effect_give_a_constant_that_is_no_better_than_none():
    text = warnings_of(Deaf(), "skvi")
    assert "the policy is a constant" in text and "no better than no control" in text


class Quitting(systems.Upright):
    offers_cost, box = False, ([-0.1, -0.1], [0.1, 0.1])

    def step(self, action):
        x, *_ = super().step(action)
        return x, -1.0, bool(abs(x[1]) > 0.15), False, {}


def test_episodes_that_it_pays_to_end():
    assert "it pays to end" in warnings_of(Quitting(), actor_steps=12)


def test_an_ending_is_no_goal_while_nothing_has_earned_a_reward():
    env = gym.wrappers.TransformReward(Quitting(), lambda reward: 0.0)
    brief = {"trials": True, "total_timesteps": 600, "trial_updates": 0.001, "eval_episodes": 0}
    with pytest.warns(KoopmanWarning) as shown:
        summary = koopmanrl.train("sakc", gym.wrappers.TimeLimit(env, 50), **brief).summary
    assert not summary["found_goal"] and "add a reward for coming nearer" in str(shown[0].message)


class Wearing(systems.Upright):
    """Its motor fails once training is over."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action * (self.steps < 900))


def test_a_prediction_far_from_the_measurement():
    assert "the model predicted a cost of" in warnings_of(Wearing())


def test_rewards_that_show_no_goal():
    env = gym.wrappers.TransformReward(systems.Tanks(), lambda _: 0.0)
    assert "never depended on the state" in warnings_of(env, total_timesteps=900, trial_updates=0.0006)


def test_true_noise_is_called_so_and_is_no_failure():
    summary = koopmanrl.train("sakc", "VanDerPol-v0", **QUICK["sakc default"]).summary
    assert summary["model"]["noisy"] and summary["warnings"] == []


@pytest.mark.parametrize(
    ("cost", "idle", "trial", "expected"),
    [(-2.4, -1.7, -3, "no better than"), (-170, 0, -1000, "only some starts"), (-800, -1.7, -850, "")],
)
def test_sparse_rewards_are_judged_by_what_could_be_gained(cost, idle, trial, expected):
    evaluation = {"mean_cost": cost, "no_control_cost": idle, "cost_ratio": None, "cut_at": None}
    said = " ".join(_of_the_cost(evaluation | {"interval": (cost - 900, cost + 900)}, None, {"cost": trial}, -1000))
    assert expected in said and bool(said) == bool(expected)


def test_a_distance_for_a_reward_is_left_to_trials():
    rng = np.random.default_rng(0)
    x, u, flags = rng.uniform(-1, 1, (500, 4)), rng.uniform(-1, 1, (500, 1)), np.zeros(500, bool)
    data = Transitions(x, u, x, np.linalg.norm(x[:, :2] - x[:, 2:], axis=1), flags, flags)
    assert "far from quadratic" in beyond_a_fitted_cost(fit_cost(x, u, data.cost, "rewards"), data, x)
