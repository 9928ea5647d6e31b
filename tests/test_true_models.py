"""Logs as rigs and historians really write them give the true gain, or a message that names the cause."""

import bz2
import gzip
import json
import lzma
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import plant_batch
import pytest
import scipy.io
from scipy.signal import butter, lfilter

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.excitation import unexcited
from koopmanrl.data.logs.memory import as_logs
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.models.closed_loop import _states_drive_actions

pytestmark = pytest.mark.filterwarnings("error::koopmanrl.KoopmanWarning")


def heater(steps=(5.0,) * 600, seed=0):
    """T follows 20 + 0.75·Q with a time constant of 50 s."""
    rng, x = np.random.default_rng(seed), [50.0]
    q = rng.uniform(10, 70, len(steps)).repeat(6)[: len(steps)].round(1)
    for step, power in zip(steps[:-1], q, strict=False):
        x.append(x[-1] + (1 - np.exp(-step / 50)) * (20 + 0.75 * power - x[-1]))
    measured = (x + 0.05 * rng.normal(size=len(x))).round(2)
    return pd.DataFrame({"time": np.cumsum(steps) - steps, "T": measured, "Q": q})


def stamped(frame, form, unit=1):
    start = datetime(2024, 3, 1, 9)
    return frame.assign(time=[(start + timedelta(seconds=unit * t)).strftime(form) for t in frame.time])


def read(data, state=("T",), action=("Q",), **flags):
    return read_logs(as_logs(data), LogSettings(state=state, action=action, **flags))


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def gain(data, state="T", action="Q", **flags):
    a, b = koopmanrl.fit(data, state=state, action=action, linear=True, **flags).linearize([50.0], [40.0])
    return np.linalg.solve(np.eye(len(a)) - a, b)[0, 0]


def assert_whole(log, dt=5.0):
    clean = heater()
    assert log.lengths.tolist() == [600] and log.dt == pytest.approx(dt)
    assert np.array_equal(log.states[:, 0], clean["T"]) and np.array_equal(log.actions[:-1, 0], clean.Q[:-1])


