"""Logs as rigs leave them: dead time, loads, closed loops, and rows that are wrong."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quick import QUICK
from scipy.signal import lfilter

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.excitation import check_excitation
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.outliers import wild_cells
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.models.dead_time import dead_times
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.settings import ModelSettings

pytestmark = pytest.mark.filterwarnings("error::koopmanrl.KoopmanWarning")
COLUMNS = LogSettings(("y",), ("u",))


def log_of(*stretches):
    y, u = (
        np.concatenate([np.reshape(part, (len(part), -1)) for part in parts]) for parts in zip(*stretches, strict=True)
    )
    return Log(y, u, np.array([len(y) for y, _ in stretches]), ("y",), ("u", "v")[: u.shape[1]])


def lag(u, dead=0, noise=0.005, seed=0):
    """y′ = 0.9·y + 0.1·u[t − dead]."""
    return lfilter([0] * (dead + 1) + [0.1], [1, -0.9], u) + noise * np.random.default_rng(seed).standard_normal(len(u))


def held(rows, seed=0, hold=4):
    return np.random.default_rng(seed).uniform(-1, 1, rows // hold).repeat(hold)


@given(st.sampled_from([0, 2, 7, 24, 90]), st.integers(0, 100))
def test_any_dead_time_is_found(dead, seed):
    assert dead_times(log_of((lag(u := held(1200, seed), dead, seed=seed), u))) == (dead,)


def test_a_smooth_action_is_not_taken_for_a_late_one():
    u = np.sin(0.2 * np.arange(1000)) + np.sin(0.05 * np.arange(1000))
    assert dead_times(log_of((lag(u), u))) == (0,)


def test_a_model_with_dead_times_is_small_and_its_tensor_forecasts_as_it_does(tmp_path):
    u, v = held(1200), held(1200, 1)
    y = lag(u**2 * np.roll(v, -6), 6, 0) + lag(v, 0, 0)
    fit_model(log_of((y, np.c_[u, v])), ModelSettings(dead_time=(6, 0))).save(tmp_path / "model")
    model = koopmanrl.load(tmp_path / "model")
    assert (model.history, model.dead_time) == (7, (6, 0)) and model.variable_names[:3] == ("y", "u[t-1]", "v[t-1]")
    forecast = model.simulate(y[100:107, None], np.c_[u, v][100:130])[:, 0]
    assert forecast == pytest.approx(y[107:131], abs=1e-6) and len(model.variable_names) == 13
    z = np.r_[y[106], np.c_[u, v][105:99:-1].ravel()]
    assert model.tensor.predict(z, [u[106], v[106]]) == pytest.approx(np.r_[y[107], u[106], v[106], z[1:-2]], abs=1e-6)
    a, b = model.linearize(z, np.array([u[106], v[106]]))
    assert (a[0, -2], b[0, 1]) == pytest.approx((0.2 * u[100] * v[106], 0.1 * u[100] ** 2 + 0.1), abs=1e-6)


def test_fit_reports_the_dead_time_and_reaches_the_noise(cli, tmp_path):
    np.savetxt("log.csv", np.c_[lag(u := held(1200), 24), u], delimiter=",", header="y,u")
    assert "dead time: 24 steps for 'u'" in cli("fit", "log.csv", "--state", "y", "--action", "u", "--run_dir", "m")[1]
    summary = json.loads((tmp_path / "m/summary.json").read_text())
    assert summary["dead_time"] == {"u": 24} and summary["rms_error_at_horizon"]["model"][0] < 0.006
    assert "u[t-24]" in cli("explain", "m")[1]


@pytest.mark.parametrize("loads", [(0.0, 0.5), (0.5, 0.0), (0.0, 0.0)])
def test_the_model_of_logs_under_several_loads_is_that_of_the_first(loads):
    actions = [held(600, seed) for seed in range(2)]
    model = fit_model(log_of(*((lag(u + load), u) for u, load in zip(actions, loads, strict=True))))
    h = model.history
    rest = model.simulate(np.zeros((h, 1)), np.full((h + 300, 1), 0.3))[-1, 0]
    assert model.choice.loads == len(set(loads)) and rest == pytest.approx(0.3 + loads[0], abs=0.01)


def test_a_model_does_not_run_away_from_its_own_log():
    """Two tanks, of which the unseen upper one overflows."""
    rng, upper, lower, rows = np.random.default_rng(2), 5.0, 5.0, []
    for pump in np.repeat(rng.uniform(0.5, 6, 26), 40)[:1024]:
        rows.append((lower + 0.03 * rng.standard_normal(), pump))
        spilt = max(0.0, (upper := upper + 0.16 * pump - 0.2 * upper**0.5) - 10)
        upper, lower = upper - spilt, min(10.0, lower + 0.2 * (upper**0.5 - lower**0.5) + 0.5 * spilt)
    y, u = np.array(rows).T[..., None]
    model = fit_model(log_of((y, u)), ModelSettings(latent_states=0))
    assert np.abs(model.simulate(y[: model.history], u[:-1]) - y[model.history :]).max() < 5
    with pytest.warns(KoopmanWarning, match="runs away"):
        fit_model(log_of((y, u)), ModelSettings(history=2, state_order=7, refine=False))


def test_a_high_degree_that_runs_away_gives_way_to_a_lower_one(monkeypatch):
    monkeypatch.setattr(
        "koopmanrl.models.fitting.departure", lambda law, *_: 99 * (law.features.structure.state_order > 3)
    )
    u, y = np.random.default_rng(0).uniform(-1, 1, (600, 1)), np.zeros((600, 1))
    for t in range(599):
        y[t + 1] = 0.8 * np.tanh(2 * y[t]) + u[t]
    settings = ModelSettings(history=1, extra_features="nothing", refine=False)
    assert fit_model(log_of((y, u)), settings).choice.structure.state_order == 3


def test_counts_get_no_sines():
    pwm = np.round(60 * held(1000, hold=10))
    counts = np.round(np.cumsum(lag(pwm * np.abs(pwm) / 20, noise=0)))
    model = fit_model(log_of((counts, pwm)), ModelSettings(latent_states=0))
    h = model.history
    ends = [model.simulate(np.zeros((h, 1)), np.full((h + 30, 1), each))[-1, 0] for each in range(40, 46)]
    assert np.diff(ends).min() > 0.7 * np.diff(ends).max() > 0


def closed_loop(rows, dither, digits=9):
    rng, y, memory, lines = np.random.default_rng(0), 0.0, np.zeros(8), []
    for _ in range(rows):
        memory = np.r_[round(y + 0.1 * rng.standard_normal(), digits), memory[:-1]]
        lines.append((memory[0], round(-2 * memory.mean() + dither * rng.standard_normal(), digits)))
        y = 0.9 * y + 0.1 * lines[-1][1]
    return tuple(np.array(lines).T)


def test_too_little_excitation_is_told():
    sine, excited = np.sin(0.3 * np.arange(300)), closed_loop(600, 0.1)
    for log, message in (
        (log_of((lag(sine), sine)), "follows from the last few"),
        (log_of(closed_loop(600, 0)), "as in closed loop"),
        (log_of(closed_loop(600, 0, digits=3)), "as in closed loop"),
        (log_of(excited, closed_loop(400, 0)), "a log of 400 rows was taken in closed loop"),
    ):
        with pytest.warns(KoopmanWarning, match=message):
            check_excitation(log, 1)
    check_excitation(log_of(excited), 1)


def pendulum(rows, seed=0):
    angle, speed, lines = 0.3, 0.0, []
    for torque in 2 * held(rows, seed, 2):
        lines.append((angle, speed, torque))
        speed += 0.1 * (torque - 3 * np.sin(angle) - 0.3 * speed)
        angle += 0.1 * speed
    return np.array(lines)


@given(st.integers(0, 398), st.integers(0, 1), st.sampled_from([9999, -1e30, 1.0, -1.0]), st.integers(0, 20))
def test_one_wild_value_is_found_wherever_it_is(row, column, error, seed):
    values, linked = pendulum(400, seed), np.ones(399, bool)
    assert wild_cells(values, 2, linked) == []
    values[row, column] += error
    assert [row for row, _ in wild_cells(values, 2, linked)] == [row]


def test_a_real_kick_is_no_wild_value_but_a_stuck_reading_and_a_wild_action_are():
    u, linked, kick = held(1000), np.ones(999, bool), 30.0 * (np.arange(1000) == 500)
    values = np.c_[lag(u + kick), u]
    assert wild_cells(values, 1, linked) == []
    values[100:130, 0], values[700, 1] = -9999, 9999
    assert wild_cells(values, 1, linked) == [*((row, 0) for row in range(100, 130)), (700, 1)]


def write(path, rows, header="y,v,u"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def test_a_wild_row_is_named_and_does_not_reach_the_model(tmp_path):
    rows, columns = pendulum(2000)[:, [2, 1, 0]], LogSettings(("y", "v"), ("u",))
    rows[1234, 2] = 9999
    path = write(tmp_path / "log.csv", rows, "u,v,y")
    path.write_text(path.read_text().rpartition(",")[0] + ",-0.")  # the logger was stopped in the middle of a number
    with pytest.warns(KoopmanWarning, match=r"line 1236: 'y' is 9999.0; .*line 2001: 'y' is -0\.,.* 2 such"):
        log = read_logs(path, columns)
    assert read_logs(path, LogSettings(("y", "v"), ("u",), bad_rows="keep")).lengths.tolist() == [2000]
    assert log.lengths.tolist() == [1234, 764] and fit_model(log).error < 1e-5


def test_the_error_that_is_reported_is_the_saved_models():
    y = lag(u := held(40_000, hold=1), noise=0)
    y[20_001] = 9999  # a row that the search does not sample, in a log that no reader has checked
    with pytest.warns(KoopmanWarning, match="when it is fitted on all rows"):
        model = fit_model(log_of((y, u)), ModelSettings(history=1, state_order=1, action_order=1, refine=False))
    assert model.error > 0.5


@pytest.mark.parametrize("time", ["t", None])
def test_doubled_rows_give_the_clean_log(time, tmp_path):
    rows, columns = np.c_[0.1 * np.arange(400), pendulum(400)], LogSettings(("y", "v"), ("u",), time=time)
    clean = read_logs(write(tmp_path / "clean.csv", rows, "t,y,v,u"), columns)
    with pytest.warns(KoopmanWarning, match=r"twice.csv, line 8; .* 40 such"):
        log = read_logs(
            write(tmp_path / "twice.csv", rows.repeat(1 + (np.arange(400) % 10 == 5), 0), "t,y,v,u"), columns
        )
    assert np.array_equal(log.states, clean.states) and log.dt == clean.dt


def test_rounded_noise_that_repeats_a_row_is_left_alone(tmp_path):
    rows = np.c_[lag(u := held(3000, hold=50), noise=0.1).round(2), u]
    assert (np.diff(rows, axis=0) == 0).all(axis=1).any()
    assert len(read_logs(write(tmp_path / "log.csv", rows, "y,u"), COLUMNS).states) == 3000


def test_no_label_loses_a_row_in_silence(tmp_path):
    def lengths(labels):
        rows = [(label, i % 3, i % 2) for i, label in enumerate(labels.split())]
        path = write(tmp_path / "log.csv", rows, "run,y,u")
        return read_logs(path, LogSettings(("y",), ("u",), episode="run")).lengths.tolist()

    assert lengths("#1 #1 #1 #2 #2 #2") == lengths("a a a A A A") == [3, 3]
    with pytest.warns(KoopmanWarning, match=r"line 5: this row is an episode by itself.* 1 such"):
        assert lengths("ab ab ab ba ab ab ab ab") == [3, 4]
    with pytest.warns(KoopmanWarning, match="line 4: # makes this row a comment"):
        log = read_logs(write(tmp_path / "log.csv", [(1, 1), (2, 0), ("#3", 1), (4, 0), (5, 1)], "y,u"), COLUMNS)
    assert log.lengths.tolist() == [2, 2]


def test_a_parquet_tensor_is_read_and_nested_lists_are_refused_for_what_they_are(tmp_path):
    values, path = np.arange(24.0).reshape(6, 2, 2), tmp_path / "log.parquet"
    pyarrow.parquet.write_table(
        pa.table({"y": pa.FixedShapeTensorArray.from_numpy_ndarray(values), "u": range(6)}), path
    )
    assert np.array_equal(read_logs(path, COLUMNS).states, values.reshape(6, 4))
    pyarrow.parquet.write_table(pa.table({"y": values.tolist(), "u": range(6)}), path)
    with pytest.raises(InputError, match=r"column 'y' holds list<.*list.*one flat list"):
        read_logs(path, COLUMNS)


def oven(path):
    q = 50 + 40 * held(500, hold=10)
    return write(path, np.c_[20 + lfilter([0, 0.035], [1, -0.95], q), q], "T,Q")


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
def test_the_agents_settle_on_the_target_or_say_where_else(agent, tmp_path):
    task = {"data": oven(tmp_path / "oven.csv"), "state": "T", "action": "Q", "action_low": 0, "action_high": 100}
    task |= QUICK[f"{agent} default"] | {"target": 50}
    result, temperature = koopmanrl.train(agent, **task), 30.0
    for _ in range(300):
        temperature = 20 + 0.95 * (temperature - 20) + 0.035 * result.policy.act([temperature])[0]
    assert temperature == pytest.approx(50, abs=0.1)
    assert result.summary["rests_at"] == pytest.approx({"T": 50, "Q": 30 / 0.7}, abs=0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert "'T' comes to rest at 29." in " ".join(
            koopmanrl.train(agent, **task, steady_action=False).summary["warnings"]
        )


@pytest.mark.slow
def test_runs_on_logs_are_swept_and_tuned(cli, tmp_path):
    task = (
        f"--data {oven(tmp_path / 'oven.csv').name} --state T --action Q --target 50 --action_low 0 --action_high 100"
    )
    common = [*task.split(), "--seeds", 1, "--num_workers", 1]
    status, out, _ = cli("sweep", "--algorithms", "mpc", "skvi", *common, "--state_high", "inf", "--output_dir", "s")
    assert status == 0 and "oven.csv, as predicted" in out + cli("report", "s")[1]
    search = ["tune", "skvi", *common, "--check_seeds", 2, "--num_trials", 2, "--output_dir", "t", "--space"]
    assert "most flattering" in cli(*search, "state_order=1,2")[2]
    assert cli(*search, "local_features=10,20")[0] == 0 and (tmp_path / "t/trials.csv").exists()
