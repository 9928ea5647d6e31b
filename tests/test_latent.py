"""The model with a latent state: its gradients and its algebra, what it learns, and all that is built on a model."""

import json
import shutil
import sys
from dataclasses import replace
from functools import cache
from itertools import accumulate
from unittest.mock import patch

import numpy as np
import plants
import pytest
import rigs
from scipy.signal import lfilter
from test_export import compiled
from test_onnx import assert_same_actions

import koopmanrl
from koopmanrl import InputError
from koopmanrl.data.logs.log import Log
from koopmanrl.models.latent import search, training
from koopmanrl.models.latent.evidence import leaves_structure
from koopmanrl.models.latent.state_space import StateSpace
from koopmanrl.models.latent.subspace import Subspace, stabilised
from koopmanrl.models.latent.windows import Windows

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
COLUMNS = {"state": ["y"], "action": ["u"]}
NOISE = 0.002


@pytest.fixture(autouse=True, scope="module")
def short_search():
    """Both searches are cut down, for speed."""
    stages = (search.Stage(3, 6, 25, 2000, 200, 1e11),)
    with (
        patch.multiple(search, _STAGES=stages, _LAST=replace(stages[0], iterations=15, rows=3000), _ORDERS=(1, 2)),
        patch.multiple("koopmanrl.models.search", _HISTORIES=(1, 3), _HIGHEST_STATE_ORDER=2, EXTRA_FEATURES=()),
    ):
        yield


class Sandwich:
    """Wiener–Hammerstein: a lag, a curve that saturates, and another lag. Only the last one's state is measured."""

    def __init__(self, dead_time=0):
        self.inner = self.y = 0.0
        self.waiting = [0.0] * dead_time

    def step(self, u):
        self.waiting.append(float(np.ravel(u)[0]))
        self.y = 0.85 * self.y + 0.15 * (np.tanh(3 * self.inner) + 0.2 * self.inner)
        self.inner = 0.7 * self.inner + 0.3 * self.waiting.pop(0)
        return self.y


class DeadZone(Sandwich):
    """Its curve is nearly flat about 0, so no fixed gain suits both there and beyond."""

    def step(self, u):
        self.y = 0.8 * self.y + 0.2 * (self.inner - 0.9 * np.clip(self.inner, -0.4, 0.4))
        self.inner = 0.8 * self.inner + 0.2 * float(np.ravel(u)[0])
        return self.y


