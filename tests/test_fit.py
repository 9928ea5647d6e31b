"""Model selection, the forecasting model and `koopmanrl fit`, against systems whose answers are known."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.core.choices import REGRESSORS
from koopmanrl.data.delays import delay_transitions, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.held_out import Split
from koopmanrl.models.narx import Features, Narx, Structure
from koopmanrl.models.refinement import _Forecasts
from koopmanrl.models.settings import Hints, ModelSettings

A, B = np.array([[0.98, 0.1], [-0.2, 0.95]]), np.array([[0.0], [0.1]])
LINEAR = {"state_order": 1, "action_order": 1, "extra_features": "nothing"}
FLAGS = ("--state", "x", "v", "--action", "u", "--episode", "episode")


def spring(x, u):
    return x @ A.T + u @ B.T


def duffing(x, u):
    return spring(x, u) - 0.1 * x[:, :1] ** 3 * [0, 1]


def pendulum(x, u):
    return x + 0.05 * np.column_stack([x[:, 1], u[:, 0] - 9.8 * np.sin(x[:, 0]) - x[:, 1]])


def friction(x, u):
    return spring(x, u) - 0.05 * np.tanh(5 * x[:, 1:]) * [0, 1]


def record(step, episodes=20, length=100, *, n=2, m=1, seen=None, process=0.0, sensor=0.0, gain=None, box=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x, states, actions = rng.uniform(-box, box, (episodes, n)), [], []
    for _ in range(length):
        states.append((x + sensor * rng.normal(size=x.shape))[:, :seen])
        actions.append(rng.uniform(-1, 1, (episodes, m)) - (0 if gain is None else x @ gain))
        x = step(x, actions[-1]) + process * rng.normal(size=x.shape)
    x, u = (np.stack(part, 1).reshape(episodes * length, -1) for part in (states, actions))
    return Log(x, u, np.full(episodes, length), ("x", "v")[: x.shape[1]], ("u", "w")[:m])


def error(model, log, horizon=20):
    """The RMS error of the last step, from every tenth row."""
    h = model.history
    rows = usable_rows(log, h, horizon)[::10, None] + np.arange(1 - h, horizon + 1)
    forecast = model.simulate(log.states[rows[:, :h]], log.actions[rows[:, :-1]])
    return np.sqrt(np.mean((forecast[:, -1] - log.states[rows[:, -1]]) ** 2, axis=0))


def write(path, log, names=("x", "v", "u")):
    episode = np.repeat(np.arange(len(log.lengths)), log.lengths)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([("episode", *names), *np.column_stack([episode, log.states, log.actions]).tolist()])
    return path


@pytest.mark.parametrize(
    ("step", "options", "form"),
    [
        (spring, {}, Structure(1)),
        (spring, {"seen": 1}, Structure(2)),
        (duffing, {}, Structure(1, 3)),
        (duffing, {"seen": 1}, Structure(2, 3)),
        (duffing, {"episodes": 300, "length": 2}, Structure(1, 3)),
        (lambda x, u: 0.8 * x + 0.1 * x * u[:, :1] + u[:, 1:], {"n": 1, "m": 2}, Structure(1, products=True)),
        (lambda x, u: np.column_stack([0.9 * x[:, 0] + x[:, 4], u, x[:, 1:4]]), {"n": 5, "seen": 1}, Structure(1)),
        (lambda x, u: 1.05 * x + u, {"n": 1, "gain": [[0.5]]}, Structure(1)),
    ],
    ids=["linear", "no velocity", "cubic", "cubic, no velocity", "single steps", "bilinear", "dead time", "unstable"],
)
def test_a_system_within_the_dictionary_is_recovered_in_its_simplest_form(step, options, form):
    model = fit_model(record(step, **options))
    assert model.choice.structure == form and model.dead_time == ((4,) if options.get("n") == 5 else ())
    assert error(model, record(step, **options | {"length": 60}, seed=1)).max() < 1e-9


def test_a_swinging_pendulum_is_recovered_with_sines():
    model = fit_model(record(pendulum, box=5))
    assert model.choice.structure == Structure(1, extra_features="sines")
    assert error(model, record(pendulum, box=5, seed=1)).max() < 1e-9


@pytest.mark.parametrize(
    ("step", "options"),
    [(spring, {"process": 0.02}), (duffing, {"process": 0.01}), (spring, {"sensor": 3e-5}), (friction, {})],
    ids=["process noise", "cubic with process noise", "rounded", "outside the dictionary"],
)
def test_the_full_state_needs_no_delays(step, options):
    assert fit_model(record(step, **options), ModelSettings(refine=False)).history == 1


def test_held_out_errors_follow_the_theory_of_process_noise():
    log = record(spring, 200, 50, process=0.02)
    model = fit_model(log, ModelSettings(history=1, horizon=10, **LINEAR))
    variances = np.cumsum([(np.linalg.matrix_power(A, k) ** 2).sum(axis=1) for k in range(10)], axis=0)
    np.testing.assert_allclose(model.forecasts.errors["model"], 0.02 * np.sqrt(variances), rtol=0.15)
    steps = delay_transitions(log, 1)
    np.testing.assert_allclose(
        model.forecasts.errors["no_change"][0], np.std(steps.x_next - steps.x, axis=0), rtol=0.15
    )


def test_delays_and_refinement_each_undo_the_bias_of_sensor_noise():
    log, true = record(spring, 10, 300, sensor=0.1), record(spring, seed=1)
    plain, refined = (fit_model(log, ModelSettings(history=1, refine=flag, **LINEAR)) for flag in (False, True))
    assert error(refined, true).max() < 0.3 * error(plain, true).max()
    delayed, tolerant = (fit_model(log, ModelSettings(refine=False, tolerance=t, **LINEAR)) for t in (1.03, 1.5))
    assert error(delayed, true).max() < 0.3 * error(plain, true).max()
    assert tolerant.history < delayed.history


@pytest.mark.parametrize("form", [Structure(3), Structure(2, 2, "sines", 2, True)])
def test_the_refinement_has_the_true_derivative(form):
    log, rng = record(duffing, 2, 30), np.random.default_rng(0)
    starts = usable_rows(log, form.history, 6)
    features = Features(form, log, starts, Hints()).fit(log, starts)
    size = features.unknowns
    law = Narx(features, 0.01 * rng.normal(size=(size, 2)))
    forecasts, change = _Forecasts(log, starts, form.history, 6, np.ones(2)), 1e-6 * rng.normal(size=(size, 2))
    jacobian = forecasts.jacobian(law, forecasts.run(law)[0], np.arange(len(forecasts.actions)), np.eye(size))
    ahead, behind = (forecasts.run(replace(law, weights=law.weights + sign * change))[1] for sign in (1, -1))
    np.testing.assert_allclose(jacobian @ change.T.ravel(), (ahead - behind) / 2, rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize("horizon", [1, 50])
@pytest.mark.parametrize("method", [{}, {"regressor": "ridge", "regressor_setting": 1.0}, {"regressor": "rrr"}])
def test_the_error_is_that_of_the_model_itself_on_fresh_data(horizon, method):
    model = fit_model(record(duffing, 100, process=0.01), ModelSettings(history=1, horizon=horizon, **method))
    fresh = delay_transitions(record(duffing, 100, process=0.01, seed=1), 1)
    squares = np.mean((model.step(fresh.x, fresh.u) - fresh.x_next) ** 2, axis=0)
    assert model.error == pytest.approx(np.sqrt(np.mean(squares / np.mean((fresh.x_next - fresh.x) ** 2, 0))), rel=0.1)


def test_the_linearisation_and_the_backward_pass_of_a_known_system():
    model = fit_model(delay_transitions(record(lambda x, u: duffing(x, u) + 0.05 * x * u), 1), ModelSettings(horizon=1))
    a, b = model.linearize(np.array([0.5, -1.0]), np.array([2.0]))
    np.testing.assert_allclose(a, A + np.array([[0.1, 0], [-0.3 * 0.5**2, 0.1]]), atol=1e-8)
    np.testing.assert_allclose(b, B + np.array([[0.025], [-0.05]]), atol=1e-8)


def test_an_earlier_form_is_kept_only_while_it_suits():
    earlier = fit_model(delay_transitions(record(spring, 20), 1), settings := ModelSettings(history=1, horizon=1))
    same, other = (fit_model(delay_transitions(record(step, 30), 1), settings, earlier) for step in (spring, duffing))
    assert same.choice == earlier.choice and other.choice.structure == Structure(1, 3)


def test_units_and_origin_do_not_matter():
    log = record(duffing)
    moved = replace(log, states=log.states * [1e-9, 1e3] + [0, 1e7], actions=log.actions + 500)
    model = fit_model(moved)
    assert model.choice.structure == Structure(1, 3)
    assert (error(model, moved) / [1e-9, 1e3]).max() < 1e-8


def test_a_constant_state_stays_constant():
    log = record(spring, seen=1)
    log = replace(log, states=np.column_stack([log.states, np.full(len(log.states), 21.3)]), state_names=("x", "heat"))
    assert error(fit_model(log), log).max() < 1e-9


@settings(max_examples=3)
@given(st.permutations(range(8)))
def test_the_order_of_the_episodes_changes_nothing(order):
    log = record(duffing, 8, 40, sensor=0.02)
    log.states[::40], log.actions[::40] = 0, 0  # so that their starts cannot tell them apart
    rows = (40 * np.array(order)[:, None] + np.arange(40)).ravel()
    first, second = fit_model(log), fit_model(replace(log, states=log.states[rows], actions=log.actions[rows]))
    np.testing.assert_array_equal(first.tensor.K, second.tensor.K)
    np.testing.assert_array_equal(first.forecasts.errors["model"], second.forecasts.errors["model"])


@given(st.lists(st.integers(2, 300), min_size=1, max_size=30).filter(lambda lengths: sum(lengths) > 60))
def test_held_out_forecasts_cover_no_training_step_and_cross_no_end(lengths):
    rows = np.arange(sum(lengths), dtype=float)[:, None]
    split = Split(Log(rows, rows, np.array(lengths), ("x",), ("u",)), 50, None)
    steps = split.starts[:, None] + np.arange(split.horizon)
    assert len(split.starts) and len(split.rows(1, held=False))
    assert not np.isin(steps, split.rows(1, held=False)).any()
    assert not np.isin(steps, np.cumsum(lengths) - 1).any()


@pytest.mark.parametrize("fixed", [{"history": 3, **LINEAR}, {"history": 2, "state_order": 2, "action_order": 2}])
def test_the_tensor_advances_the_delay_state_and_its_features(fixed):
    log = record(lambda x, u: spring(x, u @ [[1], [0.5]]), m=2, seen=1)
    model = fit_model(log, ModelSettings(**fixed))
    data, tensor = delay_transitions(log, model.history), model.tensor
    np.testing.assert_allclose(tensor.predict(data.x, data.u), data.x_next, atol=1e-9)
    np.testing.assert_allclose(tensor.predict_features(data.x, data.u), tensor.state_dictionary(data.x_next), atol=1e-5)
    assert len(model.variable_names) == data.x.shape[1]


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_every_regressor_finds_a_linear_system(regressor):
    model = fit_model(record(spring, process=1e-4), ModelSettings(history=1, regressor=regressor, **LINEAR))
    assert (model.tensor.regressor, model.choice.refined) == (regressor, False)
    assert error(model, record(spring, seed=1)).max() < 2e-3


def test_the_stored_model_of_format_1_forecasts_its_known_system():
    """It holds x′ = 1.5x − 0.7x[t−1] + 0.5u + 0.25u[t−1] − 0.1x·u."""
    model = koopmanrl.load(Path(__file__).parent / "fixtures/format_1/model.safetensors")
    assert (model.history, model.variable_names, model.action_names) == (2, ("x", "x[t-1]", "u[t-1]"), ("u",))
    assert model.dt == 0.1
    np.testing.assert_allclose(model.simulate([[1], [2]], [[4], [1], [0]]), [[3.6], [4.25]], atol=1e-9)
    assert model.simulate(np.zeros((5, 1, 2, 1)), np.zeros((3, 8, 1))).shape == (5, 3, 7, 1)
    for states, actions in (([[1]], [[1], [1]]), ([[1], [2]], [[1]]), (np.ones((2, 2, 1)), np.ones((3, 2, 1)))):
        with pytest.raises(InputError, match="must have"):
            model.simulate(states, actions)
    with pytest.warns(KoopmanWarning, match="stops being finite"):
        model.simulate([[1], [2]], np.full((9, 1), 1e100))


def test_fit_writes_a_model_a_report_and_a_figure(cli):
    log, names = record(duffing), ("=1+1", "$v_{$", "u")
    status, out, _ = cli("fit", write("a.csv", log, names), "--state", *names[:2], *FLAGS[3:], "--run_dir", "out")
    assert status == 0
    assert "history 1, state Monomials(3)" in out and "no change" in out
    model = koopmanrl.load("out")
    assert model.state_names == names[:2] and error(model, log).max() < 1e-9
    model.save("copy")
    assert Path("copy").read_bytes() == Path("out/model.safetensors").read_bytes()
    rows = list(csv.DictReader(Path("out/errors.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["state"]) == (100, "'=1+1")
    assert float(rows[49]["model"]) < 1e-9 < float(rows[49]["linear"]) < float(rows[49]["no_change"])
    assert json.loads(Path("out/summary.json").read_text())["chosen"]["state_order"] == 3
    assert Path("out/forecast.png").read_bytes().startswith(b"\x89PNG")
    assert cli("fit", "a.csv", *FLAGS, "--run_dir", "out")[0] == 2


def test_fit_warns_of_a_log_under_feedback_alone(cli):
    log = record(lambda x, u: spring(x, -x[:, 1:]))
    status, _, err = cli("fit", write("a.csv", replace(log, actions=-log.states[:, 1:])), *FLAGS)
    assert status == 0 and "warning: the actions do not excite the system: 'u' follows from the state" in err
    assert len(list(Path("runs/FIT").glob("a__model__*/model.safetensors"))) == 1


@pytest.mark.parametrize(
    ("length", "flags", "message"),
    [
        (50, ("--state", "y"), "unknown column 'y'"),
        (50, ("--history", 50), "Lower --history"),
        (50, ("--history", 9, "--state_order", 9), "the limit is"),
        (50, ("--state_order", 15), "unknowns"),
        (50, ("--regressor", "ols", "--regressor_setting", 1), "takes no regressor_setting"),
        (4, (), "a fit needs at least"),
    ],
)
def test_a_mistake_makes_no_folder(cli, length, flags, message):
    status, _, err = cli("fit", write("a.csv", record(spring, 2, length)), *FLAGS, *flags, "--run_dir", "out")
    assert status == 2 and message in err
    assert not Path("out").exists()


def test_help_needs_neither_torch_nor_scikit_learn(spawn):
    out, imports = spawn("-X", "importtime", "-m", "koopmanrl", "fit", "--help").communicate()
    assert "--skip_rows" in out
    assert "torch" not in imports and "sklearn" not in imports


@pytest.mark.slow
def test_the_rotary_pendulum_is_forecast_about_as_well_as_by_pykoop(shared):
    columns = LogSettings(("theta", "alpha"), ("plant_input",), time="t", skip_rows=500)
    train, test = (read_logs(shared / f"data/qube/{name}.csv", columns) for name in ("train", "test"))
    assert (error(fit_model(train), test, 50) < 1.1 * np.array([0.0119, 0.0134])).all()


@pytest.mark.slow
def test_a_free_run_of_a_drive_with_friction_stays_near_its_log(shared):
    record = np.load(shared / "data/records/emps.npz")
    model = koopmanrl.fit({"y": record["y"], "u": record["u"]}, state="y", action="u")
    for y, u in ((record[f"{part}y"][:, None], record[f"{part}u"][:, None]) for part in ("", "test_")):
        assert np.abs(model.simulate(y[: model.history], u[:-1]) - y[model.history :]).max() < 10 * y.std()


def test_the_fatigue_rig_is_forecast_better_than_by_pykoop(shared):
    log = read_logs(shared / "data/faster/faster.csv", LogSettings(("y",), ("u",), time="t"))
    assert log.lengths.tolist() == [21_275]  # its repeated stamps are no gaps
    train, test = (
        replace(log, states=log.states[rows], actions=log.actions[rows], lengths=np.array([len(log.states[rows])]))
        for rows in (slice(10_637), slice(10_637, None))
    )
    assert error(fit_model(train, ModelSettings(latent_states=0)), test, 50) < 0.0311
