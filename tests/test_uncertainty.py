"""`simulate(..., return_std=True)`: against theory, and by how many new measurements fall within two of them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from test_latent import fitted, record, short_search  # noqa: F401  (the last is a fixture)

import koopmanrl

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
COLUMNS = {"state": ["y"], "action": ["u"]}


def lag(seed, pole=0.9, process=0.1, sensor=0.0, dead_time=0, rows=4000, draw=lambda rng, rows: rng.normal(size=rows)):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.standard_normal(rows // 4), 4)
    y = lfilter([0] * dead_time + [0, 0.3], [1, -pole], u) + lfilter([process], [1, -pole], draw(rng, rows))
    return {"y": y + sensor * rng.standard_normal(rows), "u": u}


def duffing(seed):
    rng, x, v, y = np.random.default_rng(seed), 0.0, 0.0, []
    for force in (u := np.repeat(rng.uniform(-2, 2, 300), 10)):
        y.append(x + 0.01 * rng.standard_normal())
        v += 0.1 * (force - x - x**3 - 0.6 * v + 0.2 * rng.standard_normal())
        x += 0.1 * v
    return {"y": np.array(y), "u": u}


def coverage(model, log, steps):
    rows = np.arange(0, len(log["y"]) - model.history - steps, 7)[:, None] + np.arange(model.history + steps)
    y, u = log["y"][rows, None], log["u"][rows[:, :-1], None]
    mean, std = model.simulate(y[:, : model.history], u, return_std=True)
    assert mean.shape == std.shape and np.array_equal(mean, model.simulate(y[:, : model.history], u))
    return np.mean(np.abs(mean - y[:, model.history :]) < 2 * std)


@pytest.mark.parametrize("pole", [0.9, 1.0])
def test_it_grows_as_the_noise_adds_up(pole):
    model = koopmanrl.fit(lag(0, pole, rows=20_000), **COLUMNS, linear=True, history=1, refine=False)
    std = model.simulate([[0.0]], np.zeros((2000, 1)), return_std=True)[1][:, 0]
    theory = 0.1 * np.sqrt(np.cumsum(pole ** (2 * np.arange(2000))))
    steps = [0, 9, 99, 1999]
    assert std[steps] == pytest.approx(theory[steps], rel=0.2 if pole < 1 else 0.5)


PLANTS = {
    "sensor noise": lambda seed: lag(seed, process=0, sensor=0.1),
    "dead time": lambda seed: lag(seed, sensor=0.05, dead_time=8),
    "heavy tails": lambda seed: lag(seed, draw=lambda rng, rows: rng.standard_t(3, rows)),
    "short log": lambda seed: lag(seed, sensor=0.05, rows=4000 if seed else 400),
    "nonlinear": duffing,
}


@pytest.mark.parametrize("plant", PLANTS)
def test_two_deviations_cover_new_measurements(plant, tmp_path):
    koopmanrl.fit(PLANTS[plant](0), **COLUMNS, latent_states=0).save(tmp_path / "model")
    for steps in (1, 20, 800):
        assert 0.85 < coverage(koopmanrl.load(tmp_path / "model"), PLANTS[plant](1), steps) < 0.99


def test_so_do_those_of_a_latent_model_and_of_a_controllers(tmp_path):
    assert 0.85 < coverage(fitted(), record(1), 200) < 0.99
    task = {"target": 0, "action_low": -3, "action_high": 3, "run_dir": tmp_path}
    koopmanrl.train("mpc", data=lag(0, sensor=0.05), **COLUMNS, **task)
    assert 0.85 < coverage(koopmanrl.load(tmp_path / "model.safetensors"), lag(1, sensor=0.05), 100) < 0.99


def test_a_model_that_was_stored_without_its_errors_says_so():
    model = replace(koopmanrl.fit(lag(0, rows=200), **COLUMNS, history=1), deviations=None)
    with pytest.raises(koopmanrl.InputError, match="Fit it again"):
        model.simulate([[0.0]], [[0.0]], return_std=True)