def record(seed, dead_time=0, rows=3000, kind=Sandwich):
    rng, plant = np.random.default_rng(seed), kind(dead_time)
    u = np.repeat(rng.uniform(-1.5, 1.5, rows // 5), 5)
    y = np.array([0, *map(plant.step, u[:-1])])
    return {"y": y + NOISE * rng.standard_normal(rows), "u": u}


@cache
def fitted(dead_time=0, **settings):
    return koopmanrl.fit(record(0, dead_time), **COLUMNS, **settings)


def free_run_error(model, dead_time=0):
    test, h = record(1, dead_time), model.history
    return np.std(model.simulate(test["y"][:h, None], test["u"][:-1, None])[:, 0] - test["y"][h:])


def random_model(rng, n=2, order=3):
    pairs = np.array([(i, 0) for i in range(1 + order)] + [(0, 1), (0, 2)])
    model = StateSpace(
        np.zeros((n + order, len(pairs))), np.zeros((0, 1 + order)), np.zeros((order, n)), pairs, np.zeros(order)
    )
    model = model.with_units(np.zeros((4, 1 + order)), actions=1)
    return model.with_parameters(0.2 * rng.standard_normal(len(model.parameters)))


def test_the_jacobian_is_that_of_differences():
    rng = np.random.default_rng(0)
    model, past, psi = random_model(rng), rng.normal(size=(2, 5, 2)), rng.normal(size=(2, 12, 3))
    weights = rng.random((2, 8, 2))

    def outputs(parameters):
        return (model.with_parameters(parameters).simulate(past, psi)[0][..., :2] * weights).ravel()

    steps = 1e-6 * np.eye(len(model.parameters))
    differences = [(outputs(model.parameters + step) - outputs(model.parameters - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(model.simulate(past, psi, weights)[1], np.transpose(differences), atol=1e-7)


def test_another_basis_and_new_units_change_no_forecast():
    rng = np.random.default_rng(1)
    model, past, psi = random_model(rng), rng.normal(size=(3, 5, 2)), rng.normal(size=(3, 200, 3))
    psi[..., 0] = 1
    before = model.simulate(past, psi)[0]
    other = model.whitened(before[..., 2:].reshape(-1, 3)).with_units(rng.normal(size=(2, 4)), actions=2)
    after = other.simulate(past, psi)[0]
    np.testing.assert_allclose(after[..., :2], before[..., :2], atol=1e-9)
    np.testing.assert_allclose(np.cov(after[..., 2:].reshape(-1, 3).T), np.eye(3), atol=0.1)


@pytest.mark.parametrize("poles", [[0.9, 0.5], [0.95 + 0.2j, 0.95 - 0.2j], [1.0, 0.8]])
def test_a_linear_plant_gives_its_poles_and_its_observer_finds_the_state(poles):
    u = np.random.default_rng(0).standard_normal(2000)
    y = lfilter([0, 0.1, 0.05], np.poly(poles).real, u)
    log = Log(y[:, None] / y.std(), np.c_[np.ones(len(u)), u], np.array([len(u)]), (), ())
    model = stabilised(Subspace(log, 10, np.zeros(len(u), bool)).model(2), 48)
    assert np.sort_complex(np.linalg.eigvals(model.matrix[1:, 1:3])) == pytest.approx(np.sort_complex(poles), abs=1e-3)
    windows = Windows.spread(log, 48, 50, 1000, np.ones(len(u), bool))
    assert windows.rms(windows.residuals(training.trained(model, [windows], 10))) < 1e-3


def test_it_is_chosen_by_default_and_forecasts_near_the_noise():
    model = fitted()
    assert model.latent_states and free_run_error(model) < min(2 * NOISE, free_run_error(fitted(latent_states=0)) / 3)


def test_without_training_the_fixed_features_stay(monkeypatch):
    monkeypatch.setattr(search, "trained", lambda model, *_: model)
    assert not koopmanrl.fit(record(0), **COLUMNS).latent_states


@pytest.mark.parametrize("rows", [40, 100])
def test_a_short_log_gets_none(rows):
    assert not koopmanrl.fit(record(0, rows=rows), **COLUMNS).latent_states
    with pytest.raises(InputError, match="need 200 rows"):
        koopmanrl.fit(record(0, rows=rows), **COLUMNS, latent_states=2)


def test_one_that_would_run_away_is_not_taken(monkeypatch):
    def unstable(self, model):
        matrix = model.matrix.copy()
        matrix[1:, 1 : 1 + model.order] = 1.001 * np.eye(model.order)
        matrix[1:, 1 + model.order :] = 0
        return replace(model, matrix=matrix)

    monkeypatch.setattr(search.LatentSearch, "finished", unstable)
    assert not koopmanrl.fit(record(0), **COLUMNS).latent_states


@pytest.mark.parametrize("kind", ["sensor", "process", "drift"])
@pytest.mark.parametrize("seed", range(3))
def test_noise_is_no_reason_to_try_it(kind, seed):
    rng = np.random.default_rng(seed)
    u, noise = np.repeat(rng.standard_normal(400), 5), rng.standard_normal(2000)
    inside = {"sensor": 0, "process": 0.5 * noise, "drift": np.cumsum(0.02 * noise)}[kind]
    y = lfilter([0, 0.1, 0.1], [1, -1.5, 0.7], u + inside) + 0.1 * rng.standard_normal(2000)
    model = koopmanrl.fit({"y": y, "u": u}, **COLUMNS, linear=True, history=6)
    assert not leaves_structure(model, Log(y[:, None], u[:, None], np.array([2000]), (), ()))


def backlash(seed, rows=3000):
    """A play of ±0.3 before two lags. It remembers the last reversal, however long ago that was."""
    rng = np.random.default_rng(seed)
    u = lfilter([0.3], [1, -0.9], rng.standard_normal(rows))
    play = list(accumulate(u, lambda held, pushed: np.clip(held, pushed - 0.3, pushed + 0.3)))
    return {"y": lfilter([0, 0.1, 0.05], [1, -1.4, 0.55], play) + 0.02 * rng.standard_normal(rows), "u": u}


@pytest.mark.parametrize("seed", range(3))
def test_backlash_is_a_reason_to_try_it(seed):
    log = backlash(seed)
    model = koopmanrl.fit(log, **COLUMNS, history=3, state_order=3)
    assert leaves_structure(model, Log(log["y"][:, None], log["u"][:, None], np.array([3000]), (), ()))


@pytest.mark.parametrize(("kind", "seed"), [(rigs.FourTanks, 2), (plants.Exothermic, 1)], ids=["explained", "unstable"])
def test_it_is_not_tried_where_it_cannot_win(kind, seed, tmp_path, monkeypatch):
    monkeypatch.setattr("koopmanrl.models.search._HISTORIES", (1, 8, 12))
    monkeypatch.setattr("koopmanrl.models.search.EXTRA_FEATURES", ("sines",))
    monkeypatch.setattr(search.LatentSearch, "best", lambda *_: pytest.fail("minutes would be spent"))
    sys.modules[kind.__module__].write_log(kind, tmp_path / "log.csv", seed=seed)
    assert not koopmanrl.fit(tmp_path / "log.csv", state=kind.states, action=kind.actions).latent_states


def ringing(seed, modes, rows=5000):
    """So many lightly damped modes, under a noisy sensor."""
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(rows)
    poles = 0.995 * np.exp(1j * np.linspace(0.1, 0.6, modes))
    y = sum(lfilter([0, 0.1 * (-1) ** i], [1, -pole], u).imag for i, pole in enumerate(poles))
    return {"y": y + 0.03 * y.std() * rng.standard_normal(rows), "u": u}


def test_many_lightly_damped_modes_get_their_states(monkeypatch):
    monkeypatch.setattr(search, "_ORDERS", (2, 8, 14))
    monkeypatch.setattr(search, "_STAGES", (search.Stage(1, 2, 2, 2000, 200, 1e11),))
    monkeypatch.setattr(search, "_LAST", search._STAGES[0])
    monkeypatch.setattr(search, "_LINEAR_ITERATIONS", 1)
    monkeypatch.setattr("koopmanrl.models.search._HISTORIES", (16,))
    model, test = koopmanrl.fit(ringing(0, 7), **COLUMNS), ringing(1, 7)
    h = model.history
    errors = model.simulate(test["y"][:h, None], test["u"][:-1, None])[:, 0] - test["y"][h:]
    assert model.latent_states >= 14 and errors.std() < 0.05 * test["y"].std()


def test_a_dead_time_is_kept_apart_and_the_whole_tensor_steps_as_the_model_does(tmp_path):
    fitted(6, latent_states=3).save(tmp_path / "model")
    model, test = koopmanrl.load(tmp_path / "model"), record(1, 6)
    assert model.dead_time == (6,) and free_run_error(model, 6) < 2 * NOISE
    h, y, u = model.history, test["y"][:, None], test["u"][:, None]
    z, steps = model.encode(y[:h], u[: h - 1]), []
    assert len(z) == len(model.variable_names) == 4 + model.dead_time[0] and model.variable_names[1] == "latent0"
    for action in u[h - 1 : h + 19]:
        steps.append((z := model.tensor.predict(z, action))[:1])
    np.testing.assert_allclose(steps, model.simulate(y[:h], u[: h + 19]), atol=1e-9)


@pytest.mark.parametrize("u", [0.0, 0.4])
def test_its_linearisation_has_the_plants_steady_gain(u):
    a, b = fitted().linearize([np.tanh(3 * u) + 0.2 * u], [u])
    assert np.linalg.solve(np.eye(len(a)) - a, b)[0, 0] == pytest.approx(3 / np.cosh(3 * u) ** 2 + 0.2, rel=0.1)


def test_the_commands_take_it(cli, tmp_path):
    np.savez("log.npz", **record(0))
    status, out, _ = cli("fit", "log.npz", "--state", "y", "--action", "u", "--latent_states", 3, "--run_dir", "fit")
    assert status == 0 and "3 latent states" in out and (tmp_path / "fit/forecast.png").exists()
    assert json.loads((tmp_path / "fit/summary.json").read_text())["latent_states"] == 3
    status, out, _ = cli("explain", "fit")
    assert status == 0 and "latent2'" in out


@pytest.mark.parametrize(
    "settings", [{"linear": True}, {"regressor": "lasso"}, {"refine": False}, {"history": 2}, {"latent_states": 30}]
)
def test_settings_that_contradict_it_are_refused(settings):
    with pytest.raises(InputError, match="latent states"):
        koopmanrl.fit(record(0, rows=300), **COLUMNS, **{"latent_states": 2} | settings)


@pytest.mark.parametrize(("kind", "seed", "most"), [(Sandwich, 1, 1.0), (DeadZone, 0, 0.7)])
def test_mpc_takes_it_only_where_it_controls_better(kind, seed, most):
    def error(**settings):
        task = COLUMNS | {"target": [0.0], "action_low": [-1.5], "action_high": [1.5]}
        policy, plant = koopmanrl.train("mpc", data=record(seed, kind=kind), **task, **settings).policy, kind()
        return sum(abs(plant.step(policy.act([plant.y], target=[r])) - r) for r in np.repeat([0.2, -0.2, 0.05], 80))

    assert error() <= most * error(latent_states=0)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(
    ("agent", "dead_time", "settings"),
    [
        ("mpc", 0, {"latent_states": 3}),
        ("skvi", 6, {"action_weights": 0.01, "num_rounds": 1, "latent_states": 3}),
        ("mpc", 6, {"action_weights": 0.01, "latent_states": 3}),
        ("sakc", 0, {"action_weights": 0.01, "num_rounds": 1}),
    ],
)
@pytest.mark.slow(but="mpc-0|skvi")
def test_a_controller_holds_the_plant_and_so_does_its_c(agent, dead_time, settings, cli, tmp_path):
    task = COLUMNS | {"target": [0.6], "action_low": [-1.5], "action_high": [1.5], "run_dir": "run"}
    result = koopmanrl.train(agent, data=record(0, dead_time), **task, **settings)
    assert result.summary["logs"]["latent_states"]
    load, inputs = (0.3, [[0.6]]) if agent == "mpc" else (0.0, [])

    def outputs(act):
        plant = Sandwich(dead_time)
        noise = NOISE * np.random.default_rng(0).standard_normal(300)
        return np.array([plant.step(act([plant.y + noise[step]]) + load * (step > 100)) for step in range(300)])

    in_python = outputs(koopmanrl.load("run").act)
    assert np.abs(in_python[[*range(80, 100), *range(280, 300)]] - 0.6).max() < 0.02
    with compiled(result.policy, tmp_path) as act:
        np.testing.assert_allclose(outputs(lambda y: act(y, *inputs)), in_python, atol=1e-5)
    if agent != "mpc":
        assert_same_actions(result.policy)
    assert cli("explain", "run")[0] == cli("plot", "run", "--no_gif")[0] == 0
