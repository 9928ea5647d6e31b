"""Predictive control, from logs and from environments."""

import json
import tempfile
import warnings
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import rigs
import systems  # noqa: F401

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.linear import lqr_on_true_model


def from_log(kind, path, **given):
    task = {"state": kind.states, "action": kind.actions, "target": kind.rest, "action_rate": kind.rate}
    limits = {"action_low": kind.low, "action_high": kind.high, "state_high": getattr(kind, "state_high", ())}
    return koopmanrl.train("mpc", data=path, **task | limits | given)


@cache
def designed(kind, **given):
    with tempfile.TemporaryDirectory() as folder:
        rigs.write_log(kind, Path(folder) / "log.csv")
        return from_log(kind, Path(folder) / "log.csv", **given)


def scores(kind, policy):
    policy.reset()
    return rigs.trial(kind, lambda y, target: policy.act(y, target=target))


@pytest.mark.filterwarnings("error::koopmanrl.KoopmanWarning")
@pytest.mark.parametrize(("kind", "share"), [(rigs.LateHeater, 0.7), (rigs.Reactor, 0.7), (rigs.Valve, 0.7)])
@pytest.mark.slow(but="Valve")
def test_it_beats_the_pi_without_offset_or_jitter_and_within_its_limits(kind, share):
    ours = scores(kind, designed(kind).policy)
    assert ours["iae"] < share * rigs.trial(kind, rigs.pi_loop(kind))["iae"]
    assert ours["offset"] < 1 and ours["jitter"] < 0.005 and ours["largest_move"] <= kind.rate
    assert ours["highest"] < getattr(kind, "state_high", [np.inf])[0] + 4 * kind.noise


def test_the_summary_tells_the_dead_time_the_noise_and_the_response():
    summary = designed(rigs.LateHeater).summary
    assert summary["logs"]["dead_time"] == {"Q": 24} and summary["mpc"]["sensor_noise"] == pytest.approx([0.1], rel=0.1)
    assert summary["rests_at"] == pytest.approx({"T": 50, "Q": 41.4}, abs=0.3)
    assert 24 < summary["response"]["step"]["settling_steps"] < 70 and summary["response"]["load"]["largest_error"] > 1


def test_a_varying_gain_is_what_the_nonlinear_model_is_for():
    linear = designed(rigs.Valve, linear=True).policy
    assert scores(rigs.Valve, designed(rigs.Valve).policy)["iae"] < 0.9 * scores(rigs.Valve, linear)["iae"]


class Mixer:
    """Two coupled states, two actions of which the second is five steps late, and an inflow that acts after two."""

    a, b = np.array([[0.9, 0.05], [0.0, 0.8]]), np.array([[0.2, 0.05], [-0.05, 0.3]])

    def __init__(self, gain=1.0):
        self.x, self.gain, self.past = np.zeros(2), gain, [np.zeros(3)] * 5

    def step(self, u, inflow=0.0):
        self.past.append(np.r_[u, inflow])
        self.x = self.a @ self.x + self.gain * self.b @ [u[0], self.past[-6][1]] + [0.2 * self.past[-3][2], 0]


@cache
def mixer_policy_state(scale=1.0, **given):
    rng, plant, rows = np.random.default_rng(0), Mixer(), []
    for inputs in rng.uniform(-1, 1, (200, 3)).repeat(3, axis=0):
        rows.append(np.r_[plant.x + 0.005 * rng.standard_normal(2), inputs])
        plant.step(inputs[:2], inputs[2])
    rows = np.array(rows) * [scale, 1, 1, 1 / scale, 1]
    task = {"target": (0, 0), "action_low": (-1, -1 / scale), "action_high": (1, 1 / scale), "horizon": 20}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "log.npz", x=rows[:, :2], u=rows[:, 2:4], inflow=rows[:, 4])
        return koopmanrl.train("mpc", data=path, state="x", action="u", disturbance="inflow", **task | given).policy


def mixer_policy(**given):
    policy = mixer_policy_state(**given)
    policy.reset()
    return policy


def closed_loop(plant, act, steps=120, inflow=0.0):
    rows = []
    for _ in range(steps):
        plant.step(u := act(plant.x), inflow)
        rows.append(np.r_[plant.x, u])
    return np.array(rows)


