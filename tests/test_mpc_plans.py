"""Previews, zones and slow measurements, in Python and in C."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import plants
import pytest
import rigs
from test_export import STRICT, compiled
from test_mpc import Mixer, designed, from_log, mixer_policy
from test_mpc_faults import heater, in_python, loop
from test_true_models import turntable

import koopmanrl
from koopmanrl import InputError, Status
from koopmanrl.export.files import c_files
from koopmanrl.policies.kinds import policy_from_state

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
ZONE = {"target": (), "state_weights": 0, "state_low": 40, "state_high": 60}


@cache
def of_plant(kind, **given):
    with tempfile.TemporaryDirectory() as folder:
        (plants if hasattr(plants, kind.__name__) else rigs).write_log(kind, log := Path(folder) / "log.csv")
        return from_log(kind, log, **given).policy


def run(kind, act, loads):
    """The outputs and the actions. `act` takes the step and the reading."""
    rig, rng, rows = kind(), np.random.default_rng(1), []
    for t, load in enumerate(loads):
        u = act(t, rig.output() + kind.noise * rng.standard_normal(1))
        rows.append((rig.output()[0], u[0]))
        rig.step(u, load)
    return np.transpose(rows)


@pytest.mark.parametrize("kind", [plants.Level, plants.Servo, rigs.Heater])
@pytest.mark.slow(but="Level")
def test_a_preview_leaves_a_fifth_of_the_error_on_ramps(kind):
    policy, errors = of_plant(kind), []
    targets = kind.rest + 0.6 * kind.span * np.interp(np.arange(500), [60, 160, 360], [0, 1, -1])[:, None]
    for steps in (0, 300):
        policy.reset()
        act = lambda t, y: policy.act(y, target=targets[t], target_preview=targets[t + 1 :][:steps])  # noqa: B023, E731
        errors.append(np.abs(run(kind, act, np.zeros(400))[0] - targets[:400, 0]).mean())
    assert errors[1] < 0.2 * errors[0]


def test_slow_actions_get_ready_for_a_previewed_disturbance():
    inflows, worst = 0.5 * (np.arange(80) >= 30), []
    for steps in (0, 40):
        policy, plant, states = mixer_policy(state_weights=(1, 0.01), action_rate=(0.05, 0.05)), Mixer(), []
        for t, inflow in enumerate(inflows):
            plant.step(policy.act(plant.x, disturbance=inflow, disturbance_preview=inflows[t + 1 :][:steps]), inflow)
            states.append(plant.x[0])
        worst.append(np.abs(states).max())
    assert worst[1] < 0.5 * worst[0]


def test_a_preview_is_followed_until_a_target_departs_from_it():
    targets = np.linspace(50, 55, 9)[:, None]

    def actions(keywords):
        policy = heater()
        policy.reset()
        return [policy.act([50.0], **keywords(t))[0] for t in range(6)]

    again = actions(lambda t: {"target": targets[t], "target_preview": targets[t + 1 :]})
    assert actions(lambda t: {} if t else {"target_preview": targets[1:, 0]}) == pytest.approx(again)
    replaced = actions(lambda t: {"target": [45]} if t else {"target_preview": targets[1:]})
    assert replaced[0] == pytest.approx(again[0]) and replaced[-1] < 30 < again[-1]
    with pytest.raises(InputError, match=r"\(steps, 2\)"):
        mixer_policy().act([0, 0], target_preview=[1, 2])


@pytest.mark.parametrize("linear", [True, False])
def test_the_c_takes_previews_as_python_does(linear, tmp_path):
    policy = mixer_policy(action_weights=0.01, state_high=(1.2, np.inf)) if linear else designed(rigs.Valve).policy
    state = policy.to_state()
    policy = policy_from_state(state | {"design": state["design"] | {"setpoint_lag": 2.0}})
    for name, text in c_files(policy, "test").items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", "controller.c", "-lm", "-o", "c.so"], cwd=tmp_path, check=True)
    library, memory = ctypes.CDLL(str(tmp_path / "c.so")), ctypes.create_string_buffer(100_000)
    library.controller_reset(memory)
    rng, action = np.random.default_rng(0), np.zeros(len(policy.low))

    def drawn(units, *shape):
        values = units.undo(0.3 * rng.normal(size=(*shape, len(units.scale))))
        return (
            None if rng.random() < 0.5 or not values.size else np.where(rng.random(values.shape) < 0.03, np.nan, values)
        )

    for _ in range(60):
        y = policy.states.undo(0.01 * rng.normal(size=policy.state_size))
        now = {"target": drawn(policy.states), "disturbance": drawn(policy.disturbances)}
        ahead = [drawn(units, rng.integers(1, 40)) for units in (policy.states, policy.disturbances)]
        expected = policy.act(y, **now, target_preview=ahead[0], disturbance_preview=ahead[1])
        given = [
            y,
            *now.values(),
            None,
            *(each for rows in ahead for each in (rows, np.size(rows, 0) if np.ndim(rows) else 0)),
        ]
        arguments = [each.ctypes if isinstance(each, np.ndarray) else each for each in [*given, action]]
        assert library.controller_step_ahead(memory, *arguments) == policy.status
        assert action == pytest.approx(expected, abs=1e-5 * np.ptp([policy.low, policy.high]))


def test_a_level_floats_in_its_zone_on_a_tenth_of_the_travel(tmp_path):
    swing, step = 10 * np.sin(np.arange(800) / 200 * 2 * np.pi), np.repeat([0.0, 15], [20, 280])
    tight, zone = of_plant(plants.Level), of_plant(plants.Level, **ZONE)
    travel = []
    for policy, loads in ((tight, swing), (zone, swing), (zone, step)):
        policy.reset()
        levels, pump = run(plants.Level, lambda _, y: policy.act(y), loads)  # noqa: B023
        assert levels.min() > 40 and levels.max() < 60
        travel.append(np.abs(np.diff(pump)).sum())
    assert travel[1] < 0.1 * travel[0] and levels.max() > 58
    with compiled(zone, tmp_path) as act:
        assert run(plants.Level, lambda _, y: act(y, [np.nan]), step)[1] == pytest.approx(pump, abs=1e-3)


def test_one_state_floats_beside_one_that_is_held():
    zone = {"state_weights": (1, 0), "state_low": (-np.inf, -0.2), "state_high": (np.inf, 0.2)}
    policy = mixer_policy(target=(0.5,), **zone)
    for load, lowest, highest in ((0.0, -0.2, 0.2), (0.5, 0.1, 0.2)):
        plant = Mixer()
        policy.reset()
        for _ in range(200):
            plant.step(policy.act(plant.x, target=[0.5, 9 * load or np.nan]) + np.array([0, load]))
        assert plant.x[0] == pytest.approx(0.5, abs=1e-3) and lowest < plant.x[1] < highest
        assert policy.status == Status.OK


def test_the_commands_take_a_zone(cli):
    plants.write_log(plants.Level, "log.csv", rows=800)
    task = "--state h --action pump --action_low 0 --action_high 100 --state_weights 0 --run_dir run"
    status, _, error = cli("mpc", "--data", "log.csv", *task.split(), "--target", 50)
    assert status == 2 and "zone" in error
    status, output, error = cli("mpc", "--data", "log.csv", *task.split(), "--state_low", 40, "--state_high", 60)
    assert status == 0 and "beyond its zone" in output and "warning" not in error
    assert cli("plot", "run", "--format", "svg")[0] == cli("explain", "run")[0] == 0


def now_and_then(act, every, until=np.inf):
    steps = iter(range(10**6))
    return lambda y, target: act(y if (t := next(steps)) % every == 0 and t < until else y * np.nan, target)


def test_one_reading_in_twenty_leaves_no_offset(tmp_path):
    policy = designed(rigs.Valve).policy
    policy.reset()
    ours = rigs.trial(rigs.Valve, now_and_then(lambda y, target: policy.act(y, target=target), 20))
    with compiled(policy, tmp_path) as act:
        assert rigs.trial(rigs.Valve, now_and_then(act, 20)) == pytest.approx(ours, rel=1e-4)
    state = policy.to_state()
    steady_gain = policy_from_state(state | {"design": state["design"] | {"filter": None}})
    theirs = rigs.trial(rigs.Valve, now_and_then(lambda y, target: steady_gain.act(y, target=target), 20))
    assert ours["offset"] < 1.5 and theirs["offset"] > 4


def test_a_declared_slow_sensor_may_begin_late_and_its_outliers_are_passed_over(tmp_path):
    policy, lines = heater(sensor_interval=10), []
    python = in_python(policy)

    def act(y, target):
        t = len(lines)
        reading = np.nan if t % 10 != 7 else 0.0 if t == 107 else y
        lines.append(f"{reading} {target}")
        return python(reading, target)

    temperatures, powers, statuses = loop(act, steps=140)
    assert np.flatnonzero(statuses)[0] == 107 and np.abs(temperatures - 50).max() < 0.3
    with compiled(policy, tmp_path):
        c = subprocess.run([tmp_path / "a.out"], input="\n".join(lines), capture_output=True, text=True, check=True)
    assert np.array(c.stdout.split(), float) == pytest.approx(powers, abs=1e-4) and c.stderr.count(
        "status"
    ) == np.count_nonzero(statuses)


def test_a_plan_is_not_shortened_below_the_time_to_turn_an_action_round():
    assert of_plant(plants.Level).design.horizon < 100 < of_plant(plants.Level, action_rate=0.5).design.horizon


def test_an_axis_follows_a_preview_through_many_turns(tmp_path):
    task = {"state": "a", "action": "u", "target": 0, "action_low": -1, "action_high": 1}
    policy, angle, speed = koopmanrl.train("mpc", data=turntable(), **task).policy, 0.0, 0.0
    plain = policy_from_state(policy.to_state())
    targets = (8.0 * np.arange(200) + 180) % 360 - 180
    with compiled(policy, tmp_path) as act:
        for t in range(150):
            y = [(angle + 180) % 360 - 180]
            u = policy.act(y, target=targets[t], target_preview=None if t % 3 else targets[t + 1 :])
            assert act(y, [targets[t]]) == pytest.approx(plain.act(y, target=targets[t]), abs=1e-5)
            assert t < 30 or angle == pytest.approx(8 * t, abs=1)
            speed = 0.8 * speed + 3 * u[0]
            angle += speed


def test_a_slow_sensor_is_at_fault_only_once_it_is_overdue():
    statuses = loop(now_and_then(in_python(heater(safe_action=5)), 20, until=201))[2]
    assert set(statuses[1:20]) == {Status.BAD_INPUT} and not statuses[20:280].any()
    assert (statuses[280:] & Status.SENSOR_FAULT).all()
    assert koopmanrl.Status.SENSOR_FAULT & loop(now_and_then(in_python(heater()), 1, until=3))[2][7]
