"""The agents and baselines reach their known costs."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
from PIL import Image
from quick import words

import koopmanrl
from koopmanrl.environments import BENCHMARKS


@pytest.mark.parametrize(
    ("agent", "env_id", "bound"),
    [
        ("skvi", "LinearSystem-v0", 1.001),
        ("skvi", "Lorenz-v0", 1.02),
        ("skvi", "DoubleWell-v0", 1.008),
        ("sakc", "LinearSystem-v0", 1.001),
        ("sakc", "FluidFlow-v0", 1.0004),
        ("sakc", "Lorenz-v0", 1.01),  # seeds range from 0.98 to 1.007
    ],
)
@pytest.mark.slow(but="sakc-Lorenz|skvi-Linear|FluidFlow")
def test_the_defaults_beat_lqr(agent, env_id, bound):
    """Except on the linear system, where LQR is optimal and so is withheld. `bound` is on the cost ratio."""
    result = koopmanrl.train(agent, env_id, linear_start=env_id != "LinearSystem-v0")
    scores = result.summary["evaluation"]
    assert scores["mean_cost"] < scores["lqr_cost"] * (1.001 if env_id == "LinearSystem-v0" else 0.997)
    assert scores["cost_ratio"] < bound and result.summary["warnings"] == [] and not result.summary["by_trials"]
    assert result.summary["env_steps"] == result.returns[-1, 0] <= 10_000 and (np.diff(result.returns[:, 0]) > 0).all()


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
def test_they_learn_without_the_linear_start(agent):
    result = koopmanrl.train(agent, "FluidFlow-v0", linear_start=False, num_rounds=4, trials=False)
    assert result.summary["evaluation"]["cost_ratio"] < 1.1  # no control scores 18.8


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
def test_a_given_discount_decides_the_policy(agent):
    result = koopmanrl.train(agent, total_timesteps=700, num_starts=30, gamma=0.5, linear_start=False)
    a, b = np.sqrt(0.5) * gym.make("LinearSystem-v0").unwrapped.A, np.sqrt(0.5) * np.ones((3, 1))
    p = scipy.linalg.solve_discrete_are(a, b, np.eye(3), np.eye(1))
    assert result.policy.act(np.eye(3)) == pytest.approx(-a.T @ p @ b / (1 + b.T @ p @ b), abs=0.01)


def test_too_few_steps_to_learn_are_pointed_out():
    with pytest.warns(koopmanrl.KoopmanWarning, match=r"total_timesteps \(5\) must exceed learning_starts"):
        koopmanrl.train("sac_q", total_timesteps=5, hidden_size=4)


def test_the_published_skvi():
    result = koopmanrl.train("skvi", "FluidFlow-v0", preset="paper", total_timesteps=4000)
    assert result.summary["evaluation"]["cost_ratio"] == pytest.approx(1.2, abs=0.03)
    assert result.returns[:, 0].tolist() == [2000, 4000]


@pytest.mark.parametrize("agent", ["sakc", "sac_q", "sac_v"])
@pytest.mark.slow(but="sac_")
def test_the_soft_actor_critics_learn(agent):
    class Drift(gym.Env):
        observation_space, action_space = (
            gym.spaces.Box(-np.inf, np.inf, (1,), float),
            gym.spaces.Box(-1, 1, (1,), float),
        )

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(-2, 2, 1)
            return self.x, {}

        def step(self, u):
            cost, self.x = (self.x**2 + 0.1 * u**2).item(), 0.9 * self.x + u
            return self.x, -cost, False, False, {}

    small = {"hidden_size": 32, "batch_size": 64, "learning_starts": 200, "total_timesteps": 2500, "gamma": 0.8}
    rates = {"policy_lr": 3e-3, "q_lr": 1e-2, "alpha_lr": 1e-2, "tau": 0.05} | (
        {} if agent == "sac_q" else {"v_lr": 1e-2}
    )
    scores = koopmanrl.train(agent, gym.wrappers.TimeLimit(Drift(), 10), preset="paper", **small, **rates).summary[
        "evaluation"
    ]
    assert scores["mean_cost"] < 0.35 * scores["no_control_cost"]  # the optimum is about 0.25


@pytest.mark.parametrize("env_id", BENCHMARKS)
def test_lqr_scores_its_known_cost(env_id):
    scores = koopmanrl.train("lqr", env_id, total_timesteps=1).summary["evaluation"]
    assert scores["mean_cost"] == pytest.approx(scores["lqr_cost"], rel=1e-4)


def test_lqr_linearised_in_a_well():
    result = koopmanrl.train("lqr", "DoubleWell-v0", linearize_at=(1, 0), total_timesteps=1)
    assert result.summary["evaluation"]["mean_cost"] == pytest.approx(1678, rel=1e-3)


def test_evaluate(cli):
    cli(*words("lqr", seed=2, run_dir="[red]listed"))
    cli(*words("lqr", seed=77, run_dir="unlisted"))
    status, out, _ = cli("evaluate", "[red]listed", "unlisted")
    assert status == 0 and "[red]listed" in out and "677.6 (95%" in out and f"{1078.81 / 677.56:.4f}" in out
    listed, unlisted = json.loads(cli("evaluate", "[red]listed", "unlisted", "--json")[1])
    assert (listed["reference"], unlisted["reference"], unlisted["cost_ratio"]) == ("best known", "LQR", 1.0)
    assert listed["interval"][0] < listed["mean_cost"] < listed["interval"][1]
    assert "fixed starts" in cli("evaluate", "unlisted", "--episodes", 5)[2]
    assert "(states, actions)" in cli("evaluate", "unlisted", "--env_id", "DoubleWell-v0")[2]


def test_plot(cli):
    cli(*words("lqr", run_dir="a"))
    cli(*words("reinforce", run_dir="b", seed=2, exp_name="$mine$"))
    assert cli("plot", "a", "--plane", 0, 7)[0] == 2 and not Path("a/figures").exists()
    assert cli("plot", "a", "--format", "svg", "pdf")[0] == 0
    assert "cost-to-go" in Path("a/figures/value_and_policy.svg").read_text()
    assert Path("a/figures/trajectories.pdf").read_bytes().startswith(b"%PDF")
    with Image.open("a/figures/trajectory.gif") as animation:
        assert animation.n_frames > 5
    assert cli("plot", "a", "b", "--output_dir", "both", "--no_gif", "--format", "svg")[0] == 0
    curves = Path("both/learning_curves.svg").read_text()
    assert "2 different systems" in curves and "$mine$: REINFORCE (" in curves and "hidden_size 16" in curves
    assert {"learning_curves.svg", "1-a", "2-b"} == {path.name for path in Path("both").iterdir()}