@pytest.mark.parametrize(("gain", "load"), [(0.7, 0.0), (1.3, 0.0), (1.0, 0.4)])
def test_no_offset_under_a_wrong_gain_or_a_load(gain, load):
    policy = mixer_policy()
    assert policy.predictor.dead_time.tolist() == [0, 5, 2]
    rows = closed_loop(Mixer(gain), lambda y: policy.act(y, target=[0.5, -0.4]), 200, load)
    assert rows[-1, :2] == pytest.approx([0.5, -0.4], abs=1e-4)


def test_a_measured_disturbance_is_met_before_it_arrives():
    def worst(told):
        policy = mixer_policy()
        closed_loop(plant := Mixer(), lambda y: policy.act(y, disturbance=0), 20)
        return np.abs(closed_loop(plant, lambda y: policy.act(y, disturbance=told), 40, 0.5)[:, 0]).max()

    assert worst(0.5) < 0.3 * worst(0.0)


def test_told_what_was_applied_it_does_not_wind_up_and_takes_over_at_its_rate():
    policy, plant, manual = mixer_policy(action_rate=0.1), Mixer(), np.array([0.6, -0.3])
    for step in range(60):
        u = policy.act(plant.x, disturbance=0, applied=manual * (step > 0))
        plant.step(manual)
    assert np.abs(u - manual).max() == pytest.approx(0.1) and np.abs(policy._loops[0].bias).max() < 0.01


def test_a_target_out_of_reach_gives_the_nearest_steady_state_and_one_warning():
    policy = mixer_policy(state_weights=1)
    with pytest.warns(KoopmanWarning, match="cannot be held") as caught:
        rows = closed_loop(Mixer(), lambda y: policy.act(y, target=[9, 0], disturbance=0), 200)
    gains = np.linalg.solve(np.eye(2) - Mixer.a, Mixer.b)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 201)] * 2), -1).reshape(-1, 2) @ gains.T
    assert len(caught) == 1 and rows[-1, :2] == pytest.approx(grid[np.square(grid - [9, 0]).sum(1).argmin()], abs=0.15)


@pytest.mark.filterwarnings("ignore:the target")
def test_a_limit_on_a_state_is_kept_and_a_start_beyond_it_still_gives_actions():
    policy, plant = mixer_policy(action_weights=0.01, state_high=(1.2, np.inf)), Mixer()
    plant.x[0] = 5
    rows = closed_loop(plant, lambda y: policy.act(y, target=[2, 0], disturbance=0), 200)
    assert rows[0, 2] == pytest.approx(-1) and rows[100:, 0] == pytest.approx(1.2, abs=0.02)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_missing_reading_gives_a_safe_action_and_spoils_nothing(bad):
    def run(gaps):
        policy, steps = mixer_policy(), iter(range(100))
        return closed_loop(Mixer(), lambda y: policy.act([bad, y[1]] if next(steps) in gaps else y, target=[1, 0]), 100)

    with pytest.warns(KoopmanWarning, match="'x_0' is missing") as caught:
        rows = run((0, 30, 31, 32))
    assert len(caught) == 1 and np.abs(rows - run(()))[25:].max() < 0.04


@pytest.mark.filterwarnings("ignore:the plant does not answer")
def test_one_wild_reading_is_passed_over_and_a_lasting_jump_is_believed():
    def run(shifted):
        policy, steps = mixer_policy(), iter(range(150))
        return closed_loop(
            Mixer(), lambda y: policy.act(y + np.r_[2.0 * (next(steps) in shifted), 0], target=[1, 0]), 150
        )

    with pytest.warns(KoopmanWarning, match="'x_0' jumped"):
        assert np.abs(run([40]) - run([])).max() < 0.01
    with pytest.warns(KoopmanWarning, match="'x_0' jumped"):
        assert run(range(40, 150))[-1, 0] == pytest.approx(-1, abs=0.05)


def test_the_units_of_a_column_do_not_matter():
    plain, other = mixer_policy(), mixer_policy(scale=1000.0)
    rows = closed_loop(Mixer(), lambda y: plain.act(y, target=[0.5, 0.2]), 40)
    scaled = closed_loop(Mixer(), lambda y: other.act(y * [1000, 1], target=[500, 0.2]) * [1, 1000], 40)
    assert scaled == pytest.approx(rows, abs=1e-5)


