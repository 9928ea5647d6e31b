"""A design from a log holds plants that it was not made for, is refused where it must be, and reports what is so."""

import json
from functools import cache

import numpy as np
import plant_batch
import plants
import pytest
import rigs
from scipy.signal import lfilter
from test_armax import closed_loop_log

import koopmanrl
from koopmanrl.mpc.sign_off import SignOff

TASK = {"state": "y", "action": "u", "target": 0, "action_low": -10, "action_high": 10}


@pytest.mark.slow
def test_a_slice_of_the_random_plants():
    seeds = [*range(9), 7094]  # the last is linear, and its short log shows a curve by chance
    ratios = [plant_batch.score(plant_batch.draw(seed)) for seed in seeds]
    assert max(ratios) < 1 and np.median(ratios) < 0.6


@pytest.mark.filterwarnings(
    "error::koopmanrl.KoopmanWarning", "ignore:the plant does not answer", "ignore:.*had frozen"
)
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        (plants.Maglev, 14),  # a step of the setpoint at once would throw the ball against the magnet
        (plants.Inverse, 0),
        (plants.Servo, 166),  # the likeliest plant alone would hide a limit cycle
        (plants.Servo, 9009),  # a design on latent states looks safer than the default one, on its own model
        (plants.Exothermic, 1002),  # the margins alone would let it ring at a low gain
        (plants.Exothermic, 1011),  # the gain of some plausible plants turns over
    ],
)
@pytest.mark.slow(but="166|1002|Inverse")
def test_it_beats_the_baseline_and_outlasts_a_change_of_gain(kind, seed, tmp_path):
    plants.write_log(kind, tmp_path / "log.csv", seed=seed)
    task = {"state": kind.states, "action": kind.actions, "target": kind.rest}
    policy = koopmanrl.train(
        "mpc", data=tmp_path / "log.csv", action_low=kind.low, action_high=kind.high, **task
    ).policy

    def trial(gain):
        policy.reset()
        return rigs.trial(plants.with_gain(kind, gain), lambda y, target: policy.act(y, target=target))

    nominal = trial(1)["iae"]
    assert nominal < 0.9 * rigs.trial(kind, plants.baseline(kind))["iae"]
    for changed in map(trial, (0.6, 1.7)):
        assert changed["swing"] < 0.05 and changed["iae"] < 4 * nominal


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
@pytest.mark.parametrize("start", [49, 55, 30])
def test_a_tank_is_brought_back_from_far_outside_its_log(start):
    policy, level, rng = narrow_tank(), float(start), np.random.default_rng(1)
    policy.reset()
    for _ in range(200):
        level += 0.02 * (policy.act([level + 0.003 * rng.normal()])[0] - 50)
        assert not policy.status & (koopmanrl.Status.BAD_INPUT | koopmanrl.Status.SENSOR_FAULT)
    assert level == pytest.approx(50, abs=0.05)


@cache
def narrow_tank():
    """Its log spans 49.7 to 50.3."""
    rng, levels, flows = np.random.default_rng(0), [50.0], []
    for test in rng.choice([-3, 3], 150).repeat(4):
        flows.append(50 + test - 10 * (levels[-1] - 50))
        levels.append(levels[-1] + 0.02 * (flows[-1] - 50))
    data = {"y": levels[:-1] + 0.003 * rng.normal(size=600), "u": flows}
    return koopmanrl.train("mpc", data=data, **TASK | {"target": 50, "action_low": 0, "action_high": 100}).policy


def poor_logs():
    good, rng = closed_loop_log(0, 600), np.random.default_rng(0)
    y = np.cumsum(rng.normal(size=600))
    yield pytest.param(good | {"u": np.ones(600)}, "never changes", id="constant")
    yield pytest.param({"y": y, "u": -0.1 * y}, "does not excite", id="feedback alone")
    yield pytest.param(good | {"y": rng.normal(size=600)}, "no effect of 'u' on 'y'", id="no effect")


@pytest.mark.parametrize(("table", "cause"), list(poor_logs()))
def test_a_poor_log_is_refused_with_what_to_record(table, cause, cli):
    np.savez("log.npz", **table)
    status, _, err = cli("mpc", "--data", "log.npz", *(word for k, v in TASK.items() for word in (f"--{k}", v)))
    message = " ".join(err.split())
    assert status == 2 and cause in message
    assert "test signal added to 'u': ±2" in message and "at least 1,500 rows" in message


@pytest.mark.slow
def test_a_design_that_runs_away_is_refused_and_the_flag_at_fault_is_named(tmp_path):
    plants.write_log(plants.Maglev, tmp_path / "log.csv", rows=1000)
    task = {"state": "gap", "action": "amps", "target": 10, "action_low": 0, "action_high": 3}
    with pytest.raises(koopmanrl.InputError, match=r"cannot support a controller: .* without --action_rate"):
        koopmanrl.train("mpc", data=tmp_path / "log.csv", **task, action_rate=1e-4)