@pytest.mark.parametrize("name", ["time", "t", "Time (s)", "timestamp", "sim_time", "Elapsed [s]"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_column_of_time_is_found_whichever_way_it_runs(name, order, tmp_path):
    frame = heater().rename(columns={"time": name})[::order]
    np.savez(tmp_path / "a.npz", **frame)
    scipy.io.savemat(tmp_path / "a.mat", {key if key.isidentifier() else "t": frame[key].to_numpy() for key in frame})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for source in (frame, saved(frame, tmp_path / "a.csv"), *tmp_path.glob("a.[nmpx]*")):
        assert_whole(read(source))


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("%d-%b-%y %H:%M:%S", 1),
        ("%m/%d/%y %H:%M:%S", 1),
        ("%d.%m.%y %H:%M", 60),
        ("%d/%m/%Y %I:%M %p", 60),
        ("%a %b %d %H:%M:%S %Y", 1),
        ("%Y-%m-%d %H:%M:%S CET", 1),
        ("%H:%M", 12),
        *((form, 86_400 / 5) for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d/%m/%y", "%y-%m-%d", "%b %d, %Y")),
    ],
)
def test_dates_give_the_time_step_in_seconds(form, unit, tmp_path):
    frame = stamped(heater(), form, unit).rename(columns={"time": "when"})
    for source in (frame, saved(frame[::-1], tmp_path / "a.csv")):
        assert_whole(read(source), 5 * unit)


def test_minutes_and_seconds_and_periods(tmp_path):
    assert_whole(read(stamped(heater(), "%M:%S")))
    frame = heater().assign(time=pd.period_range("2024-03-01", periods=600, freq="5min"))
    frame.to_parquet(tmp_path / "a.parquet")
    nameless = frame.set_index("time").rename_axis(None)
    for source in (frame, nameless, nameless.to_timestamp(), tmp_path / "a.parquet"):
        assert_whole(read(source), 300)


def test_what_only_looks_like_time_is_left_alone():
    clean = heater()
    others = {"time_remaining": clean.time[::-1].to_numpy(), "cycle time": np.sin(clean.time / 300), "T2": clean.time}
    others |= {"timer_s": clean.time[::-1].to_numpy(), "t": clean["T"], "Run": clean.Q > 40}
    log = read(clean.drop(columns="time").assign(**others))
    assert log.dt is None and log.lengths.tolist() == [600]
    assert read(clean[::-1], time="none", action_timing="after").states[0, 0] == clean["T"].iloc[-1]


def test_gaps_and_episodes_that_no_flag_names_are_not_crossed():
    frame = heater()
    assert gain(frame[frame.index % 40 < 25]) == pytest.approx(0.75, abs=0.01)
    assert read(frame.drop(columns="time").assign(run=frame.index // 200)).lengths.tolist() == [200] * 3


@pytest.mark.parametrize(("other", "rows"), [(10, 290), (7, 250), (4.5, 200), (1, 100), (25, 60)])
def test_a_part_at_another_rate_is_left_out(other, rows):
    with pytest.warns(KoopmanWarning, match="logging rate changes"):
        log = read(heater((5.0,) * (600 - rows) + (other,) * rows))
    assert log.dt == pytest.approx(5) and 570 - rows <= len(log.states) <= 601 - rows


def test_jitter_and_lost_rows_are_no_change_of_rate():
    frame, rng = heater(), np.random.default_rng(0)
    jittery = frame.assign(time=frame.time + rng.uniform(-0.5, 0.5, 600)).rename(columns={"time": "elapsed_ms"})
    assert read(jittery).lengths.tolist() == [600] and read(jittery).dt == pytest.approx(5, abs=0.01)
    assert len(read(frame[rng.random(600) > 0.03]).states) > 560


@pytest.mark.parametrize(
    ("start", "stop", "columns"),
    [(200, 300, ["T"]), (200, 300, ["T", "Q"]), (0, 80, ["T"]), (520, 599, ["T"]), (300, 312, ["T"])],
)
def test_a_frozen_sensor_is_left_out(start, stop, columns):
    frame = heater()
    frame.loc[start:stop, columns] = frame.loc[start, columns].to_numpy()
    with pytest.warns(KoopmanWarning, match="frozen"):
        assert gain(frame) == pytest.approx(0.75, abs=0.01)


def test_a_coarse_sensor_at_rest_or_at_a_stop_is_not_frozen():
    frame = heater()
    for readings in (frame["T"].round(), frame["T"].clip(upper=52)):
        assert len(read(frame.assign(T=readings)).states) == 600


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_rows_of_empty_cells_are_lost_readings(suffix, tmp_path):
    frame, path = heater().drop(columns="time"), tmp_path / f"a.{suffix}"
    frame[frame.index % 40 >= 25] = np.nan
    frame.to_excel(path, index=False, na_rep="#N/A") if suffix == "xlsx" else saved(frame, path)
    with pytest.warns(KoopmanWarning, match="only empty cells"):
        assert gain(path) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("word", ["Bad", "I/O Timeout", "#DIV/0!", "1e308"])
def test_a_historians_words_are_gaps_when_asked(word, tmp_path):
    frame = heater().astype(object)
    frame.loc[300, "T"] = word
    with pytest.raises(InputError, match="--gaps split"):
        read(saved(frame, tmp_path / "a.csv"))
    with pytest.warns(KoopmanWarning, match="taken as missing"):
        assert read(tmp_path / "a.csv", gaps="split").lengths.tolist() == [300, 299]


def test_on_and_off(tmp_path):
    frame = heater().assign(Q=lambda rows: np.where(rows.Q > 40, "ON", "Off"))
    log = read(saved(frame, tmp_path / "a.csv"), bad_rows="keep")
    assert np.array_equal(log.actions[:-1, 0], frame.Q[:-1] == "ON")


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(suffix, library, tmp_path):
    (path := tmp_path / f"a.csv.{suffix}").write_bytes(library.compress(heater().to_csv(index=False).encode()))
    assert_whole(read(path))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cannot read"):
        read(path)


@pytest.mark.parametrize("count", [1, 2])
def test_matlabs_cells(count, tmp_path):
    columns, cells, runs = heater().to_dict("list"), np.empty(count, object), np.empty(count, object)
    for i in range(count):
        cells[i], runs[i] = np.array(columns["T"]), columns
    scipy.io.savemat(tmp_path / "a.mat", {"y": cells, "runs": runs})
    assert_whole(read(tmp_path / "a.mat", ("y{1}",), (f"runs{{{count}}}.Q",), time="runs{1}.time"))


@pytest.mark.parametrize("by", ["time", "Tag"])
def test_a_long_table(by, tmp_path):
    wide = stamped(heater().assign(other=1.0), "%Y-%m-%d %H:%M:%S")
    long = wide.melt("time", var_name="Tag", value_name="Value").assign(Quality="Good").sort_values(by, kind="stable")
    for source in (long, saved(long, tmp_path / "a.csv")):
        assert_whole(read(source))
    (tmp_path / "a.csv").write_text("Export,of,the,north,plant\n\n" + (tmp_path / "a.csv").read_text())
    assert_whole(read(tmp_path / "a.csv"))
    with pytest.raises(InputError, match="unknown tag 'P'"):
        read(tmp_path / "a.csv", action=("P",))


def test_tags_may_look_like_numbers(tmp_path):
    long = heater().rename(columns={"T": "007", "Q": "1e2"}).melt("time", var_name="Tag")
    for source in (long, saved(long, tmp_path / "a.csv")):
        assert_whole(read(source, ("007",), ("1e2",)))


def test_tags_with_stamps_of_their_own_and_an_action_that_is_logged_when_it_changes():
    frame = heater()
    changes = frame[frame.Q.diff() != 0].assign(time=lambda rows: rows.time - 0.01)
    long = pd.concat([frame.melt("time", "T"), changes.melt("time", "Q")])
    assert read(long).dt == 5 and gain(long) == pytest.approx(0.75, abs=0.01)
    assert_whole(read(frame.assign(Q=frame.Q.where(frame.Q.diff() != 0))))


@pytest.mark.parametrize("held", [False, True])
def test_a_state_that_is_read_more_slowly_sets_the_time_step(held):
    frame = heater((5.0,) * 1800)
    frame["T"] = frame["T"].where(frame.index % 3 == 0)
    with pytest.warns(KoopmanWarning, match="less often"):
        model = koopmanrl.fit(frame.ffill() if held else frame, state="T", action="Q", linear=True)
    rise = model.simulate(np.full((model.history, 1), 50), np.r_[[40] * (model.history - 1), [60] * 4][:, None])
    assert model.dt == 15 and rise[-1, 0] == pytest.approx(65 - 15 * np.exp(-60 / 50), abs=0.1)


def turntable(period=360.0, start=-180.0):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 100).repeat(8)
    angle = lfilter([0, 3], [1, -1.8, 0.8], u) + 0.05 * rng.normal(size=800)
    return {"a": ((angle - start) % 360 + start) * period / 360, "u": u}


@pytest.mark.parametrize(("period", "start"), [(360, -180), (360, 0), (2 * np.pi, -180), (4096, 0), (1, 0)])
def test_an_angle_that_wraps_is_forecast_across_the_wrap(period, start):
    with pytest.warns(KoopmanWarning, match="wraps with a period"):
        model = koopmanrl.fit(turntable(period, start), state="a", action="u", linear=True)
    h, seam = model.history, (start + 360) * period / 360
    past = (seam + np.arange(2.0 - h, 2) * 7.5 * period / 360 - start * period / 360) % period + start * period / 360
    moves = model.simulate(past[:, None], np.full((h + 9, 1), 0.5))[:, 0] - past[-1]
    assert moves[-1] * 360 / period == pytest.approx(75, abs=1)


def test_a_dropout_or_a_tank_that_is_dumped_is_no_wrap():
    frame = heater().assign(T=lambda rows: rows["T"] + 280)
    frame.loc[300, "T"] = 0
    with pytest.warns(KoopmanWarning, match="wild"):
        assert read(frame).periods is None
    assert read({"T": np.cumsum(frame.Q / 2000) % 1, "Q": frame.Q}, bad_rows="keep").periods is None


@pytest.mark.parametrize("agent", ["mpc", "skvi"])
@pytest.mark.parametrize(("start", "target"), [(150, -170), (-140, 180)])
@pytest.mark.slow(but="150.*mpc|180-skvi")
def test_a_controller_takes_the_short_way_across_the_wrap(agent, start, target):
    task = {"state": "a", "action": "u", "target": target, "action_low": -1, "action_high": 1}
    with pytest.warns(KoopmanWarning, match="wraps with a period"):
        policy = koopmanrl.train(agent, data=turntable(), **task).policy
    angle, speed, rng = float(start), 0.0, np.random.default_rng(1)
    for _ in range(80):
        speed = 0.8 * speed + 3 * policy.act([(angle + 0.05 * rng.normal() + 180) % 360 - 180])[0]
        angle += speed
        assert not getattr(policy, "status", 0)
    assert angle - start == pytest.approx(40 * np.sign(start), abs=1)


def same_row_log(signal, seed, shown=True):
    """A gain of 1. The action is held, random, or a PI's with a test signal."""
    rng, rows, y, total = np.random.default_rng(seed), [], 0.0, 0.0
    test, reading = rng.uniform(-1, 1, 800).repeat(1 if signal == "random" else 20), 0.0
    for k in range(800):
        total += test[k] - reading
        u = 0.8 * (test[k] - reading) + 0.1 * total if signal == "loop" else test[k]
        y = 0.7 * y + 0.3 * u
        before, reading = reading, y + 0.002 * rng.normal()
        rows.append((reading if shown else before, u))
    return dict(zip("yu", np.transpose(rows), strict=True))


@pytest.mark.parametrize("signal", ["held", "random", "loop"])
@pytest.mark.parametrize("seed", range(3))
def test_a_reading_that_shows_its_own_rows_action(signal, seed):
    with pytest.warns(KoopmanWarning, match="already shows"):
        assert gain(same_row_log(signal, seed), "y", "u") == pytest.approx(1, abs=0.02)
    assert gain(same_row_log(signal, seed, shown=False), "y", "u") == pytest.approx(1, abs=0.02)
    assert gain(same_row_log(signal, seed), "y", "u", action_timing="before") == pytest.approx(1, abs=0.02)


def test_feedback_is_not_taken_for_that():
    for seed in range(30):
        table = plant_batch.record(plant_batch.draw(seed))
        assert np.array_equal(read(table, ("y",), ("u",)).actions[:-1, 0], table["u"][:-1])


@pytest.mark.parametrize(("tones", "poor"), [(1, True), (2, True), (3, True), (8, False)])
def test_a_few_sinusoids_do_not_excite(tones, poor):
    rng = np.random.default_rng(tones)
    u = np.sin(np.outer(np.arange(2000), rng.uniform(0.03, 0.9, tones))).sum(axis=1).round(2)
    y = lfilter([0, 0.2], [1, -0.9], u) + 0.05 * rng.normal(size=2000)
    assert bool(next(unexcited(read({"T": y, "Q": u})))) == poor


def test_a_long_log_of_held_actions_excites():
    u = np.random.default_rng(0).uniform(-1, 1, 16_100).repeat(5)
    assert next(unexcited(read({"T": lfilter([0, 0.1], [1, -0.9], u), "Q": u}))) is None


@pytest.mark.parametrize(
    ("env_id", "hold"), [("Pendulum-v1", 1), ("Pendulum-v1", 20), ("MountainCarContinuous-v0", 30)]
)
def test_a_clean_simulators_rows_at_a_limit_are_not_wild(env_id, hold):
    simulator, rng = Simulator(gym.make(env_id)), np.random.default_rng(0)
    pushes = iter(rng.uniform(simulator.low, simulator.high, (5000, 1)).repeat(hold, axis=0))
    data = simulator.collect(lambda *_: next(pushes)[None], 25, 200, rng)
    assert len(read({"T": data.x, "Q": data.u, "run": data.path}).states) >= 4995


def test_off_among_readings_is_no_zero():
    frame = heater().astype(object)
    frame.loc[300, "T"] = "OFF"
    with pytest.raises(InputError, match="holds 'OFF'"):
        read(frame)


@pytest.mark.parametrize("seed", [24, 30, 36, 76])
@pytest.mark.slow(but="3[06]")
def test_feedback_under_a_wandering_load_does_not_bias_the_gain(seed):
    kind = plant_batch.draw(seed)
    with pytest.warns(KoopmanWarning, match="taken under feedback"):
        model = koopmanrl.fit(plant_batch.record(kind), state="y", action="u")
    a, b = model.linearize(kind.rest, kind.steady)
    unit = (kind.targets[0][0] - kind.rest[0]) / 10
    assert np.linalg.solve(np.eye(len(a)) - a, b)[0, 0] / unit == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_a_smooth_test_signal_with_a_few_jumps_is_no_feedback(seed):
    rng = np.random.default_rng(seed)
    u = np.fft.irfft(np.exp(2j * np.pi * rng.random((4, 200))), 1000).ravel()
    y = lfilter([0, 0.1], [1, -1.8, 0.98], u)
    assert not _states_drive_actions(read({"T": y + 0.01 * y.std() * rng.standard_normal(len(u)), "Q": u}))


@pytest.mark.parametrize("seed", range(5))
def test_a_filtered_test_signal_is_no_feedback(seed):
    rng = np.random.default_rng(seed)
    u = lfilter(*butter(8, 0.5), rng.standard_normal(4000))
    y = lfilter([0, 0.1, 0.08], [1, -1.6, 0.8], u)
    assert not _states_drive_actions(read({"T": y + 1e-3 * y.std() * rng.standard_normal(len(u)), "Q": u}))


def test_that_model_is_not_taken_at_its_highest_order(monkeypatch):
    monkeypatch.setattr("koopmanrl.models.closed_loop.HIGHEST_ORDER", 1)
    model = koopmanrl.fit(plant_batch.record(plant_batch.draw(36)), state="y", action="u", latent_states=0)
    assert model.forecasts.held_out


def test_every_command_takes_that_model(cli):
    kind = plant_batch.draw(36)
    np.savez("log.npz", **plant_batch.record(kind))
    columns = ["--state", "y", "--action", "u"]
    task = ["--target", kind.targets[0][0], "--action_low", 0, "--action_high", 100, "--num_rounds", 1]
    with warnings.catch_warnings(action="ignore"):
        assert cli("fit", "log.npz", *columns, "--run_dir", "fit")[0] == cli("explain", "fit")[0] == 0
        for agent in ("skvi", "sakc"):
            assert cli(agent, "--data", "log.npz", *columns, *task, "--run_dir", agent)[0] == 0
            assert cli("export", agent, "--output_dir", f"{agent}/c")[0] == 0
            assert json.loads(Path(agent, "summary.json").read_text())["rests_at"]["u"] == pytest.approx(60, abs=3)


@pytest.mark.parametrize(("top", "pole", "dead"), [(950, 0.1, 0), (1, 0.15, 4), (100, 0.0, 2), (6, 0.1, 0)])
def test_a_quick_plant_that_is_switched_neither_wraps_nor_is_slow(top, pole, dead):
    u = np.random.default_rng(0).integers(2, size=80).repeat(10).astype(float)
    log = read({"T": lfilter([0] * (1 + dead) + [top * (1 - pole)], [1, -pole], u), "Q": u})
    assert log.periods is None and log.lengths.tolist() == [800]


def test_a_sparse_action_is_not_held_over_what_was_lost():
    frame = heater()
    on_change = frame.assign(Q=frame.Q.where(frame.Q.diff() != 0).astype(object))
    on_change.loc[300, "Q"] = "Bad"
    with pytest.warns(KoopmanWarning, match="taken as missing"):
        assert read(on_change, gaps="split").lengths.tolist() == [301, 294]
    by_the_clock = frame.assign(Q=frame.Q.where((frame.index % 3 == 0) & ~frame.index.isin(range(200, 400))))
    assert len(read(by_the_clock, gaps="split").states) < 410


def test_a_long_table_with_jitter_and_a_switch():
    frame, rng = heater(), np.random.default_rng(0)
    long = frame.assign(Q=np.where(frame.Q > 40, "ON", "OFF")).melt("time")
    log = read(long.assign(time=long.time + rng.uniform(0, 0.02, 1200)), bad_rows="keep", action_timing="after")
    assert len(log.lengths) == 1 and log.actions[-100:-1, 0] == pytest.approx(1.0 * (frame.Q[-100:-1] > 40), abs=0.01)


@pytest.mark.parametrize("dither", [0.1, 0.3])
def test_an_unstable_plant_is_not_taken_for_its_closed_loop(dither):
    rng, y, u = np.random.default_rng(0), [0.0], []
    for _ in range(800):
        u.append(-2 * y[-1] + dither * rng.normal())
        y.append(1.1 * y[-1] + 0.2 * u[-1] + 0.05 * rng.normal())
    with pytest.warns(KoopmanWarning):
        model = koopmanrl.fit({"y": y[:-1], "u": u}, state="y", action="u")
    a, b = model.linearize([0], [0])
    assert (np.abs(np.linalg.eigvals(a)).max(), b[0, 0]) == pytest.approx((1.1, 0.2), abs=0.06)
