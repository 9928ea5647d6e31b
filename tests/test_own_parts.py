"""A user's own model, agent and policy in the shared training loop."""

import gymnasium as gym
import numpy as np
import pytest
from quick import ONLINE, QUICK
from test_hidden_state import random_steps

import koopmanrl
from koopmanrl import InputError
from koopmanrl.imagination.dynamics import Dynamics
from koopmanrl_utils.report.runs import find_runs

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
ENV = "LinearSystem-v0"


class Truth(koopmanrl.DynamicsModel):
    def __init__(self, sign=1):
        self.system, self.sign = gym.make(ENV, system_seed=1).unwrapped, sign

    def step(self, x, u):
        return self.system.dynamics(x, self.sign * u)


class OneStep(koopmanrl.Agent):
    """The feedback that minimises the next state's and the action's squares."""

    def improve(self, env, policy, round_):
        a, b = env.model.linearize(np.zeros(env.n), np.zeros(env.m))
        gain = np.linalg.solve(np.eye(env.m) + b.T @ b, b.T @ a)
        return koopmanrl.LinearPolicy(env.n, env.task.low, env.task.high, None, gain, np.zeros(env.n), np.zeros(env.m))


class Idle(koopmanrl.Policy):
    def raw_action(self, x, rng):
        return np.ones((*x.shape[:-1], len(self.low)))


def returning(make):
    return type("Mine", (koopmanrl.Agent,), {"improve": lambda self, env, policy, round_: make(env)})()


@pytest.mark.parametrize("agent", ["sakc", "skvi"])
def test_the_policy_is_as_good_as_the_given_model(agent):
    given = QUICK[f"{agent} default"] | {"system_seed": 1, "eval_episodes": 1}
    right, wrong = (koopmanrl.train(agent, ENV, model=Truth(sign), **given) for sign in (1, -1))
    assert right.tensor is None and right.summary["model"]["dictionary"] == "Truth"
    assert right.summary["model"]["relative_error"] < 1e-6 < 0.1 < wrong.summary["model"]["relative_error"]
    assert right.summary["evaluation"]["cost_ratio"] < 1.01 < 1.2 < wrong.summary["evaluation"]["cost_ratio"]


def test_online_learning_trusts_the_true_dynamics():
    given = {"system_seed": 1, "total_timesteps": 800, "trial_updates": 0.002, "trials": True, "eval_episodes": 0}
    model = koopmanrl.train("sakc", ENV, model=Truth(), **given).summary["model"]
    assert model["dictionary"] == "Truth" and model["median_error"] < 1e-4


def test_rollouts_of_any_model_agree_with_the_tensors_own():
    seen = []
    koopmanrl.train(
        returning(lambda env: seen.append(env) or OneStep().improve(env, None, None)),
        "Lorenz-v0",
        num_rounds=1,
        eval_episodes=0,
    )
    env, results = seen[0], []
    for dynamics in (env.dynamics, Dynamics(env.model, env.states, env.actions, env.dynamics.limits, env.dtype)):
        tape = dynamics.tape(1, 7, backward=True)
        tape.states[0], tape.actions[0] = env.starts[:, :7], 0.3
        dynamics.step(tape, 0)
        d_z, d_a = np.arange(21.0).reshape(3, 7), np.ones((1, 7))
        dynamics.backward(tape, 0, d_z, d_a)
        results.append(np.vstack([tape.states[1], d_z, d_a]))
    assert results[0] == pytest.approx(results[1], abs=1e-8)


def test_differences_give_the_jacobians():
    model = Truth()
    a, b = model.linearize(np.ones(3), np.ones(1))
    assert a == pytest.approx(model.system.A, abs=1e-7) and b == pytest.approx(model.system.B, abs=1e-7)


def test_an_own_agent_resumes_and_its_folder_serves_the_commands(tmp_path, spawn):
    whole = koopmanrl.train(OneStep(), ENV)
    koopmanrl.train(OneStep(), ENV, run_dir=tmp_path / "run", callback=lambda report: False)
    with pytest.raises(InputError, match="its agent is OneStep, and this call's is Mine"):
        koopmanrl.train(returning(None), ENV, run_dir=tmp_path / "run", resume=True)
    koopmanrl.train(OneStep(), ENV, run_dir=tmp_path / "run", resume=True)
    assert np.array_equal(koopmanrl.load(tmp_path / "run").gain, whole.policy.gain)
    for command in (["evaluate"], ["explain"], ["export", "--output_dir", "c"]):
        process = spawn("-m", "koopmanrl", command[0], str(tmp_path / "run"), *command[1:])
        output = process.communicate()
        assert process.returncode == 0, output


def test_an_own_agent_learns_from_a_log():
    u, x = np.random.default_rng(0).uniform(-1, 1, 200), np.zeros(200)
    for t in range(199):
        x[t + 1] = 0.9 * x[t] + 0.5 * u[t]
    task = {"state": "x", "action": "u", "target": 0, "action_low": -1, "action_high": 1}
    policy = koopmanrl.train(OneStep(), data={"x": x, "u": u}, **task).policy
    assert policy.act([0.5]) == pytest.approx([-0.5 * 0.45 / 1.25], abs=1e-4)


