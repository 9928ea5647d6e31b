"""An environment as a rig: its steps are counted, its readings doubted, and none is lost."""

import json
import os
import signal
import sys
from pathlib import Path

import flaky
import gymnasium as gym
import numpy as np
import pytest
from quick import ONLINE, QUICK, words

import koopmanrl
from koopmanrl.data.journal import read_journal
from koopmanrl.data.screening import Screen
from koopmanrl.data.simulator import Simulator

GOOD = 0.27  # of the cost of no control; the best is 0.24


@pytest.fixture(autouse=True)
def bench(monkeypatch):
    monkeypatch.setattr(flaky, "BENCH", flaky.Bench())
    return flaky.BENCH


def command(name="skvi default", **changes):
    return words(name, **{"env_id": "flaky:Flaky-v0", "run_dir": "run"} | changes)


def summary(folder="run"):
    return json.loads(Path(folder, "summary.json").read_text())


def assert_counted_and_closed(bench):
    assert (summary()["all_steps"], summary()["all_resets"], bench.open) == (bench.steps, bench.resets, 0)


def assert_good():
    assert flaky.cost_over_no_control(koopmanrl.load("run")) < GOOD


FAULTS = {
    "exception": [ConnectionResetError("gone"), BrokenPipeError(), RuntimeError("stalled")],
    "nan": [{"angle": np.nan}, {"reward": -np.inf}, {"speed": np.inf, "reward": np.nan}],
    "wild": [{"angle": 9999}, {"speed": -1e6}, {"speed": 9999, "reward": -1.0}],
    "signal": [signal.SIGINT, signal.SIGTERM, signal.SIGHUP],
}


@pytest.mark.parametrize("agent", ["sakc", "skvi"])
@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("part", range(3))
@pytest.mark.slow(but="^1")
def test_one_fault_at_a_random_step(agent, kind, part, cli, bench):
    rng = np.random.default_rng([part, *f"{agent} {kind}".encode()])
    # In the first random paths, in the later rounds, and in the evaluation.
    step = int(rng.integers(*[(1, 400), (400, 880), (880, 2000)][part]))
    bench.faults[step], bench.repeats = FAULTS[kind][rng.integers(3)], bool(rng.integers(2))
    status, _, err = cli(*command(f"{agent} default"))
    if kind in ("exception", "signal"):
        assert (bench.steps, bench.open) == (step, 0)
        assert status == 128 + bench.faults[step] if kind == "signal" else status == 1 and "Traceback" in err
        status, _, err = cli("resume", "run")
    assert status == 0 and summary()["env_steps"] <= 700
    assert summary()["bad_readings"] == (kind in ("nan", "wild")) == ("were left out" in err)
    assert summary()["evaluation"]["mean_cost"] < 0.4 * summary()["evaluation"]["no_control_cost"]
    assert_counted_and_closed(bench)
    assert_good()


@pytest.mark.parametrize(
    ("name", "changes"),
    [("skvi default", {}), ("sakc online", {}), ("skvi default", {"env_id": "flaky:OpenFlaky-v0"}), ("sac_q", {})],
)
@pytest.mark.parametrize("step", [45, 390, 431])
def test_a_frugal_run_asks_for_nothing_beyond_its_budget_or_twice(name, changes, step, cli, bench):
    bench.faults = {step: OSError("gone"), step + 7: {"angle": np.nan}, step + 20: signal.SIGTERM}
    bench.repeats, bench.limit = False, 60
    frugal = {"eval_episodes": 0} | ({} if name == "sac_q" else {"num_starts": 0})
    assert cli(*command(name, **changes, **frugal))[0] == 1
    rows = read_journal(Path("run/steps.bin"))
    assert ((rows[:, 0] == 2) & (rows[:, 1] == 0)).sum() == step - 1
    assert [cli("resume", "run")[0] for _ in range(2)] == [143, 0]
    assert bench.steps <= ((QUICK | ONLINE)[name] | changes)["total_timesteps"] and summary()["evaluation"] is None
    assert bench.steps == summary()["env_steps"] or name == "sac_q"
    assert_counted_and_closed(bench)
    if name == "skvi default":
        assert_good()


