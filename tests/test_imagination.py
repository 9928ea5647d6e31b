"""The parts of the default agents, against differences and theory."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import systems
from hypothesis import given
from hypothesis import strategies as st
from quick import QUICK
from scipy.optimize import lsq_linear

import koopmanrl
from koopmanrl.agents.value_fit import ScaledValue, quadratic_value, refit_value, value_dictionary
from koopmanrl.data.simulator import Simulator
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.imagination.start_states import StartStates
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_coefficients
from koopmanrl.models.noise import significant_fit
from koopmanrl.models.region import saturation_limits, within_reach
from koopmanrl.policies.action_search import minimise_quadratic, refine
from koopmanrl.policies.base import Value
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.config import resolve
from koopmanrl.soft_actor_koopman_critic.critic import Critic
from koopmanrl.tasks.quadratic import QuadraticCost
from koopmanrl.training.evaluation import episode_costs


def first_model(agent, env, **given):
    """The method of a run, and the model that it makes of its random paths."""
    agent, simulator = find_algorithm(agent), Simulator(gym.make(env) if isinstance(env, str) else env)
    method = agent.build(resolve(agent, {"num_starts": 100, "trials": False} | given), simulator).method
    method.collect(None)
    method.fit(None)
    method.agent.starts = StartStates(method.env.starts)
    return method, method.env


# Between them: noise, a learnt cost, a constraint, two actions, harmonics, a curved action, and terminations.
@pytest.mark.parametrize("env_id", ["DoubleWell-v0", "Pendulum-v1", "TwoActions-v0", "VanDerPol-v0", "Cliff-v0"])
def test_the_critic_has_the_gradient_of_its_loss(env_id):
    learner, env = first_model("sakc", env_id, dtype="float64", num_paths=150, hidden_size=8)
    rng = np.random.default_rng(0)
    policy = learner.agent.initial(env, env.regulator, rng)
    dictionary = value_dictionary(learner._settings, env, env.starts, rng)
    value = ScaledValue(env, Value(dictionary, rng.normal(size=dictionary.size(env.n)) * env.objective.scale))
    parts = {name: getattr(policy, name) for name in ("first", "second", "last", "log_std")}
    policy = replace(policy, **{name: part + 0.1 * rng.normal(size=part.shape) for name, part in parts.items()})
    critic = Critic(env, policy, 6, 24)
    env.dynamics.draw_noise(critic.tape, rng)
    arguments = (value, learner.agent.starts.draw(env, 24, rng), rng.random(24), rng.normal(size=(6, env.m, 24)), 0.05)
    _, d_layers, d_log_std = critic(policy, *arguments)

    def loss(name, change):
        part = getattr(policy, name)
        return critic(replace(policy, **{name: part + change.reshape(part.shape)}), *arguments)[0]

    for name, gradient in zip(parts, [*d_layers, d_log_std], strict=True):
        differences = [(loss(name, step) - loss(name, -step)) / 2e-6 for step in 1e-6 * np.eye(gradient.size)]
        assert np.linalg.norm(gradient.ravel() - differences) < 1e-3 * np.linalg.norm(differences)


@pytest.mark.parametrize("agent", ["sakc", "skvi"])
@pytest.mark.parametrize("env_id", ["Lorenz-v0", "TwoActions-v0"])
def test_the_policy_in_the_model_is_the_policy_that_the_user_gets(agent, env_id):
    learner, env = first_model(agent, env_id, return_steps=20)
    rng = np.random.default_rng(0)
    learner.agent.go_on_from(learner.agent.initial(env, env.regulator, rng))
    learner.agent.iterate(env, rng, np.zeros(1))
    tape = env.dynamics.rollout(learner.agent.in_model(env, learner.agent.latest), env.starts, 1, rng)
    x, u = env.states.undo(tape.states[0].T), env.actions.undo(tape.actions[0].T)
    assert np.abs(env.actions(learner.agent.latest.act(x)) - tape.actions[0].T).max() < 5e-3
    assert np.abs(env.states(env.model.tensor.predict(x, u)) - tape.states[1].T).max() < 1e-4


@pytest.mark.parametrize("env_id", ["FluidFlow-v0", "Lorenz-v0"])
def test_the_model_predicts_the_cost_of_an_episode(env_id):
    learner, env = first_model("sakc", env_id)
    policy = learner.agent.initial(env, env.regulator, np.random.default_rng(0))
    real = episode_costs(policy.controller(), Simulator(gym.make(env_id)), 0, env.states.undo(env.starts.T))
    assert env.evaluate(policy) == pytest.approx(real.mean(), rel=0.02)


def test_the_model_predicts_a_discounted_cost():
    (_, env), a = first_model("skvi", "LinearSystem-v0"), gym.make("LinearSystem-v0").unwrapped.A
    x, p = env.states.undo(env.starts.T), scipy.linalg.solve_discrete_lyapunov(np.sqrt(0.8) * a.T, np.eye(3))
    cost = env.expected_cost(lambda z, a, t: a.fill(0), 0.8)
    assert cost == pytest.approx(np.vecdot(x @ p, x).mean(), rel=1e-3)


def test_a_path_that_diverges_costs_without_end_and_spoils_nothing():
    _, env = first_model("skvi", "LinearSystem-v0")
    env.starts = np.tile(env.starts, 50)
    cost = env.expected_cost(lambda z, a, t: a.fill(np.nan))
    assert cost == np.inf


def test_the_predicted_cost_is_that_of_whole_undiscounted_episodes_from_the_starts():
    agent = find_algorithm("skvi")
    learner = agent.build(
        resolve(agent, QUICK["skvi default"] | {"gamma": 0.8}), Simulator(gym.make("LinearSystem-v0"))
    )
    learner.advance()
    learner.advance()
    real = episode_costs(
        learner.policy().controller(), Simulator(gym.make("LinearSystem-v0")), 0, learner.method.source.starts
    )
    assert learner.facts()["predicted_cost"] == pytest.approx(real.mean(), rel=1e-3)


def test_a_model_env_is_rebuilt_from_a_stored_model(tmp_path):
    learner, env = first_model("skvi", "DoubleWell-v0")
    env.model.save(tmp_path / "model")
    again = ModelEnv(koopmanrl.load(tmp_path / "model"), env.task, learner.source.data, env.states, env.discount)
    paths = [
        each.dynamics.rollout(lambda z, a, t: a.fill(0.1), env.starts, 20, np.random.default_rng(0))
        for each in (env, again)
    ]
    assert paths[0].noise.any() and np.array_equal(paths[0].states, paths[1].states)


def test_the_value_fit_solves_the_lyapunov_equation():
    learner, env = first_model("skvi", "LinearSystem-v0", gamma=0.9, local_features=0, return_steps=10)
    value, rng = quadratic_value(env, None), np.random.default_rng(0)
    for _ in range(8):
        value, _ = refit_value(
            learner._settings, env, lambda z, a, t: a.fill(0), value, value.dictionary, env.starts, 1.0, rng
        )
    a, x = gym.make("LinearSystem-v0").unwrapped.A, rng.uniform(-20, 20, (10, 3))
    p = scipy.linalg.solve_discrete_lyapunov(np.sqrt(0.9) * a.T, np.eye(3))
    assert value(x) == pytest.approx(np.vecdot(x @ p, x), rel=1e-3)


def test_the_resting_point_of_a_system_that_needs_a_steady_action():
    _, env = first_model("skvi", "Tanks-v0")
    # At rest both levels are (u/0.8)², so the cost is 2·((u/0.8)² − 100)² + 0.05·u².
    pump = scipy.optimize.minimize_scalar(lambda u: 2 * ((u / 0.8) ** 2 - 100) ** 2 + 0.05 * u**2, (7, 9)).x
    assert env.actions.undo(env.equilibrium[2:]) == pytest.approx([pump], abs=0.02)
    assert env.states.undo(env.equilibrium[:2]) == pytest.approx([(pump / 0.8) ** 2] * 2, abs=0.05)
    assert (env.task.cost.source, env.task.cost.form) == (
        "rewards",
        "quadratic",
    ) and systems.Tanks.offers_cost is False


@given(st.integers(0, 1000))
def test_pruning_is_least_squares_on_the_terms_that_stand_out(seed):
    rng = np.random.default_rng(seed)
    design, truth = rng.normal(size=(300, 8)) * 10.0 ** rng.integers(-3, 4, 8), np.zeros(8)
    truth[:3] = 1 / design[:, :3].std(axis=0)
    target = design @ truth + rng.normal(size=300)
    fit = significant_fit(design, target, np.arange(8) == 7)
    kept = design[:, fit != 0]
    assert fit[[0, 1, 2, 7]].all() and np.count_nonzero(fit) <= 6
    assert fit[fit != 0] == pytest.approx(np.linalg.lstsq(kept, target)[0], rel=1e-5)
    assert (np.abs(fit[fit != 0]) >= 2.5 * np.sqrt(np.linalg.inv(kept.T @ kept).diagonal()))[:-1].all()


def test_pruning_brings_a_noisy_model_closer_to_the_true_drift():
    rng, system = np.random.default_rng(0), gym.make("DoubleWell-v0").unwrapped
    x, u = rng.uniform(-1.5, 1.5, (500, 2)), rng.uniform(-3, 3, (500, 1))

    def error(prune_terms):
        _, env = first_model("skvi", "DoubleWell-v0", num_paths=400, state_order=3, prune_terms=prune_terms)
        return np.linalg.norm(env.model.tensor.predict(x, u) - system.dynamics(x, u))

    assert error(True) < 0.8 * error(False)


def test_pruning_keeps_linear_effects_however_weak():
    _, env = first_model("skvi", "DoubleWell-v0", num_paths=20, state_order=2, action_order=2)
    state_rows = env.model.tensor.K[1:3]
    assert state_rows[:, 0, 1].all() and state_rows[:, 1:3, 0].all() and not state_rows[:, 3:, 0].all()


def test_pruning_leaves_an_exact_model_alone():
    pruned, whole = (first_model("skvi", "Lorenz-v0", prune_terms=flag)[1].model.tensor.K for flag in (True, False))
    assert np.array_equal(pruned, whole)


def test_only_an_automatic_horizon_grows():
    automatic, given = (first_model("skvi", "LinearSystem-v0", gamma=gamma)[0] for gamma in (None, 0.9))
    assert [1 / (1 - automatic._discount(trust)) for trust in (0, 1)] == pytest.approx([200 / 4, 8 * 200])
    assert given._discount(0) == given._discount(1) == 0.9


def test_a_clipped_state_does_not_bend_the_model():
    class Brimming(systems.Upright):
        def field(self, level, inflow, u):
            return inflow, u - inflow

        def step(self, action):
            _, *rest = super().step(action)
            self.x[0] = min(self.x[0], 1.5)
            return self.x.copy(), *rest

    _, env = first_model("skvi", gym.wrappers.TimeLimit(Brimming(), 100), num_paths=200)
    assert env.model.error < 1e-6 and env.states.undo(env.dynamics.limits)[1, 0] == pytest.approx(1.5)


@pytest.mark.parametrize("seed", range(5))
def test_rounded_readings_show_a_wall_only_where_they_pile_up(seed):
    readings = np.random.default_rng(seed).uniform(-1, 1, (5000, 2)).round(1)
    readings[:, 1] = np.minimum(readings[:, 1], 0.7)
    assert saturation_limits(readings).tolist() == [[-np.inf, -np.inf], [np.inf, 0.7]]


def test_many_actions_are_minimised_as_bounded_least_squares_does():
    rng = np.random.default_rng(0)
    root, target = rng.normal(size=(12, 6)), 3 * rng.normal(size=12)
    form = np.c_[-target, root].T @ np.c_[-target, root]
    found = minimise_quadratic(monomial_coefficients(form).tolist(), [-1.0] * 6, [0.5] * 6)
    assert found == pytest.approx(lsq_linear(root, target, (-1, 0.5), tol=1e-14).x, abs=1e-5)


def test_a_single_clipped_row_does_not_bend_it_either():
    learner, env = first_model("skvi", "LinearSystem-v0")
    data = learner.source.data
    data.x_next[data.x_next[:, 0].argmax(), 0] -= 0.01
    assert learner.source.fit(data, env.states, None).error < 1e-9


def test_rows_far_beyond_the_starts_are_left_out_unless_the_starts_say_nothing():
    cost, x = QuadraticCost.about(np.zeros(1), np.ones(1), np.ones(1)), np.linspace(-10, 10, 4001)[:, None]
    assert np.array_equal(within_reach(cost, x, np.array([[1.0]]), np.zeros(1), 16), np.abs(x[:, 0]) <= 4)
    assert within_reach(cost, x, np.zeros((5, 1)), np.zeros(1), 16).all()


def test_imagined_states_stay_on_the_circle():
    _, env = first_model("skvi", "Pendulum-v1")
    tape = env.dynamics.rollout(lambda z, a, t: a.fill(0), env.starts, 200, np.random.default_rng(0))
    cos, sin, _ = env.states.undo(tape.states[-1].T).T
    assert np.abs(np.hypot(cos, sin) - 1).max() < 0.01


@given(st.integers(0, 1000), st.integers(1, 4))
def test_the_quadratic_minimiser(seed, m):
    rng, psi = np.random.default_rng(seed), Monomials(2)
    root, slope = rng.normal(size=(m + 3, m)), 3 * rng.normal(size=m)
    matrix, low, high = root.T @ root, -rng.random(m), rng.random(m)
    coefficients = np.r_[0, slope, (2 * matrix - np.diag(matrix.diagonal()))[np.triu_indices(m)]]
    best = scipy.optimize.minimize(lambda u: psi(u) @ coefficients, low, bounds=np.c_[low, high], tol=1e-14).fun
    one = minimise_quadratic(coefficients.tolist(), low.tolist(), high.tolist())
    many = np.array(minimise_quadratic(np.c_[coefficients, coefficients], low.tolist(), high.tolist())).T
    searched = refine(coefficients[None], psi, low[None], low, high, 1.0)
    assert psi(one) @ coefficients <= best + 1e-7 and np.allclose(many, one)
    assert psi(searched) @ coefficients <= best + 1e-2


def test_a_concave_quadratic_is_least_at_an_end():
    assert minimise_quadratic([0.0, 0.5, -1.0], [-1.0], [2.0]) == [2.0]
    assert minimise_quadratic([0.0, 1.5, -1.0], [-1.0], [2.0]) == [-1.0]