def test_an_own_policy_is_evaluated_but_never_saved_as_another(tmp_path):
    agent = returning(lambda env: Idle(env.n, env.task.low, env.task.high, None))
    koopmanrl.train(agent, ENV, run_dir=tmp_path / "run", callback=lambda report: False)
    result = koopmanrl.train(agent, ENV, run_dir=tmp_path / "run", resume=True)
    assert result.summary["status"] == "worse_than_no_control" and not (tmp_path / "run/policy.safetensors").exists()
    with pytest.raises(InputError, match="Idle"):
        result.policy.save(tmp_path / "policy")


def model_with(**methods):
    return type("Mine", (Truth,), methods)()


def env_of(model, env_id=ENV, **given):
    seen = []
    agent = returning(lambda env: seen.append(env) or Idle(env.n, env.task.low, env.task.high, None))
    koopmanrl.train(agent, env_id, model=model, system_seed=1, num_rounds=1, eval_episodes=0, **given)
    return seen[0]


def test_a_model_that_overwrites_its_input_in_float32_is_linearised_rightly():
    def step(self, x, u):
        x[:] = Truth.step(self, x, u).astype(np.float32)
        return x

    model = env_of(model_with(step=step)).model
    a, b = model.linearize(np.full(3, 5.0), np.ones(1))
    assert model.error < 1e-5 and np.c_[a, b] == pytest.approx(np.c_[model.system.A, model.system.B], abs=1e-4)


def test_the_error_of_a_model_that_learns_by_heart_is_held_out():
    def fit(self, data):
        self.data = data
        return self

    def step(self, x, u):
        return self.data.x_next[np.linalg.norm(x[:, None] - self.data.x, axis=2).argmin(axis=1)]

    assert env_of(model_with(fit=fit, step=step)).model.error > 0.3


def test_rollouts_of_the_true_drift_have_the_systems_noise():
    system = gym.make("DoubleWell-v0").unwrapped
    env = env_of(model_with(step=lambda self, x, u: system.dynamics(x, u)), "DoubleWell-v0")
    z = np.zeros((2, 4000))
    tape = env.dynamics.rollout(lambda z, a, t: a.fill(0), z, 1, np.random.default_rng(0))
    residuals = env.data.x_next - system.dynamics(env.data.x, env.data.u)
    assert env.states.undo(tape.states[1].T).std(axis=0) == pytest.approx(residuals.std(axis=0), rel=0.1)


def test_a_policy_with_a_memory_is_evaluated_on_whole_episodes():
    class Counting(Idle):
        def reset(self):
            self.steps = 0

        def raw_action(self, x, rng):
            self.steps += 1
            shapes.append((self.steps, len(x)))
            return 0 * x[:, :1]

    env, shapes = env_of(Truth(), num_starts=10), []
    cost = env.evaluate(Counting(env.n, env.task.low, env.task.high, None))
    assert shapes == [(step + 1, len(env.task.starts)) for step in range(env.task.episode_steps)]
    assert cost == pytest.approx(env.expected_cost(lambda z, a, t: a.fill(0)), rel=1e-3)


def test_steps_carry_over_and_reports_tell_agents_apart(tmp_path):
    first = koopmanrl.train(OneStep(), ENV, run_dir=tmp_path / "runs/a").summary
    more = koopmanrl.train(OneStep(), ENV, start_from=tmp_path / "runs/a").summary
    assert more["start"]["steps"] == first["env_steps"]
    koopmanrl.train(type("Other", (OneStep,), {})(), ENV, run_dir=tmp_path / "runs/b")
    runs = find_runs(tmp_path / "runs")
    assert [run.state for run in runs] == ["finished"] * 2 and "Other" in str(runs[1].variant)


@pytest.mark.parametrize(
    ("algorithm", "given", "message"),
    [
        ("sakc", {"model": Truth}, "model must be"),
        ("sakc", {"model": Truth(), "state_order": 2}, "model or state_order"),
        ("sakc", {"model": Truth(), "preset": "paper"}, "default sakc"),
        ("mpc", {"model": Truth()}, "default sakc"),
        ("sakc", {"model": model_with(fit=lambda self, data: None)}, "Mine.fit must return"),
        ("sakc", {"model": model_with(step=lambda self, x, u: u)}, "Mine.step is given a batch"),
        ("sakc", {"model": model_with(step=lambda self, x, u: np.nan * x)}, "result of Mine.step has nan"),
        (OneStep, {}, "name or an instance"),
        ("custom", {}, "in place of the name"),
        (OneStep(), {"trials": True}, "trials can have no effect"),
        (returning(lambda env: np.zeros(3)), {}, "Mine.improve must return"),
        (returning(lambda env: Idle(1, env.task.low, env.task.high, None)), {}, "Mine.improve must return"),
    ],
)
def test_mistakes_are_named(algorithm, given, message):
    with pytest.raises(InputError, match=message):
        koopmanrl.train(algorithm, ENV, **given)


def test_a_fitted_model_with_a_history_is_used_as_it_is():
    data = random_steps(gym.make("Slider-v0"))[0]
    log = {"x": data.x, "u": data.u, "episode": data.path}
    model = koopmanrl.fit(log, state="x", action="u", history=2, state_order=1, latent_states=0, dead_time=0)
    summary = koopmanrl.train("sakc", "Slider-v0", model=model, **ONLINE["sakc online"]).summary["model"]
    assert summary["history"] == 2 and summary["median_error"] < 1e-3
    with pytest.raises(InputError, match="numbers of states and actions"):
        koopmanrl.train("sakc", "Pendulum-v1", model=model, **ONLINE["sakc online"])
