"""Prediction-error models: the likelihood, and what is recovered from logs of known plants."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials
from koopmanrl.models.armax.ensemble import identify, most_informative
from koopmanrl.models.armax.likelihood import least_squares, maximum_likelihood, noise_with_roots, with_order
from koopmanrl.models.settings import ModelSettings


@given(st.lists(st.floats(0.02, 1), min_size=1, max_size=3), st.lists(st.integers(3, 30), min_size=2, max_size=3))
def test_the_likelihood_is_that_of_the_dense_covariance(distances, lengths):
    ages, polynomial = np.concatenate(list(map(np.arange, lengths))), np.poly(1 - np.array(distances))
    lags = np.pad(np.correlate(polynomial, polynomial, "full")[len(distances) :], (0, 30))
    covariance = scipy.linalg.block_diag(*(scipy.linalg.toeplitz(lags[:length]) for length in lengths))
    table = np.random.default_rng(0).normal(size=(3, len(ages)))
    white = np.linalg.solve(np.linalg.cholesky(covariance), table.T)
    coefficients, (squares,) = np.linalg.lstsq(white[:, :2], white[:, 2])[:2]
    deviance = len(ages) * np.log(squares / len(ages)) + np.linalg.slogdet(covariance)[1]

    noise = noise_with_roots(np.array(distances))
    for each in (noise, with_order(noise, len(noise) + 2)):
        fit = least_squares(table, each, ages)
        assert fit.coefficients == pytest.approx(coefficients, abs=1e-6)
        assert fit.deviance == pytest.approx(deviance, abs=1e-5)


def test_a_moving_average_is_recovered():
    x, e = np.random.default_rng(0).normal(size=(2, 5000))
    table = np.array([x, 2 * x + signal.lfilter([1, -0.9], 1, e)])
    fit = maximum_likelihood(table, noise_with_roots(np.array([0.8])), np.arange(5000), 20)
    assert np.exp(fit.noise) == pytest.approx([0.1], abs=0.02) and fit.coefficients == pytest.approx([2], abs=0.02)
    assert np.corrcoef(fit.innovations, e)[0, 1] > 0.995


def closed_loop_log(seed, rows=2000, drift=0.0, valve=lambda u: u, delay=2, sigma=0.05):
    """Of y′ = 0.9·y + 0.2·u, whose steady gain is 2, under a PI and a test signal, with a load that wanders."""
    rng, x, integral, load, ys, us = np.random.default_rng(seed), 0.0, 0.0, 0.0, [], [0.0] * delay
    for test in rng.choice([-1, -0.3, 0.3, 1], rows).repeat(5)[:rows]:
        ys.append(x + sigma * rng.standard_normal())
        integral -= 0.04 * ys[-1]
        us.append(integral - 0.4 * ys[-1] + test)
        load = 0.995 * load + 0.1 * drift * rng.standard_normal()
        x = 0.9 * x + 0.2 * (valve(us[-1 - delay]) + load)
    return {"y": np.array(ys), "u": np.array(us[delay:])}


def as_log(table):
    return Log(table["y"][:, None], table["u"][:, None], np.array([len(table["y"])]), ("y",), ("u",))


def identified(table):
    return identify(as_log(table), Standardiser.of_std(np.c_[table["y"], table["u"]]), ModelSettings())


def steady_gain(predictor, u=0.0):
    row = predictor.units(np.array([0.0, u]))
    of_y, of_u = predictor.steady_jacobian(row)[0] / predictor.units.scale
    return -of_u / of_y


@pytest.mark.parametrize("seed", range(4))
def test_feedback_and_a_wandering_load_do_not_bias_the_gain(seed):
    table = closed_loop_log(seed, drift=2.0)
    y, u = table["y"], table["u"]
    plain = np.linalg.lstsq(np.c_[y[2:-1], u[:-3], np.ones(len(y) - 3)], y[3:])[0]
    assert plain[1] < 0.2 / 3  # least squares misses most of what the action does

    ensemble = identified(table)
    gains = [steady_gain(plant) for plant in ensemble.plants]
    assert len(ensemble.models) == 1 and ensemble.models[0].dead_time.tolist() == [2]
    assert gains[0] == pytest.approx(2, rel=0.15) and min(gains) < 2 < max(gains)


def test_the_plausible_plants_draw_together_as_a_log_grows():
    short, long = (
        np.std([steady_gain(plant) for plant in identified(closed_loop_log(0, rows, 1.0)).plants])
        for rows in (300, 4800)
    )
    assert 2 < short / long < 10  # by the square root of 16


def test_a_curve_is_taken_where_there_is_one():
    linear, curved = identified(closed_loop_log(0, valve=lambda u: u + 0.2 * u**2)).models
    assert linear.linear and [steady_gain(curved, u) for u in (-1, 1)] == pytest.approx([1.2, 2.8], rel=0.05)


def test_of_a_long_log_the_excited_part_is_kept():
    rng = np.random.default_rng(0)
    u = 0.01 * rng.standard_normal(60_000)
    u[41_000:43_000] += rng.choice([-1, 1], 2000)
    kept = most_informative(as_log({"y": rng.standard_normal(len(u)), "u": u}))
    assert len(kept.states) <= 12_000 and (np.abs(kept.actions) > 0.5).sum() == 2000


def test_sparse_monomials_are_some_of_all():
    x = np.random.default_rng(0).normal(size=(5, 3))
    sparse, full = SparseMonomials([(0, 2), (1, 1, 2)]), Monomials(3)
    assert {(), (0,), (1,), (2,), (0, 2), (1, 1, 2)} <= set(sparse.terms(3)) and sparse.size(3) < 9
    assert sparse(x) == pytest.approx(full(x)[:, [full.terms(3).index(term) for term in sparse.terms(3)]])
