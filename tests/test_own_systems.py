"""Environments and logs that the defaults have never seen."""

import json
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import systems
from quick import QUICK

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.linear import lqr_on_true_model
from koopmanrl.training.evaluation import episode_costs


def against_lqr(policy, name, wrap=lambda env: env):
    simulator = Simulator(gym.make(f"{name}-v0"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", KoopmanWarning)
        ours = episode_costs(policy.controller(), Simulator(wrap(gym.make(f"{name}-v0"))), 10)
    return ours.mean() / episode_costs(lqr_on_true_model(simulator).controller(), simulator, 10).mean()


# The linear start alone would match LQR. So either LQR must be beaten, or that start is not given.
@pytest.mark.parametrize("agent", ["skvi", "sakc"])
@pytest.mark.parametrize(
    ("name", "linear_start", "rounds", "bound"),
    [("TwoActions", True, 2, 0.993), ("Tanks", False, 3, 1.05), ("Chain", False, 2, 1.03)],
)
@pytest.mark.slow(but="Tanks|TwoActions.*sakc")
def test_regulation(agent, name, linear_start, rounds, bound):
    policy = koopmanrl.train(agent, gym.make(f"{name}-v0"), num_rounds=rounds, linear_start=linear_start).policy
    assert against_lqr(policy, name) < bound


def test_the_pendulum_swings_up():
    result = koopmanrl.train("sakc", "Pendulum-v1", total_timesteps=1000)
    assert episode_costs(result.policy.controller(), Simulator(gym.make("Pendulum-v1")), 50).mean() < 170
    assert result.summary["cost"]["source"] == "rewards" and 0 < result.summary["cost"]["relative_error"] < 0.1


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
@pytest.mark.slow(but="sakc")
def test_terminations_alone_teach_it_to_stay_up(agent):
    scores = koopmanrl.train(agent, gym.make("Cliff-v0"), linear_start=False, trials=False).summary["evaluation"]
    assert scores["mean_cost"] < -190 and scores["no_control_cost"] > -50


def test_a_wrapper_that_changes_the_units():
    def wrap(env):
        env = gym.wrappers.TransformObservation(env, lambda x: 1e4 + 0.01 * x, env.observation_space)
        return gym.wrappers.RescaleAction(env, np.zeros(2), np.ones(2))

    result = koopmanrl.train("skvi", wrap(gym.make("TwoActions-v0")), num_rounds=2)
    assert result.summary["cost"]["source"] == "rewards" and against_lqr(result.policy, "TwoActions", wrap) < 0.993


def test_every_step_is_counted_or_monitoring():
    class Counted(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(action)

    env = Counted(gym.make("VanDerPol-v0"))
    result = koopmanrl.train("skvi", env, **QUICK["skvi default"])
    evaluation = 2 * result.summary["evaluation"]["episodes"]  # the policy, and no control
    assert env.steps == result.summary["env_steps"] + 200 * (len(result.returns) + evaluation)
    assert result.summary["env_steps"] == 700


@pytest.mark.parametrize("num_actions", [41, 501])  # a product grid, and a search
def test_the_published_skvi_with_two_actions_finds_the_lqr_gain(num_actions):
    class Linear(systems.TwoActions):
        dt, bounds = 0.5, ([-4, -3], [3, 5])

        def field(self, p, q, r, u, v):
            return u - p + q, v + 0.3 * u - q, p - r

    env = gym.wrappers.TimeLimit(Linear(), 20)
    small = {"num_paths": 50, "num_steps_per_path": 10, "num_training_epochs": 30, "total_timesteps": 20}
    exact = {"alpha": 0.05, "gamma": 1, "bellman_tolerance": 0, "num_actions": num_actions}
    policy, x = koopmanrl.train("skvi", env, preset="paper", **small, **exact).policy, np.eye(3)
    expected = lqr_on_true_model(Simulator(env)).act(x)
    assert np.abs(policy.act(x) - expected).max() < (0.15 if num_actions == 41 else 0.03) < np.abs(expected).max() / 4


def changed(**attributes):
    env = systems.Upright()
    vars(env).update(attributes)
    return gym.wrappers.TimeLimit(env, 50)


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        (changed(action_space=gym.spaces.Text(3)), "TransformAction"),
        (changed(observation_space=gym.spaces.Dict(x=gym.spaces.Discrete(2))), "FlattenObservation"),
        (changed(action_space=gym.spaces.Box(0, np.inf)), "finite bounds"),
        (changed(cost=lambda x, u: np.sum(x**2)), "must be batched"),
        (systems.Upright(), "max_episode_steps"),
    ],
)
def test_unsuitable_environments_get_advice(env, advice):
    with pytest.raises(InputError, match=advice):
        koopmanrl.train("skvi", env)


def test_observations_keep_their_own_shape(tmp_path):
    env = gym.wrappers.FrameStackObservation(gym.make("Upright-v0"), 2)
    koopmanrl.train("reinforce", env, **QUICK["reinforce"]).policy.save(tmp_path / "policy")
    policy, stacked = koopmanrl.load(tmp_path / "policy"), np.arange(12.0).reshape(3, 2, 2)
    assert np.array_equal(policy.act(stacked), policy.act(stacked.reshape(3, 4))) and policy.act(stacked[0]).shape == (
        1,
    )
    with pytest.raises(InputError, match="so large in row 1"), np.errstate(all="ignore"):
        policy.act([[0, 0, 0, 0], [1e300, -1e300, 0, 0]])


def test_a_cost_with_the_sign_of_a_reward_is_pointed_out():
    env = changed(cost=lambda x, u: -systems.Upright().price(x, u))
    with pytest.warns(KoopmanWarning, match="check its sign"):
        koopmanrl.train("skvi", env, **QUICK["skvi paper"] | {"total_timesteps": 50})


def test_a_policy_that_outruns_its_data_gets_more():
    class Cruise(systems.Upright):
        target, state_weight, dt = (0, 5), np.array([0.0, 1.0]), 0.1

        def field(self, position, speed, u):
            return speed, u - 0.5 * speed

    result = koopmanrl.train(
        "skvi", gym.wrappers.TimeLimit(Cruise(), 200), **QUICK["skvi default"] | {"total_timesteps": 2000}
    )
    assert result.summary["model"]["relative_error"] < 1e-6 and result.summary["env_steps"] > 1900


def log_flags(name, measured=None, paths=100, steps=30, agent="skvi"):
    """Write a log of random actions, and give the flags that make a controller from it."""
    simulator = Simulator(gym.make(f"{name}-v0"))
    plant, data = simulator.env.unwrapped, simulator.random_paths(paths, steps, np.random.default_rng(0))
    states, actions = [f"x{i}" for i in range(simulator.state_size)], [f"u{i}" for i in range(simulator.action_size)]
    header = ",".join(["run", *states, *actions])
    np.savetxt("log.csv", np.c_[data.path, data.x, data.u], delimiter=",", header=header, comments="")
    columns = ["--data", "log.csv", "--episode", "run", "--state", *states[:measured], "--action", *actions]
    task = ["--target", *plant.target[:measured], "--action_low", *simulator.low, "--action_high", *simulator.high]
    return [agent, *columns, *task, "--action_weights", plant.action_weight, "--run_dir", "run", "--num_rounds", 3]


@pytest.mark.parametrize(
    ("agent", "name", "linear_start", "bound"), [("sakc", "TwoActions", True, 0.995), ("skvi", "Tanks", False, 1.03)]
)
@pytest.mark.slow(but="Tanks")
def test_a_controller_from_logs(agent, name, linear_start, bound, cli):
    status, out, _ = cli(*log_flags(name, agent=agent), "--linear_start", linear_start)
    assert status == 0 and "predictions of the model" in out
    assert against_lqr(koopmanrl.load("run"), name) < bound
    assert json.loads(Path("run/summary.json").read_text())["env_steps"] == 0


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
@pytest.mark.slow(but="skvi")
def test_the_controller_has_the_model_that_fit_reports_on(agent, cli):
    flags = log_flags("Upright", measured=1, paths=15, steps=20, agent=agent)
    assert cli(*flags, "--num_rounds", 1, "--round_iterations", 1, "--num_starts", 20)[0] == 0
    assert cli("fit", *flags[2 : flags.index("--target")], "--run_dir", "fit")[0] == 0
    assert koopmanrl.load("fit").history > 1
    assert Path("fit/model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()


@pytest.mark.parametrize(("agent", "file"), [("skvi", "log.npz"), ("sakc", "log.parquet")])
@pytest.mark.slow(but="npz")
def test_array_columns_take_a_number_for_each_of_their_parts(agent, file, cli):
    data = Simulator(gym.make("TwoActions-v0")).random_paths(30, 20, np.random.default_rng(0))
    np.savez("log.npz", x=data.x, u=data.u, run=data.path)
    pq.write_table(pa.table({"x": data.x.tolist(), "u": data.u.tolist(), "run": data.path}), "log.parquet")
    flags = ["--data", file, "--state", "x", "--action", "u", "--episode", "run", "--action_weights", 0.3]
    flags += [
        "--action_low",
        -2,
        -1,
        "--action_high",
        1,
        3,
        "--num_rounds",
        2,
        "--num_starts",
        50,
        "--linear_start",
        False,
    ]
    assert "x_0, x_1, x_2" in cli(agent, *flags, "--target", 0)[2]
    assert cli(agent, *flags, "--target", 0, 0, 0, "--run_dir", "run")[0] == 0
    assert against_lqr(koopmanrl.load("run"), "TwoActions") < 1.1


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
@pytest.mark.slow
def test_the_regulator_of_a_model_with_delays_balances_from_positions_alone(agent, cli):
    flags = log_flags("Upright", measured=1, paths=300, steps=12, agent=agent)
    assert cli(*flags, "--num_starts", 200)[0] == 0
    policy, env = koopmanrl.load("run"), gym.make("Upright-v0")
    x, _ = env.reset(options={"state": [1.0, 0.0]})
    first = policy.act(x[:1])
    for _ in range(150):
        x, *_ = env.step(policy.act(x[:1]))
    assert np.abs(x).max() < 0.05 and policy.history > 1

    with pytest.raises(InputError, match="reset"):
        policy.act([[1.0], [0.0]])
    policy.reset()
    assert policy.act([[1.0], [0.0]])[0] == pytest.approx(first)  # each row has a past of its own
    with pytest.warns(KoopmanWarning, match="'x0' has left the region that the logs cover"):
        policy.act([[500.0], [0.0]])
    assert cli("plot", "run", "--no_gif")[0] == 0 and "x0" in cli("explain", "run")[1]
    assert "no simulator" in cli("evaluate", "run")[2]


def test_very_little_data_still_gives_a_policy(tmp_path):
    quick = QUICK["skvi default"] | {"num_rounds": 1}
    result = koopmanrl.train("skvi", "Tanks-v0", num_paths=1, num_steps_per_path=14, **quick)
    assert result.summary["env_steps"] == 14 and result.summary["model"]["relative_error"] < 0.1
    rng, x = np.random.default_rng(0), [0.0]
    for action in (u := rng.uniform(-1, 1, 19)):
        x.append(min(0.8 * x[-1] + action, 0.5))  # without its clipped rows, too little of it is left
    np.savez(tmp_path / "log.npz", x=x[:-1], u=u)
    task = {"state": "x", "action": "u", "target": 0, "action_low": -1, "action_high": 1}
    assert koopmanrl.train("skvi", data=tmp_path / "log.npz", **task, **quick).policy.act([-1.0]) > 0.1


def test_a_target_beyond_the_logs_is_pointed_out(cli):
    status, _, err = cli(*log_flags("Tanks"), "--target", 200, 200, "--num_rounds", 1)
    assert status == 0 and "lies outside the region" in err and "controller leaves the region" in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", 1], "target has 1 number"),
        (["--action_low", 30], "below action_high"),
        (["--preset", "paper"], "default preset"),
        (["--state", "x0", "x9"], "x9"),
    ],
)
def test_mistakes_with_logs(flags, cause, cli):
    status, _, err = cli(*log_flags("Tanks", paths=5), *flags)
    assert status == 2 and cause in err and not Path("run").exists()
