"""Discrete actions: their distribution against differences, both agents on a known answer, and their exports."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from quick import ONLINE, words
from scipy.special import softmax
from test_export import compiled
from test_online import freeze_the_critics
from test_onnx import assert_same_actions

import koopmanrl
from koopmanrl.agents.categorical import Categorical
from koopmanrl.koopman_tensor import Indicators, KoopmanTensor, Monomials
from koopmanrl.soft_actor_koopman_critic.policy_gradient import pathwise_gradient
from koopmanrl.soft_koopman_value_iteration.policy_gradient import boltzmann_gradient

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
GROUPS = [slice(0, 3), slice(3, 5)]
VALUES = np.array([0.3, -0.2, 0.5, 0.0, 0.4])


def additive_critic(z, a):
    return (VALUES @ a)[None]


def test_actions_are_drawn_from_the_softmax():
    logits = np.array([1.0, 0, -1, 0, 2])
    policy = Categorical(np.tile(logits[:, None], 20_000), GROUPS)
    drawn = policy.action(policy.noise(np.random.default_rng(0)))
    assert drawn.mean(axis=1) == pytest.approx(np.r_[softmax(logits[:3]), softmax(logits[3:])], abs=0.01)


@pytest.mark.parametrize("gradient", [pathwise_gradient, boltzmann_gradient])
def test_each_agents_gradient_is_that_of_its_loss(gradient):
    alpha, logits = 0.3, np.random.default_rng(0).normal(size=5)

    def loss(logits):
        log_p = Categorical(logits[:, None], GROUPS).log_probabilities[:, 0]
        if gradient is pathwise_gradient:
            return np.exp(log_p) @ (alpha * log_p - VALUES)
        return -np.concatenate([softmax(VALUES[group] / alpha) for group in GROUPS]) @ log_p

    differences = [(loss(logits + step) - loss(logits - step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    found = gradient(Categorical(logits[:, None], GROUPS), additive_critic, None, alpha, np.random.default_rng(0))
    assert found[:, 0] == pytest.approx(differences, abs=1e-6)


def test_indicators_give_one_operator_for_each_action():
    rng = np.random.default_rng(0)
    matrices, x, u = rng.normal(size=(3, 2, 2)), rng.normal(size=(200, 2)), rng.integers(-1, 2, (200, 1))
    x_next = np.einsum("rij,rj->ri", matrices[u[:, 0] + 1], x)
    tensor = KoopmanTensor(Monomials(1), Indicators(-1, 1)).fit(x, u, x_next)
    for action, matrix in zip((-1, 0, 1), matrices, strict=True):
        assert np.asarray(tensor.operator([action]))[1:, 1:] == pytest.approx(matrix)
    with pytest.raises(koopmanrl.InputError, match="whole numbers"):
        KoopmanTensor(Monomials(1), Indicators(-1, 1)).fit(x, u / 2, x_next)


class Signs(gym.Env):
    """Each choice pays if it is its last option where its own state is positive, and its first elsewhere."""

    def __init__(self, space):
        self.action_space = space
        self.first = np.full(space.shape, getattr(space, "start", 0))
        self.last = self.first + (2 if isinstance(space, MultiBinary) else getattr(space, "nvec", 3)) - 1
        self.observation_space = Box(-1, 1, (self.first.size,), float)

    def best(self, x):
        return np.where(x.reshape(self.first.shape) > 0, self.last, self.first)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, self.first.size)
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(np.sum(action == self.best(self.x)))
        return self.reset()[0], reward, False, False, {}


@pytest.mark.parametrize(
    ("agent", "space"),
    [("skvi", Discrete(3, start=-1)), ("sakc", MultiDiscrete([4, 2], start=[1, 0])), ("skvi", MultiBinary([1, 2]))],
)
def test_every_kind_of_space_is_learnt_and_acted_in(agent, space, monkeypatch, tmp_path):
    env = Signs(space)
    points = np.random.default_rng(0).choice([-0.7, 0.7], (20, env.first.size))

    def trained():
        given = {"total_timesteps": 600, "trial_updates": 0.02, "gamma": 0.1, "eval_episodes": 0}
        return koopmanrl.train(agent, gym.wrappers.TimeLimit(env, 20), **given).policy

    trained().save(tmp_path / "policy")
    policy = koopmanrl.load(tmp_path / "policy")
    assert np.array_equal(policy.act(points), [env.best(x) for x in points])
    for action in (policy.act(points[0]), policy.predict(points[0])[0], policy.act(points[0], deterministic=False)):
        assert space.contains(action)
    assert_same_actions(policy)
    with compiled(policy, tmp_path) as act:
        assert np.array_equal([act(x) for x in points], policy.act(points).reshape(len(points), -1))
    freeze_the_critics(monkeypatch)
    assert not np.array_equal(trained().act(points), policy.act(points))


def test_every_command_takes_such_a_run(cli):
    assert cli(*words("skvi online", env_id="CartPole-v1", trial_updates=0.005, run_dir="run"))[0] == 0
    for command in (["evaluate", "--episodes", 2], ["explain"], ["plot", "--paths", 1, "--format", "svg"]):
        assert cli(command[0], "run", *command[1:])[0] == 0
    tensor, x = koopmanrl.load("run/tensor.safetensors"), np.zeros((2, 4))
    assert tensor.K.shape[2] == 2
    assert tensor.predict(x, [[0], [1]])[:, 1] == pytest.approx([-0.195, 0.195], abs=0.01)


@pytest.mark.parametrize(
    ("agent", "given"), [("sac_q", {}), ("mpc", {}), ("skvi", {"preset": "paper"}), ("sakc", {"trials": False})]
)
def test_what_cannot_choose_says_so(agent, given):
    with pytest.raises(koopmanrl.InputError, match="discrete"):
        koopmanrl.train(agent, "CartPole-v1", **given)


def test_too_many_options_are_refused():
    with pytest.raises(koopmanrl.InputError, match="32 actions"):
        koopmanrl.train("sakc", gym.wrappers.TimeLimit(Signs(MultiDiscrete([20, 20])), 5), **ONLINE["sakc online"])
