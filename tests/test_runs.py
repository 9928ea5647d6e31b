"""Run folders, repeating and resuming."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from quick import QUICK, words
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import koopmanrl
from koopmanrl.environments import BENCHMARKS
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.config import resolve
from koopmanrl.runs.devices import numerical_state
from koopmanrl.runs.folder import held, stored_returns
from koopmanrl.runs.recording import resume_run, start_run


def results(folder):
    return [(Path(folder) / name).read_bytes() for name in ("returns.csv", "policy.safetensors")]


def interrupting(times):
    """A watcher that presses Ctrl-C so many times after a piece of work."""

    def watch(*_):
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)

    return watch


def test_a_run_folder(cli):
    status, out, err = cli(*words("sakc paper", exp_name="a/b c", seed=3))
    (folder,) = Path("runs/SAKC").iterdir()
    assert status == 0 and folder.name.startswith("LinearSystem-v0__a-b-c__3__")
    assert "preset paper" in out.splitlines()[0] and str(folder) in out and "Cost ratio" in out and "500/500" in err
    assert (folder / "returns.csv").read_text().startswith("step,episodic_return\n200,-")
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["env_steps"] == 10 * 175 + 500 and summary["seconds"] > 0 and "numpy" in summary["versions"]
    events = EventAccumulator(str(folder)).Reload()
    assert {"charts/episodic_length", "charts/SPS", "losses/qf_loss"} <= set(events.Tags()["scalars"])
    assert np.allclose([(e.step, e.value) for e in events.Scalars("charts/episodic_return")], stored_returns(folder))

    assert cli("sakc", "--config_file", folder / "config.json")[0] == 0
    first, second = Path("runs/SAKC").iterdir()
    assert results(first) == results(second)
    status, _, err = cli(*words("sakc paper", run_dir=folder))
    assert status == 2 and "not empty" in err and results(first) == results(second)


@pytest.mark.parametrize("name", QUICK)
def test_resuming_after_every_piece_of_work_changes_nothing(name, tmp_path, capsys, monkeypatch):
    agent, given = find_algorithm(name.split()[0]), QUICK[name]
    if "default" in name:
        given = given | {"env_id": "systems:VanDerPol-v0"}
    settings = resolve(agent, given)
    start_run(agent, settings, tmp_path / "whole")

    outcome = start_run(agent, settings, tmp_path / "broken", interrupting(1))
    assert outcome.signal == signal.SIGINT
    while outcome.summary is None:
        outcome = resume_run(agent, tmp_path / "broken", interrupting(1))
    assert results(tmp_path / "broken") == results(tmp_path / "whole")

    monkeypatch.chdir(tmp_path)
    result, other = (koopmanrl.train(agent.name, **given, seed=seed) for seed in (1, 2))
    assert np.array_equal(result.returns, stored_returns("whole")) and not np.array_equal(result.returns, other.returns)
    assert capsys.readouterr() == ("", "") and sorted(os.listdir()) == ["broken", "whole"]  # noqa: PTH208

    policy = koopmanrl.load("whole")
    x = np.random.default_rng(0).normal(size=(5, policy.state_size))
    assert np.array_equal(policy.act(x), result.policy.act(x))
    assert policy.act(x).shape == (5, 1) and policy.act(x[0].tolist()) == pytest.approx(policy.act(x)[0], abs=1e-4)
    many = x.repeat(20, 0)
    drawn, again, other = (policy.act(many, deterministic=False, rng=np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(drawn, again) and np.abs(drawn - policy.act(many)).max() < 20
    assert np.array_equal(drawn, other) == (name == "lqr")  # which alone has no randomness


def test_a_second_signal_acts_at_once_unless_it_is_an_echo(tmp_path, monkeypatch):
    agent = find_algorithm("reinforce")
    settings = resolve(agent, QUICK["reinforce"])
    monkeypatch.setattr("koopmanrl.core.signals.monotonic", lambda: 0.0)
    assert start_run(agent, settings, tmp_path / "echo", interrupting(2)).signal == signal.SIGINT
    monkeypatch.setattr("koopmanrl.core.signals.monotonic", itertools.count().__next__)
    with pytest.raises(KeyboardInterrupt):
        start_run(agent, settings, tmp_path / "twice", interrupting(2))


# The command `koopmanrl.sakc`, which sends itself a signal in mid-episode.
SIGNALLED = """
import os, runpy
from koopmanrl.runs.events import EventLog

def add(log, report, seconds, add=EventLog.add):
    add(log, report, seconds)
    if report.step == 1000:
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))