@cache
def known_plant():
    return koopmanrl.train("mpc", data=closed_loop_log(1, drift=0.5), **TASK)


def test_the_summary_has_the_true_step_response_in_its_band():
    (response,) = json.loads(json.dumps(known_plant().summary["step_responses"], allow_nan=False))
    gain, change = response["steady_gain"], response["change"]
    assert (response["input"], response["state"], response["rise_steps"]) == ("u", "y", 2 + 10)
    assert 1.8 < gain["low"] < 2 < gain["high"] < 2.2
    assert change["low"] < 2 * (1 - 0.9 ** (response["after_steps"] - 2)) < change["high"]


def test_an_integrator_has_no_steady_gain():
    (response,) = SignOff(narrow_tank()).facts()["step_responses"]
    assert response["steady_gain"] is None
    assert response["change"]["value"] == pytest.approx(0.02 * response["after_steps"], rel=0.15)


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
def test_the_margins_are_where_the_true_loop_becomes_unstable():
    policy, margins = known_plant().policy, known_plant().summary["margins"]

    def grows(gain=1.0, later=0):
        policy.reset()
        x, given, path = 0.0, [0.0] * (2 + later), []
        for t in range(900):
            given.append(policy.act([x])[0])
            x = 0.9 * x + 0.2 * (gain * given[-3 - later] + 0.01 * (t == 5))
            path.append(abs(x))
        return max(path[-100:]) > 0.002

    highest, delay = margins["highest_gain"], margins["delay_steps"]
    assert highest > 2 and margins["lowest_gain"] == 0 and margins["worst"]["highest_gain"] <= highest
    assert grows(1.07 * highest) and not grows(0.93 * highest)
    assert grows(later=int(1.1 * delay) + 1) and not grows(later=int(0.9 * delay))


@pytest.mark.filterwarnings("ignore:in its own model")
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_a_limit_is_kept_whatever_the_size_of_the_weights(unit):
    a, b, rng = np.array([[0.95, 0.05], [0.0, 0.7]]), np.array([0.0, 0.3]), np.random.default_rng(1)
    u, x = rng.uniform(-1, 1, 40).repeat(20), [np.zeros(2)]
    for push in u[:-1]:
        x.append(a @ x[-1] + b * push)
    data = {"x": unit * (x + 0.002 * rng.standard_normal((800, 2))), "u": u}
    task = {"target": [0.4 * unit] * 2, "action_low": -1, "action_high": 1, "state_high": [np.inf, 0.5 * unit]}
    policy = koopmanrl.train("mpc", data=data, state="x", action="u", state_weights=[1, 1e-3], **task).policy
    x = [np.zeros(2)]
    for _ in range(200):
        x.append(a @ x[-1] + b * policy.act(unit * x[-1])[0])
    assert 0.47 < np.max(x, axis=0)[1] < 0.51 and x[-1] == pytest.approx([0.4, 0.4], abs=0.01)


@pytest.mark.slow
def test_a_users_model_that_fails_beyond_its_log_gives_way():
    kind = plant_batch.draw(162)
    with pytest.warns(koopmanrl.KoopmanWarning, match="so the default one is used"):
        policy = koopmanrl.train("mpc", data=plant_batch.record(kind), **plant_batch.task(kind), regressor="ols").policy
    assert plant_batch.ratio(kind, lambda y, target: policy.act(y, target=target)) < 1


@pytest.mark.filterwarnings("error::koopmanrl.KoopmanWarning")
def test_a_good_model_of_an_unstable_plant_is_not_called_poor(tmp_path):
    plants.write_log(plants.Maglev, tmp_path / "log.csv", rows=1000)
    errors = koopmanrl.fit(tmp_path / "log.csv", state="gap", action="amps", latent_states=0).forecasts.errors
    assert errors["model"][0] < errors["no_change"][0] and errors["model"][-1] > errors["no_change"][-1]


@pytest.mark.parametrize("at", [30, 100])
def test_one_step_early_in_a_long_log_shows_the_dead_time_and_the_gain(at):
    u = 5.0 * (np.arange(1000) >= at)
    y = lfilter([0] * 41 + [0.025], [1, -0.95], u) + 0.02 * np.random.default_rng(0).normal(size=1000)
    summary = koopmanrl.train("mpc", data={"y": y, "u": u}, **TASK | {"target": 1}).summary
    assert summary["logs"]["dead_time"]["u"] == pytest.approx(40, abs=1)
    assert summary["step_responses"][0]["steady_gain"]["value"] == pytest.approx(0.5, abs=0.02)
