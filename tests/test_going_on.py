"""`start_from`, and environments with arguments."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
from quick import QUICK, words

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.training.warm_start import _alike

BRIEF = QUICK["skvi default"] | {"num_rounds": 2, "total_timesteps": 500, "eval_episodes": 4}


class Leak(gym.Env):
    """x′ = keep·x + u, at the cost x² + price·u²."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64), gym.spaces.Box(-5, 5, (1,))
    steps, edited = 0, 1.0

    def __init__(self, keep=0.9, price=1.0):
        self.keep, self.price = keep, price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return self.x.copy(), {}

    def step(self, action):
        Leak.steps += 1
        u = action.astype(float)
        cost, self.x = self.x**2 + self.edited * self.price * u**2, self.keep * self.x + u
        return self.x.copy(), -cost.item(), False, False, {}


gym.register("Leak-v0", Leak, max_episode_steps=30)


def best_gain(keep=0.9, price=1.0):
    p = scipy.linalg.solve_discrete_are([[keep]], [[1]], [[1]], [[price]]).item()
    return keep * p / (price + p)


def gain(policy):
    return (policy.act([-0.3]) - policy.act([0.3])).item() / 0.6


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "run"
    koopmanrl.train("skvi", "Leak-v0", run_dir=folder, **BRIEF)
    before = contents(folder)
    yield folder
    assert contents(folder) == before


def test_arguments_are_stored_and_used_by_every_command(cli):
    own = {"env_id": "Leak-v0", "env_kwargs": '{"keep": 1.1}', "max_episode_steps": 12, "eval_episodes": 3}
    status, out, _ = cli(*words("skvi default", **own, run_dir="run"))
    assert status == 0 and "Leak-v0 (keep=1.1, 12 steps)" in out
    assert gain(koopmanrl.load("run")) == pytest.approx(best_gain(1.1), rel=0.02)
    assert json.loads(Path("run/config.json").read_text())["env_kwargs"] == {"keep": 1.1}
    summary = json.loads(Path("run/summary.json").read_text())["evaluation"]
    (same,) = json.loads(cli("evaluate", "run", "--episodes", 3, "--json")[1])
    assert same["mean_steps"] == 12 and same["no_control_cost"] == summary["no_control_cost"]
    (other,) = json.loads(cli("evaluate", "run", "--episodes", 3, "--json", "--env_kwargs", "{}")[1])
    assert other["no_control_cost"] < summary["no_control_cost"] / 2
    assert json.loads(cli("explain", "run", "--json")[1])["A"] == [[pytest.approx(1.1)]]

    policy = Path("run/policy.safetensors").read_bytes()
    for name in ("summary.json", "checkpoint.safetensors", "steps.bin"):
        Path("run", name).unlink()
    assert cli("resume", "run")[0] == 0 and Path("run/policy.safetensors").read_bytes() == policy
    before = Leak.steps
    assert cli("plot", "run", "--paths", 1, "--no_gif")[0] == 0 and Leak.steps - before == 2 * 12


def test_a_sweep_keeps_other_arguments_apart(cli):
    flags = (
        "--algorithms lqr --environments Lorenz --seeds 1 --total_timesteps 10 --max_episode_steps 10 --num_workers 1"
    )
    grid = 'env_kwargs={"dt": 0.01},{"dt": 0.02, "render_mode": null}'
    assert cli("sweep", *flags.split(), "--grid", grid, "--output_dir", "sweep")[0] == 0
    assert len({path.read_text() for path in Path("sweep").glob("*/*/*/returns.csv")}) == 2
    assert cli("report", "sweep")[0] == 0
    assert Path("sweep/report_runs.csv").read_text().count("finished") == 2


def test_bad_arguments_are_refused(cli):
    for keywords, message in (
        ("{'keep': 1}", "must be one JSON object"),
        ("[1]", "JSON object"),
        ('{"kep": 1}', "'kep'"),
    ):
        status, _, err = cli("skvi", "--env_id", "Leak-v0", "--env_kwargs", keywords, "--run_dir", "run")
        assert status == 2 and message in err and not Path("run").exists()


def test_more_steps_begin_from_the_old_ones(first, cli):
    before = Leak.steps
    status, out, _ = cli(
        "skvi", "--start_from", first, "--total_timesteps", 40, "--eval_episodes", 0, "--run_dir", "next"
    )
    summary, old = (json.loads((Path(run) / "summary.json").read_text()) for run in ("next", first))
    assert status == 0 and "Leak-v0" in out and summary["start"]["steps"] == old["env_steps"]
    assert Leak.steps - before == summary["env_steps"] == summary["all_steps"] <= 40
    assert gain(koopmanrl.load("next")) == pytest.approx(best_gain(), rel=0.02)


def test_the_old_policy_stays_unless_it_is_beaten(first):
    crippled = {"linear_start": False, "num_rounds": 1, "round_iterations": 1, "actor_steps": 1}
    result = koopmanrl.train("sakc", start_from=first, total_timesteps=100, **crippled)
    assert result.summary["start"]["kept"] == "earlier" and gain(result.policy) == gain(koopmanrl.load(first))