@pytest.mark.parametrize(
    ("name", "changes"), [("skvi default", {}), ("skvi online", {}), ("reinforce", {}), ("sakc paper", {})]
)
def test_signals_in_mid_episode_change_no_bit(name, changes, cli, bench):
    assert cli(*command(name, **changes, run_dir="whole"))[0] == 0
    bench.faults = dict.fromkeys(range(bench.steps + 133, 3 * bench.steps, bench.steps // 4), signal.SIGINT)
    before, status = bench.steps, cli(*command(name, **changes))[0]
    while status == 130:
        status = cli("resume", "run")[0]
    assert summary()["all_steps"] == bench.steps - before > summary("whole")["all_steps"]
    assert summary()["evaluation"] == summary("whole")["evaluation"]
    for file in ("returns.csv", "policy.safetensors"):
        assert Path("run", file).read_bytes() == Path("whole", file).read_bytes()


@pytest.mark.parametrize("env_id", ["Flaky-v0", "LongFlaky-v0"])
@pytest.mark.slow(but="^Flaky")
def test_the_uncounted_steps_stay_in_proportion(env_id, cli, bench):
    _, out, err = cli(*command(env_id=f"flaky:{env_id}", num_starts="auto"))
    assert bench.steps <= 4 * 700 and bench.resets <= 150 and "Evaluating: " in err
    assert f"{bench.steps:,} steps and {bench.resets:,} resets" in out and ("cut at" in out) == ("Long" in env_id)
    assert not summary()["warnings"] and cli("plot", "run", "--steps", 50)[0] == 0


def test_eval_episodes_are_taken_as_given(cli):
    cli(*command(eval_episodes=3, curve_episodes=0))
    assert summary()["evaluation"]["episodes"] == 3 and summary()["all_steps"] == summary()["env_steps"] + 60 * (
        summary()["episodes"] + 6
    )


@pytest.mark.parametrize(
    ("steps", "fault", "cause"),
    [
        (range(503, 560), {"speed": np.nan}, "10 steps in a row"),
        (range(3, 200, 8), {"reward": np.nan}, "not finite"),
        (range(300, 9000), {"angle": 9999}, "far beyond all others"),
        (range(5, 300, 10), {"angle": 9999}, "far beyond all others"),
    ],
)
def test_many_bad_readings_stop_the_run_until_they_are_mended(steps, fault, cause, cli, bench):
    bench.faults = dict.fromkeys(steps, fault)
    status, _, err = cli(*command())
    assert status == 1 and cause in err and "resume run" in err and summary()["status"] == "failed"
    bench.faults = {}
    assert cli("resume", "run")[0] == 0
    assert_counted_and_closed(bench)
    assert_good()


@pytest.mark.parametrize(
    "faults", [{52: {"angle": 9999}, 53: {"angle": 9999}, 57: {"angle": 9999}}, {980: {"speed": -9999}}]
)
def test_glitches_close_together_or_at_the_time_limit(faults, cli, bench):
    bench.faults = faults
    cli(*command())
    assert summary()["bad_readings"] == len(faults) and len(summary()["warnings"]) == 1
    assert_good()


def test_a_failure_to_close_hides_nothing(cli, bench, monkeypatch):
    monkeypatch.setattr(flaky.Flaky, "close", lambda self: 1 / 0)
    bench.faults = {100: signal.SIGTERM}
    status, _, err = cli(*command())
    assert status == 143 and "could not be closed: ZeroDivisionError" in err


def test_a_step_that_a_kill_cuts_short_is_counted(spawn, cli, bench):
    killed = "import flaky, signal, koopmanrl.__main__ as m; flaky.BENCH.faults[433] = signal.SIGKILL; m.main()"
    process = spawn("-c", killed, *command(), PYTHONPATH=os.pathsep.join(sys.path))
    assert process.wait() == -9 and cli("resume", "run")[0] == 0
    assert summary()["all_steps"] == 433 + bench.steps


def test_the_start_of_a_deadbeat_controller_is_no_glitch():
    class Integrator(flaky.Flaky):
        def step(self, action):
            cost, self.x = 1e6 * self.x[0] ** 2, self.x + np.r_[action, -self.x[1]]
            return self.x, -cost, False, False, {}

    simulator = Simulator(gym.wrappers.TimeLimit(Integrator(), 30))
    run = simulator.episodes(lambda x, _: -0.999 * x[:, :1], 3, np.random.default_rng(0))
    assert simulator.screen.wild == 0 and run.cost.sum() == pytest.approx(1e6 * (run.x[run.first, 0] ** 2).sum(), 1e-3)


def test_what_a_system_really_does_is_not_taken_for_a_glitch():
    rng, steps = np.random.default_rng(0), np.arange(40)
    growing, struck = 3.0**steps, np.where(steps > 36, 5.0, 0.0)
    shifted, contact = np.where(steps > 35, 1e4, 0.0) + rng.normal(size=40), np.where(steps == 7, 10.0, 0.0)
    for column in (growing, growing[::-1], struck, shifted, contact):
        assert Screen(2).states(np.c_[rng.normal(size=40), column]).all()
    for unit in (1e-4, 1.0, 1e4):
        x = unit * rng.normal(size=(40, 2))
        x[[0, 20, 21, 39], 1] = 9999 * unit
        assert np.flatnonzero(~Screen(2).states(x)).tolist() == [0, 20, 21, 39]


def test_screening_can_be_switched_off_and_then_one_wild_reading_does_harm(cli, bench):
    bench.faults = {205: {"angle": 9999}}
    cli(*command(screen_readings=False))
    assert summary()["bad_readings"] == 0 and summary()["warnings"]


@pytest.mark.parametrize("number", FAULTS["signal"])
def test_a_signal_in_evaluate_closes_the_environment_at_once(number, cli, bench):
    cli(*command("reinforce", eval_episodes=0))
    bench.faults = {(step := bench.steps + 70): number}
    assert cli("evaluate", "run")[0] == 128 + number and (bench.steps, bench.open) == (step, 0)


def test_a_closed_standard_output_does_not_end_a_run(spawn, tmp_path):
    process = spawn("-m", "koopmanrl", *words("reinforce", run_dir="run"))
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0 and summary(tmp_path / "run")["status"] == "finished"


def test_a_mistake_in_the_input_leaves_the_environments_own_files(cli, monkeypatch):
    monkeypatch.setattr(flaky.Flaky, "__init__", lambda self: Path("run/rig.log").touch())
    assert cli(*command(total_timesteps=2))[0] == 2
    assert [file.name for file in Path("run").iterdir()] == ["rig.log"]


def test_a_cost_method_of_another_kind_is_ignored(cli, monkeypatch):
    monkeypatch.setattr(flaky.Flaky, "cost", lambda self, x: 0, raising=False)
    assert cli(*command())[0] == 0
    assert_good()
