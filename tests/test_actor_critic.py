"""The online learner's parts, against known answers."""

import numpy as np
import pytest
import scipy.linalg

from koopmanrl.agents.actor_critic import ActorCritic, Hyperparameters
from koopmanrl.agents.critic import Critic
from koopmanrl.agents.squashed_gaussian import SquashedGaussian
from koopmanrl.core.arrays import Standardiser, gradient_by_differences
from koopmanrl.data.decisions import Decisions, action_repeat
from koopmanrl.data.transitions import ScaledTransitions, Transitions
from koopmanrl.imagination.branches import BranchedRollouts
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation, Weights
from koopmanrl.soft_actor_koopman_critic.policy_gradient import pathwise_gradient
from koopmanrl.soft_koopman_value_iteration.policy_gradient import boltzmann_gradient
from koopmanrl.tasks.reward_model import RewardModel
from koopmanrl.training.online.rewards import novelty, reward_units

PLAIN = Standardiser(np.zeros(1), np.ones(1))
SMALL = {"hidden_size": 16, "batch_size": 64}


def steps(x, u, x_next, cost, terminated=None, first=None):
    terminated = np.zeros(len(x), bool) if terminated is None else terminated
    first = np.ones(len(x), bool) if first is None else first
    return ScaledTransitions(Transitions(x, u, x_next, cost, terminated, first), PLAIN, PLAIN)


class Known:
    """x′ = 0.9·x + gain·u + drift, at the reward −x² − u², as a model of both."""

    def __init__(self, gain=0.5, drift=0.0):
        self.gain, self.drift = gain, drift

    def step(self, z, a):
        return 0.9 * z + self.gain * a + self.drift

    def reward(self, z, a, z_next):
        return -(z**2 + a**2)[:, 0]

    def termination(self, z_next):
        return np.zeros((2, len(z_next)), np.float32)


def recorded(rng, amplitude=1.0):
    x, u = rng.uniform(-1, 1, (2, 2000, 1)) * [[[1]], [[amplitude]]]
    x[0] = u[0] = 1  # no reward is imagined beyond those that were seen
    data = steps(x, u, Known().step(x, u), -Known().reward(x, u, None))
    return data, -data.original.cost.astype(np.float32)


def test_the_log_density_integrates_to_one():
    policy, noise = SquashedGaussian(np.array([[0.7], [-0.2]])), np.linspace(-6, 6, 2001)[:, None, None]
    actions = policy.action(noise)
    assert np.trapezoid(np.exp(policy.log_density(noise, actions))[:, 0], actions[:, 0, 0]) == pytest.approx(1, 1e-3)


def test_the_pathwise_gradient_matches_differences():
    rng = np.random.default_rng(0)
    network = Network((5, 8, 8, 1), Activation(4.0, normalised=True), rng, members=2)
    network.weights = Weights(*(rng.normal(size=part.shape) for part in network.weights))
    critic, z, outputs = Critic(network), rng.normal(size=(3, 6)), rng.normal(size=(4, 6)) / 2

    def loss(rows):
        policy = SquashedGaussian(rows.T)
        noise = policy.noise(np.random.default_rng(1))
        a = policy.action(noise)
        return 0.3 * policy.log_density(noise, a) - critic(z, a).mean(axis=0)

    ours = pathwise_gradient(SquashedGaussian(outputs), critic, z, 0.3, np.random.default_rng(1))
    assert np.allclose(ours.T, gradient_by_differences(loss, outputs.T), atol=1e-3)


def test_skvi_finds_the_boltzmann_policy():
    def critic(z, a):  # exp(Q/α) is the density of tanh(N(0.4, 0.3²))
        return 0.5 * (-((np.arctanh(a) - 0.4) ** 2) / (2 * 0.3**2) - np.log(1 - a * a))

    rng, outputs = np.random.default_rng(0), np.zeros((2, 1))
    for _ in range(300):
        policy = SquashedGaussian(np.repeat(outputs, 200, axis=1))
        outputs -= 0.05 * boltzmann_gradient(policy, critic, None, 0.5, rng).mean(axis=1, keepdims=True)
    assert (policy.mean[0, 0], policy.std[0, 0]) == pytest.approx((0.4, 0.3), abs=0.01)


def errors_from_lqr(amplitude, **changes):
    """Of the value and of the policy, relative to those of the discounted regulator."""
    rng, discount, z = np.random.default_rng(0), 0.8, np.linspace(-0.8, 0.8, 9)[None]
    data, rewards = recorded(rng, amplitude)
    hyper = Hyperparameters(**SMALL, first_temperature=1e-3, temperature_lr=0.0, **changes)
    agent = ActorCritic(1, 1, hyper, pathwise_gradient, rng)
    agent.errors[:] = 1, 0, 1
    env = BranchedRollouts(Known(), Known(), data, rewards, 1)
    agent.improve(Decisions.real(data, rewards, 1), env, discount, np.linspace(1.5, 0.1, 500), rng)
    p = scipy.linalg.solve_discrete_are(0.9 * discount**0.5, 0.5 * discount**0.5, 1, 1).item()
    gain = discount * p * 0.45 / (1 + discount * p * 0.25)
    pairs = ((agent.value(z), -p * z[0] ** 2), (np.tanh(agent.policy(z).mean), -gain * z))
    return [np.abs(ours - true).max() / np.abs(true).max() for ours, true in pairs]