def test_a_poor_policy_is_improved_from_where_it_stood(tmp_path):
    slow = QUICK["sakc default"] | {"linear_start": False, "num_rounds": 1, "actor_steps": 40, "eval_episodes": 0}
    errors = []
    for number in range(3):
        start = {"start_from": tmp_path / str(number - 1)} if number else slow | {"env": "Leak-v0"}
        result = koopmanrl.train("sakc", run_dir=tmp_path / str(number), **start)
        errors.append(abs(gain(result.policy) - best_gain()))
    assert errors[2] < 0.5 * errors[0]


@pytest.mark.parametrize("how", ["function", "arguments", "edit"])
def test_another_cost_keeps_the_steps(how, first, monkeypatch):
    change = {
        "function": {"cost": lambda x, u: (x**2 + 8 * u**2).sum(-1)},
        "arguments": {"env_kwargs": {"price": 8}},
        "edit": {},
    }[how]
    monkeypatch.setattr(Leak, "edited", 8.0 if how == "edit" else 1.0)
    result = koopmanrl.train("skvi", start_from=first, total_timesteps=100, **change)
    assert gain(result.policy) == pytest.approx(best_gain(price=8), rel=0.03)
    assert result.summary["start"]["steps"] >= 400 and result.summary["env_steps"] <= 100


def test_a_small_state_is_not_lost_beside_a_large_one():
    path = np.c_[np.linspace(0, 0.01, 5), np.full(5, 5e5)]
    assert _alike(path * (1 + 1e-9), path) and not _alike(path * [-1, 1], path)


def test_steps_of_another_system_are_left_out(first):
    with pytest.warns(KoopmanWarning, match="does not move as the earlier run's did"):
        result = koopmanrl.train("skvi", start_from=first, env_kwargs={"keep": -0.7})
    assert gain(result.policy) == pytest.approx(best_gain(-0.7), rel=0.03) and result.summary["env_steps"] <= 500


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
def test_by_trials_it_resumes_to_the_same_bits_without_the_old_folder(tmp_path):
    brief = {"trials": True, "total_timesteps": 300, "trial_updates": 0.0006, "eval_episodes": 0}
    old = koopmanrl.train("sakc", "Leak-v0", run_dir=tmp_path / "old", **brief)
    more, before = {"start_from": tmp_path / "old", "total_timesteps": 480}, Leak.steps
    whole = koopmanrl.train("sakc", run_dir=tmp_path / "whole", **more)
    start = whole.summary["start"]
    assert start["steps"] == old.summary["env_steps"] and start["playoff_steps"] > 0
    assert Leak.steps - before == whole.summary["env_steps"] <= 480
    assert start["kept"] == "new" or gain(whole.policy) == gain(old.policy)
    cut = koopmanrl.train("sakc", run_dir=tmp_path / "cut", callback=lambda _: False, **more)
    assert cut.summary["status"] == "stopped" and gain(cut.policy) == gain(old.policy)  # nothing has beaten it yet
    shutil.rmtree(tmp_path / "old")
    koopmanrl.train("sakc", run_dir=tmp_path / "cut", resume=True, **more)
    for name in ("policy.safetensors", "returns.csv", "steps.bin"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_more_logs_and_another_target(cli):
    rng = np.random.default_rng(0)
    for name in ("a.csv", "b.csv"):
        u, x = rng.uniform(-1, 1, 150), [0.0]
        for force in u[:-1]:
            x.append(0.9 * x[-1] + force)
        np.savetxt(name, np.c_[x, u], delimiter=",", header="x,u", comments="")
    task = {"data": "a.csv", "state": "x", "action": "u", "target": 0, "action_low": -1, "action_high": 1}
    assert cli(*words("skvi default", **task, history=1, num_rounds=1, run_dir="old"))[0] == 0
    Path("a.csv").rename("moved.csv")
    assert "a.csv, which is gone" in cli("skvi", "--start_from", "old", "--data", "b.csv")[2]
    assert cli("skvi", "--start_from", "old", "--data", "b.csv", "moved.csv", "--target", 1, "--run_dir", "new")[0] == 0
    summary = json.loads(Path("new/summary.json").read_text())
    assert summary["logs"]["rows"] == 300 and summary["rests_at"]["x"] == pytest.approx(1, abs=0.02)
    assert summary["start"]["new_cost"] < summary["start"]["earlier_cost"]
    shutil.copy("b.csv", "a.csv")
    assert "a.csv has changed since" in cli("skvi", "--start_from", "old")[2]


def test_what_cannot_be_gone_on_from(first, tmp_path):
    for algorithm, given, message in (
        ("sac_q", {}, "for sakc, skvi and mpc"),
        ("skvi", {"preset": "paper"}, "default preset"),
        ("skvi", {"env": "Lorenz-v0"}, r"\(1, 1\), and this environment has \(3, 1\)"),
        ("skvi", {"run_dir": first / "next"}, "never changed"),
        ("skvi", {"data": "log.csv"}, "learnt from an environment"),
        ("skvi", {"start_from": tmp_path}, "not a run folder"),
    ):
        with pytest.raises(InputError, match=message):
            koopmanrl.train(algorithm, **{"start_from": first} | given)
