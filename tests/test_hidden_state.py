"""An observation that hides part of the state is noticed, and the policy keeps a history."""

from dataclasses import replace

import flaky  # noqa: F401  (these two register their environments)
import gymnasium as gym
import numpy as np
import pytest
import systems  # noqa: F401
from quick import words
from test_export import assert_same_loop
from test_onnx import assert_same_actions

import koopmanrl
from koopmanrl.data.delays import with_past
from koopmanrl.data.segments import ages
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.models.hidden_state import needed_history
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.training.online.collection import remembering
from koopmanrl.training.replay import Replay

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")


def seeing(env_id, kept):
    env = gym.make(env_id)
    space = gym.spaces.Box(-np.inf, np.inf, (len(kept),))
    return gym.wrappers.TransformObservation(env, lambda x: x[kept], space)


class Slider(gym.Env):
    """A mass without friction, of which only the position is seen. No feedback of that alone can stop it."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), float)
    action_space = gym.spaces.Box(-1, 1, (1,), float)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-1, 1, 2)
        return np.array([self.x]), {}

    def step(self, action):
        self.v += 0.3 * (action[0] - self.x)
        self.x += 0.3 * self.v
        return np.array([self.x]), -(self.x**2), False, False, {}


gym.register("Slider-v0", Slider, max_episode_steps=40)


def random_steps(env, seed=0):
    replay = Replay(Simulator(env), 500)
    replay.collect_random(500, 100, np.random.default_rng(seed))
    return replay.data, replay.simulator.coding


@pytest.mark.parametrize(
    ("env_id", "kept", "history"),
    [
        ("Pendulum-v1", [0, 1], 2),
        ("Pendulum-v1", [0, 1, 2], 1),
        ("CartPole-v1", [0, 1, 2], 2),
        ("CartPole-v1", [0, 1, 2, 3], 1),
        ("Reacher-v5", list(range(10)), 1),
        ("Hopper-v5", list(range(11)), 1),
    ],
)
def test_a_history_is_taken_only_where_a_state_is_hidden(env_id, kept, history):
    assert needed_history(*random_steps(seeing(env_id, kept))) == history


@pytest.mark.parametrize("env_id", ["Flaky-v0", "Upright-v0", "Chain-v0"])
def test_a_smooth_nonlinearity_is_not_taken_for_a_hidden_state(env_id):
    assert {needed_history(*random_steps(gym.make(env_id), seed)) for seed in range(40, 46)} == {1}


def test_states_that_only_a_longer_past_shows_are_noticed():
    data, coding = random_steps(gym.make("Slider-v0"))
    rng, lags = np.random.default_rng(0), np.diag([0.9, -0.6, -0.6, 0.5]) + np.diag([0.5, 0.5, 0], 1)
    states = []
    for first, u in zip(data.first, data.u, strict=True):
        x = rng.normal(size=4) if first else states[-1][1]
        states.append((x, lags @ x + [0, 0, 1, 1] * u))
    seen = np.array(states)[..., [0, 3]]  # the last of three lags in a row, and a fourth on its own
    assert needed_history(replace(data, x=seen[:, 0], x_next=seen[:, 1]), coding) > 1


def test_an_unrelated_sensor_and_a_clock_do_not_hide_that():
    data, coding = random_steps(seeing("Pendulum-v1", [0, 1]))
    rng, clock = np.random.default_rng(0), 0.01 * ages(data.first)
    x = np.c_[data.x, np.float32(clock), noise := rng.normal(size=len(data))] + [0.02, 0.02, 0, 0] * rng.normal(
        size=(500, 4)
    )
    x_next = np.c_[data.x_next, np.float32(clock + 0.01), np.roll(noise, -1)]
    x_next[:-1][~data.first[1:]] = x[1:][~data.first[1:]]
    data = replace(data, x=x, x_next=x_next)
    assert needed_history(data, coding) > 1
    differences = PrincipalComponents.differences(4, 1, 2).of(with_past(data, 2, np.zeros(1)))
    assert np.abs(ScaledTransitions.of(differences, coding).x).max() < 25


def test_the_explorer_reads_the_states_that_are_learnt_from():
    data, idle, read = random_steps(gym.make("Slider-v0"))[0], np.array([0.5]), []
    controller = remembering(lambda z, _: read.append(z[0]) or data.u[None, len(read) - 1], 3, idle)
    for row in range(100):
        controller(data.x[None, row], row % 40)
    delayed = with_past(data, 3, idle)
    assert np.array_equal(read, delayed.x[:100]) and np.array_equal(delayed.x_next[:39], delayed.x[1:40])


def test_by_default_the_policy_damps_what_it_cannot_see(cli, tmp_path):
    given = {"total_timesteps": 1200, "trial_updates": 0.03, "hidden_size": 16, "batch_size": 64}
    result = koopmanrl.train("sakc", "Slider-v0", run_dir="run", **given)
    evaluation = result.summary["evaluation"]
    assert result.summary["model"]["history"] == 2 and evaluation["mean_cost"] < 0.2 * evaluation["no_control_cost"]
    blind = koopmanrl.train("sakc", "Slider-v0", history=1, **given).summary
    assert blind["evaluation"]["mean_cost"] > 2 * evaluation["mean_cost"]
    assert any("history=2" in warning for warning in blind["warnings"])
    policy = koopmanrl.load("run")
    assert_same_loop(policy, "Slider-v0", tmp_path)
    assert_same_actions(policy)
    for command in (["explain"], ["explain", "--spectrum"], ["plot", "--paths", 1, "--format", "svg"]):
        assert cli(command[0], "run", *command[1:])[0] == 0


def test_a_history_may_be_given_with_discrete_actions_and_is_inherited(cli):
    status, output, _ = cli(*words("sakc online", env_id="CartPole-v1", history=3, trial_updates=0.005, run_dir="run"))
    assert status == 0 and "3 observations" in output
    policy = koopmanrl.load("run")
    policy.inner.weights[:] = np.random.default_rng(0).normal(size=policy.inner.weights.shape)
    assert_same_actions(policy)
    assert koopmanrl.train("sakc", start_from="run", total_timesteps=100).summary["model"]["history"] == 3