def test_rows_of_a_batch_are_separate_loops_and_a_saved_policy_acts_alike(tmp_path):
    policy, readings = mixer_policy(), np.random.default_rng(0).normal(0, 0.1, (5, 3, 2))
    targets = np.array([[0, 0], [0.1, 0], [0, 0.2]])
    policy.save(tmp_path / "policy")
    together, alone = [policy.act(y, target=targets) for y in readings], koopmanrl.load(tmp_path / "policy")
    assert np.array_equal([alone.act(y[2], target=targets[2]) for y in readings], np.array(together)[:, 2])
    for keywords, message in (({}, "Call reset"), ({"target": [1, 2, 3]}, r"target must have shape \(2,\)")):
        with pytest.raises(InputError, match=message):
            policy.act(readings[0, 0], **keywords)
    with pytest.warns(KoopmanWarning, match="the target of 'x_.' is missing"):
        kept = policy.act(readings[0], target=[[np.nan, 0], targets[1], [np.nan, np.nan]])
    assert np.array_equal(kept[2], alone.act(readings[0, 2])) and policy.status.tolist() == [1, 0, 1]


@pytest.mark.parametrize("env_id", ["LinearSystem-v0", "TwoActions-v0"])
def test_near_the_resting_point_of_an_environment_it_is_lqr(env_id):
    env = gym.make(env_id, max_episode_steps=10)
    policy, lqr = koopmanrl.train("mpc", env).policy, lqr_on_true_model(Simulator(env))
    x = 0.001 * np.random.default_rng(0).normal(size=(5, policy.state_size))
    at_rest, *actions = policy.act(np.vstack([0 * x[0], x]))
    assert np.abs(at_rest).max() < 1e-3  # the nonlinear system's model is not exact
    assert actions - at_rest == pytest.approx(lqr.act(x), rel=0.02, abs=1e-5)


def test_the_commands_take_its_runs(cli, tmp_path):
    rigs.write_log(rigs.Heater, "log.csv", rows=800)
    task = "--data log.csv --state T --action Q --action_low 0 --action_high 100 --state_low -inf --horizon 20"
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        status, out, err = cli("mpc", *task.split(), "--target", 60, "--state_high", 55, "--run_dir", "run")
    assert status == 0 and "Load step" in out and "nearest steady state is about 55" in err
    assert cli("plot", "run")[0] == cli("explain", "run")[0] == cli("resume", "run")[0] == 0
    assert (tmp_path / "run/figures/response.png").exists()
    policy = (tmp_path / "run/policy.safetensors").read_bytes()
    assert cli("mpc", "--config_file", "run/config.json", "--run_dir", "again")[0] == 0
    assert (tmp_path / "again/policy.safetensors").read_bytes() == policy
    assert json.loads((tmp_path / "run/summary.json").read_text())["warnings"]

    assert cli("mpc", "--run_dir", "env", "--horizon", 5)[0] == cli("plot", "env", "--no_gif", "--paths", 1)[0] == 0
    assert "1.0000" in cli("evaluate", "env")[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("mpc --target 1", "target is for a controller from logs"),
        ("mpc --state_low 1 --state_high 0", "state_low must be below"),
        ("mpc --state_high 1 2", "state_high has 2 number"),
        ("mpc --state_high nan", "a number or inf"),
        ("mpc --action_rate 0", "greater than 0"),
        ("skvi --action-rate 1", "`koopmanrl mpc` has"),
    ],
)
def test_mistakes_are_named(cli, flags, message):
    status, _, err = cli(*flags.split())
    assert status == 2 and message in err


@pytest.mark.parametrize("kind", [rigs.LateHeater, rigs.Reactor, rigs.Valve])
@pytest.mark.slow(but="LateHeater")
def test_a_loaded_policy_gives_the_same_bits(kind, tmp_path):
    designed(kind).policy.save(tmp_path / "policy")
    assert scores(kind, koopmanrl.load(tmp_path / "policy")) == scores(kind, designed(kind).policy)