def test_real_backups_find_the_regulator_and_its_value():
    assert max(errors_from_lqr(1.0, imagined_share=0.0)) < 0.1


def test_the_koopman_backup_teaches_what_actions_that_were_never_taken_would_do():
    assert max(errors_from_lqr(0.0)) < 0.25 and max(errors_from_lqr(0.0, imagined_share=0.0)) > 0.5


def test_the_critic_values_a_rare_prize_at_its_expectation():
    rng = np.random.default_rng(0)
    critic = Critic(Network((2, 8, 8, 1), Activation(4.0, normalised=True), rng, members=2))
    z, prizes = np.zeros((1, 100), np.float32), np.float32(50) * (np.arange(100) < 10)
    for rate in np.linspace(0.05, 0, 300):
        critic.learn(z, z, prizes, rate, 0.0)
    assert critic(z, z) == pytest.approx(5, abs=0.1)


def test_the_residuals_cancel_a_wrong_drift():
    data, rewards = recorded(np.random.default_rng(0))
    rows, a = np.arange(50), np.full((50, 1), 0.2, np.float32)
    env = BranchedRollouts(Known(drift=0.1), Known(), data, rewards, 1)
    for imagined, error in ((env.step(data.x[rows], a, rows), 0.0), (env.step(data.x[rows], a), 0.1)):
        assert np.allclose(imagined.z_next.T - Known().step(data.x[rows], a), error, atol=1e-6)


@pytest.mark.parametrize(("gain", "least", "most"), [(0.5, 0.999, 1), (-3.0, 0, 0.2)])
def test_a_model_is_trusted_as_far_as_it_proves_right(gain, least, most):
    rng = np.random.default_rng(0)
    data, rewards = recorded(rng)
    agent = ActorCritic(1, 1, Hyperparameters(**SMALL), pathwise_gradient, rng)
    agent.critic.network.weights.last[..., 1] = -5
    real = Decisions.real(data, rewards, 1)
    env = BranchedRollouts(Known(gain), Known(), data, rewards, 1)
    assert agent.trust == 0
    agent.weigh_model(real, env.step(real.z.T, real.a.T), 0.05, 0.9)
    assert least <= agent.trust <= most and agent.rollout_length == 4


def test_the_reward_model_finds_the_reward_the_edges_and_what_each_pays():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (2, 3000, 1))
    ended = np.abs(x + 0.1 * u)[:, 0] > 0.8
    data, model = steps(x, u, x + 0.1 * u, x[:, 0], ended), RewardModel(1, 1, rng)
    model.fit(data, 100 + (x * u)[:, 0] - 10 * ended * np.sign(x[:, 0]), 0, np.linspace(2, 0, 300), rng)
    assert np.abs(model.reward(data.x, data.u, data.x_next) - 100 - (x * u)[:, 0])[~ended].mean() < 0.02
    chances, final_rewards = model.termination(np.array([[-1.0], [0.6], [1.0]]))
    assert chances == pytest.approx([1, 0, 1], abs=0.1) and final_rewards[::2] == pytest.approx([10, -10], abs=0.5)


def test_a_decision_has_the_mean_action_and_crosses_no_reset():
    x, u = np.arange(6.0)[:, None], np.array([[1.0], [0], [1], [-1], [-1], [0.5]])
    data = steps(x, u, x + 1, None, np.arange(6) == 5, np.isin(np.arange(6), [0, 3]))
    real = Decisions.real(data, x[:, 0], 2)
    assert np.vstack(real).T.tolist() == [[0, 0.5, 2, 1, 1], [3, -1, 5, 7, 1], [5, 0.5, 6, 5, 0]]


@pytest.mark.parametrize(
    ("move", "episode", "repeat"), [(0.6, 1000, 1), (0.25, 1000, 2), (0.01, 1000, 4), (0.01, 50, 1)]
)
def test_actions_are_held_longer_where_a_step_moves_less(move, episode, repeat):
    x = np.zeros((20, 1))
    assert action_repeat(steps(x, x, x + move, x[:, 0], first=np.arange(20) == 0), episode) == repeat


def test_the_units_of_rewards_drop_an_offset_only_where_it_means_nothing():
    x, costs = np.zeros((3, 1)), np.array([-1000.0, -1001, -1002])
    assert reward_units(steps(x, x, x, costs).original, 50)(-costs).tolist() == [0, 0.5, 1]
    assert reward_units(steps(x, x, x, costs, costs < -1001).original, 50)(-costs)[0] == pytest.approx(1, abs=0.01)


def test_novelty_pays_most_where_few_steps_went():
    x = np.random.default_rng(0).normal(size=(3000, 1))
    rewards = novelty(steps(x, x, x, x[:, 0]))
    assert rewards[np.abs(x[:, 0]) > 2.5].min() > 0 > rewards[np.abs(x[:, 0]) < 0.5].mean()


def test_novelty_fades_where_the_states_are_too_many_to_cover():
    few, many = (np.random.default_rng(0).normal(size=(1000, n)).astype(np.float32) for n in (3, 20))
    spreads = [novelty(ScaledTransitions.of(steps(x, x[:, :1], x, x[:, 0]).original, PLAIN)).std() for x in (few, many)]
    assert spreads[0] > 0.1 and spreads[1] < 0.001
