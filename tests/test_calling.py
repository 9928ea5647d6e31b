"""`koopmanrl.train` with a folder and a callback, and policies in the hands of Stable-Baselines3."""

import json
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from quick import QUICK, words

import koopmanrl
from koopmanrl import InputError
from koopmanrl.environments import Lorenz
from koopmanrl.environments.inspecting import settings_that_make
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.policies.linear import LinearPolicy

SKVI = QUICK["skvi default"]


def files(folder):
    return [Path(folder, name).read_bytes() for name in ("policy.safetensors", "returns.csv", "config.json")]


def test_a_folder_from_python_is_the_commands(cli, capsys):
    reports = []
    result = koopmanrl.train("skvi", gym.make("LinearSystem-v0"), run_dir="ours", callback=reports.append, **SKVI)
    assert capsys.readouterr() == ("", "") and isinstance(result, koopmanrl.Result)
    assert [(report.done, report.total, report.unit) for report in reports] == [(i, 3, "rounds") for i in (1, 2, 3)]
    assert np.array_equal(reports[-1].returns, result.returns) and isinstance(reports[0].policy, koopmanrl.Policy)
    assert result.summary["env_steps"] == json.loads(Path("ours/summary.json").read_text())["env_steps"]
    assert cli(*words("skvi default", run_dir="theirs"))[0] == 0 and files("ours") == files("theirs")
    with pytest.raises(InputError, match="not empty"):
        koopmanrl.train("skvi", run_dir="ours", **SKVI)


def test_a_callback_stops_a_run_at_once(capsys):
    stop = {"callback": lambda report: np.bool_(report.done < 1), "progress": True}
    summary = koopmanrl.train("skvi", **stop, **SKVI).summary
    assert (summary["status"], summary["rounds"], summary["evaluation"]) == ("stopped", 1, None)
    assert "SKVI: 1/3 rounds" in capsys.readouterr().err


class Tanh(Dictionary):
    def size(self, n):
        return n

    def __call__(self, x):
        return np.tanh(x)


@pytest.mark.filterwarnings("ignore:the dictionary")
@pytest.mark.parametrize("dictionary", [None, Monomials(1) + Tanh()], ids=["stored", "replayed"])
def test_a_run_with_objects_goes_on_from_python_alone(dictionary, cli):
    def call(run_dir, price=3, **more):
        env = gym.wrappers.TransformReward(gym.make("LinearSystem-v0", max_episode_steps=20), abs)
        objects = {"cost": lambda x, u: (x**2).sum(-1) + price * (u**2).sum(-1), "state_dictionary": dictionary}
        return koopmanrl.train("skvi", env, run_dir=run_dir, **objects, **SKVI | {"num_rounds": 2} | more)

    call("whole")
    with pytest.raises(KeyboardInterrupt):
        call("cut", callback=lambda _: signal.raise_signal(signal.SIGINT))
    for command in ("resume", "evaluate"):
        status, _, err = cli(command, "cut")
        assert status == 2 and "in Python" in err
    with pytest.raises(InputError, match="seed is 1, and this call's is 2"):
        call("cut", resume=True, seed=2)
    with pytest.raises(InputError, match="another cost"):
        call("cut", price=4, resume=True)
    assert call("cut", resume=True).summary["status"] == "finished" and files("cut") == files("whole")
    assert np.array_equal(call("cut", resume=True).returns, call(None).returns)
    assert "environment's own rewards" in cli("evaluate", "cut", "--env_id", "LinearSystem")[2]


def test_an_environment_is_recorded_only_if_it_can_be_made_again():
    pendulum = gym.make("Pendulum-v1", g=3.0, max_episode_steps=50)
    made = {"env_id": "Pendulum-v1", "env_kwargs": {"g": 3.0}, "max_episode_steps": 50}
    assert settings_that_make(pendulum) == (made, True)
    assert settings_that_make(Lorenz(0.02))[0] == {
        "env_id": "Lorenz-v0",
        "env_kwargs": {"dt": 0.02},
        "max_episode_steps": None,
    }
    assert settings_that_make(gym.make("systems:Cart-v0"), with_module=True)[0]["env_id"] == "systems:Cart-v0"
    for env in (gym.wrappers.ClipAction(pendulum), pendulum.unwrapped, gym.make("Pendulum-v1", g=object())):
        assert not settings_that_make(env)[1]


@pytest.fixture(scope="module")
def table():
    u, x = np.random.default_rng(0).uniform(-1, 1, 300), [0.0, 0.0]
    for force in u[1:-1]:
        x.append(1.3 * x[-1] - 0.5 * x[-2] + 0.2 * force)
    return pd.DataFrame({"x": x, "u": u, "label": "rig"})


TASK = {"state": ["x"], "action": ["u"], "target": [0.3], "action_low": [-1], "action_high": [1], "history": 2}


def test_a_folder_keeps_its_table(table, cli):
    koopmanrl.train("mpc", data=table, episode="label", run_dir="run", horizon=10, linear=True, **TASK)
    assert cli("mpc", "--config_file", "run/config.json", "--run_dir", "again")[0] == 0 and files("run") == files(
        "again"
    )
    more = koopmanrl.train("mpc", start_from="run", data=[table, -table[["x", "u"]].assign(label=1)])
    assert more.summary["logs"]["rows"] == 600


@pytest.mark.parametrize("algorithm", ["mpc", "skvi"])
def test_a_row_that_starts_an_episode_forgets_its_past(algorithm, table):
    brief = {"horizon": 10, "linear": True} if algorithm == "mpc" else SKVI | {"num_rounds": 1}
    policy, states = koopmanrl.train(algorithm, data=table, **TASK, **brief).policy, [[0.28], [0.31], [0.29]]
    going_on = [policy.predict(x)[0] for x in states][-1]
    afresh = policy.predict(states[-1], episode_start=True)[0]
    for step, x in enumerate(states):
        both = policy.predict([x, x], episode_start=[step == 0, step != 1])[0]
    assert np.allclose(both, [going_on, afresh], atol=1e-6) and abs(going_on - afresh) > 1e-3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_predict_gives_a_member_of_the_action_space(dtype, tmp_path):
    space = gym.spaces.Box(dtype(-0.1), dtype(0.7), (2, 1), dtype)
    env = gym.wrappers.TransformAction(gym.make("LinearSystem-v0"), lambda u: u[0], space)
    koopmanrl.train("reinforce", env, total_timesteps=5, hidden_size=4, eval_episodes=0).policy.save(tmp_path / "p")
    policy = koopmanrl.load(tmp_path / "p")
    x = np.random.default_rng(0).normal(0, 1e3, (20, 3))
    assert all(space.contains(action) for action in policy.predict(x)[0]) and space.contains(policy.predict(x[0])[0])
    assert policy.act(x).shape == (20, 2) and policy.act(x).dtype == np.float64

    # A policy that knows no space, as from logs or release 0.1.0, rounds inwards.
    unknown = LinearPolicy(1, np.array([-0.1]), np.array([0.1]), None, np.ones((1, 1)), np.zeros(1), np.zeros(1))
    for wider in (np.float32, np.float64):
        assert all(map(gym.spaces.Box(-0.1, 0.1, (1,), wider).contains, unknown.predict([[-9.0], [9.0]])[0]))