EventLog.add = add
runpy.run_module("koopmanrl.sakc", run_name="__main__")
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.slow(but="9")
def test_a_killed_process_resumes_to_the_same_bits(number, spawn, cli):
    # The double well has noise of its own, and its first episode lasts 2,000 steps.
    command = words("sakc paper", env_id="DoubleWell-v0", total_timesteps=2100, checkpoint_seconds=0)
    process = spawn("-c", SIGNALLED, *command[1:], "--run_dir", "killed", OMP_NUM_THREADS="4", SIGNAL=str(int(number)))
    out, err = process.communicate()
    assert Path("killed/checkpoint.safetensors").exists(), err
    assert not Path("killed/summary.json").exists()
    assert number == signal.SIGKILL or (process.returncode == 143 and "resume killed" in out)
    assert cli("resume", "killed")[0] == cli(*command, "--run_dir", "whole")[0] == 0
    assert results("killed") == results("whole")
    assert len(EventAccumulator("killed").Reload().Scalars("charts/episodic_return")) == 1


@pytest.mark.parametrize("name", ["skvi paper", "skvi default", "sakc default"])
@pytest.mark.slow(but="sakc")
def test_the_shells_thread_count_changes_nothing(name, spawn, tmp_path):
    for count in "13":
        variables = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"], count)
        process = spawn(
            "-m", "koopmanrl", *words(name, env_id="Lorenz-v0", max_episode_steps=200, run_dir=count), **variables
        )
        assert process.wait() == 0, process.communicate()
    assert results(tmp_path / "1") == results(tmp_path / "3")


@pytest.mark.parametrize("name", ["sakc paper", "skvi paper"])
@pytest.mark.parametrize("env_id", BENCHMARKS)
def test_the_published_agents_run_on_every_system(name, env_id):
    result = koopmanrl.train(name.split()[0], gym.make(env_id), **QUICK[name])
    assert result.summary["evaluation"]["cost_ratio"] > 0.99 and result.tensor.K.ndim == 3


def test_a_diverging_run_keeps_its_last_good_policy(cli):
    status, _, err = cli(*words("sakc paper", q_lr=1e30, run_dir="run"))
    assert status == 1 and "loss stopped being finite" in err and "Traceback" not in err
    assert np.isfinite(koopmanrl.load("run").act([1, 2, 3])).all()
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    with pytest.raises(koopmanrl.DivergedError) as caught:
        koopmanrl.train("sakc", **QUICK["sakc paper"], q_lr=1e30)
    assert np.array_equal(caught.value.policy.act([1, 2, 3]), koopmanrl.load("run").act([1, 2, 3]))


@pytest.mark.parametrize(
    "spoil", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"\x80\x04pickle", lambda b: b[:-1] + b"?"]
)
def test_spoilt_files_are_refused_by_name(spoil, cli):
    cli(*words("reinforce", run_dir="run"))
    for path in map(Path, ("run/policy.safetensors", "run/checkpoint.safetensors")):
        path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(koopmanrl.InputError, match=r"policy\.safetensors is (truncated|damaged)"):
        koopmanrl.load("run")
    status, _, err = cli("resume", "run")
    assert status == 2 and "checkpoint.safetensors" in err


def test_resume_refuses_a_foreign_checkpoint_and_a_run_in_use(cli):
    for seed in (1, 2):
        cli(*words("lqr", seed=seed, run_dir=seed))
    with held(Path("1")):
        assert "in use" in cli("resume", 1)[2]
    before = {path: path.stat().st_mtime_ns for path in Path("1").glob("[!.]*")}
    assert cli("resume", 1)[0] == 0 and before == {path: path.stat().st_mtime_ns for path in Path("1").glob("[!.]*")}
    Path("2/checkpoint.safetensors").replace("1/checkpoint.safetensors")
    assert "another run" in cli("resume", 1)[2]
    Path("2/policy.safetensors").replace("1/checkpoint.safetensors")
    assert "holds a policy, not a checkpoint" in cli("resume", 1)[2]


@pytest.mark.parametrize("deterministic", [False, True])
def test_threads_and_torch_flags(deterministic):
    import torch
    from threadpoolctl import threadpool_info

    settings = resolve(find_algorithm("sakc"), {"seed": -1, "threads": 2, "torch_deterministic": deterministic})
    assert (settings.seed == 42) == deterministic and settings.system_seed == settings.seed >= 0
    with numerical_state(settings):
        assert {pool["num_threads"] for pool in threadpool_info()} == {torch.get_num_threads()} == {2}
        assert not torch.backends.cudnn.benchmark
        assert torch.backends.cudnn.deterministic == torch.are_deterministic_algorithms_enabled() == deterministic
        assert (os.environ.get("CUBLAS_WORKSPACE_CONFIG") == ":4096:8") == deterministic
    assert "torch" in sys.modules and not torch.are_deterministic_algorithms_enabled()
