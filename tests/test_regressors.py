"""Each regressor against an answer that is known without it."""

import numpy as np
import pytest
from naming import feature_names
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Lasso, LinearRegression, MultiTaskLasso, Ridge
from sklearn.tree import DecisionTreeRegressor

from koopmanrl import InputError, KoopmanWarning
from koopmanrl.core.choices import REGRESSORS
from koopmanrl.koopman_tensor import Fourier, KoopmanTensor, Monomials, ols
from koopmanrl.koopman_tensor.least_squares import Problem
from koopmanrl.koopman_tensor.polynomials import linear_tensor
from koopmanrl.koopman_tensor.regressors import METHODS, Regression, training_rows

A, B = np.array([[0.9, 0.2], [-0.1, 0.7]]), np.array([[0.0], [0.5]])


def rms(values):
    return np.sqrt(np.mean(values**2, axis=0))


def fit(design, targets, name, setting=None):
    return Regression(Problem.of(design, targets)).fit(name, setting)


@pytest.fixture
def unit():
    """A correlated design and noisy targets, with every column of unit RMS."""
    rng = np.random.default_rng(0)
    design = rng.standard_normal((500, 6)) @ (np.eye(6) + 0.5 * rng.standard_normal((6, 6)))
    targets = design @ rng.standard_normal((6, 4)) + 0.3 * rng.standard_normal((500, 4))
    return design / rms(design), targets / rms(targets)


@pytest.fixture
def linear():
    rng = np.random.default_rng(1)
    x, u = rng.uniform(-3, 3, (600, 2)), rng.uniform(-1, 1, (600, 1))
    return x, u, x @ A.T + u @ B.T


def test_ridge_solves_the_penalised_normal_equations(unit):
    design, targets = unit
    expected = np.linalg.solve(design.T @ design / 500 + 0.01 * np.eye(6), design.T @ targets / 500)
    np.testing.assert_allclose(fit(design, targets, "ridge", 0.01), expected, atol=1e-11)


def test_tsvd_is_the_pseudoinverse_cut_at_that_eigenvalue(unit):
    design, targets = unit
    expected = np.linalg.pinv(design, rcond=np.sqrt(0.05)) @ targets
    assert np.abs(expected - ols(design, targets)).max() > 0.01
    np.testing.assert_allclose(fit(design, targets, "tsvd", 0.05), expected, atol=1e-11)


def test_rrr_is_ols_at_full_rank_and_the_best_approximation_below(unit):
    design, targets = unit
    np.testing.assert_allclose(fit(design, targets, "rrr", 1.0), ols(design, targets), atol=1e-11)
    left, singular, right = np.linalg.svd(design @ ols(design, targets), full_matrices=False)
    np.testing.assert_allclose(design @ fit(*unit, "rrr", 0.5), left[:, :2] * singular[:2] @ right[:2], atol=1e-10)


@pytest.mark.parametrize("penalty", [1e-4, 0.05, 2.0])
def test_lasso_agrees_with_coordinate_descent(unit, penalty):
    expected = Lasso(penalty, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(*unit).coef_.T
    found = fit(*unit, "lasso", penalty)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    np.testing.assert_array_equal(found == 0, expected == 0)


def test_lasso_meets_its_optimality_conditions_on_dependent_columns(unit):
    design, targets = np.hstack([unit[0], unit[0][:, :2]]), unit[1]
    solution = fit(design, targets, "lasso", 0.01)
    slope = design.T @ (targets - design @ solution) / 500
    assert np.abs(slope).max() <= 0.01 + 1e-10
    np.testing.assert_allclose(slope[solution != 0], 0.01 * np.sign(solution[solution != 0]), atol=1e-10)


def test_tls_is_the_least_singular_direction(unit):
    design, targets = unit
    null = np.linalg.svd(np.column_stack([design, targets[:, 2]]), full_matrices=False)[2][-1]
    np.testing.assert_allclose(fit(design, targets, "tls")[:, 2], -null[:-1] / null[-1], rtol=1e-8)


def test_tls_undoes_the_attenuation_by_noisy_regressors():
    rng = np.random.default_rng(2)
    truth = rng.standard_normal((20_000, 1))
    design, targets = (factor * (truth + 0.5 * rng.standard_normal(truth.shape)) for factor in (1, 3))
    assert ols(design, targets).item() == pytest.approx(3 / 1.25, rel=0.02)
    assert fit(design, targets, "tls").item() == pytest.approx(3, rel=0.02)


def test_huber_reaches_the_limit_of_plain_reweighting(unit):
    design, targets = unit[0], unit[1] + 0.2 * np.random.default_rng(3).standard_cauchy((500, 4))
    for found, target in zip(fit(design, targets, "huber").T, targets.T, strict=True):
        weights = np.ones(500)
        for _ in range(200):
            expected = np.linalg.solve(design.T * weights @ design, design.T * weights @ target)
            size = np.abs(target - design @ expected)
            limit = 1.345 * np.median(size) / 0.6745
            weights = np.minimum(1, limit / size)
        assert rms(design @ (found - expected)) < 2e-3 * limit


@pytest.mark.parametrize("size", [30.0, 1e6])
def test_huber_withstands_outliers_that_spoil_ols(linear, size):
    x, u, x_next = linear
    rng = np.random.default_rng(4)
    spoilt = x_next + 1e-3 * rng.standard_normal(x.shape)
    spoilt[::10] += size * rng.uniform(0.5, 1, (60, 2))
    errors = {
        name: np.abs(KoopmanTensor(Monomials(1), Monomials(1), name).fit(x, u, spoilt).predict(x, u) - x_next).max()
        for name in ("ols", "huber")
    }
    assert errors["huber"] < 2e-3 and errors["ols"] > 1


def test_sindy_finds_exactly_the_terms_of_a_sparse_system():
    rng = np.random.default_rng(5)
    x, u = rng.uniform(-1, 1, (2000, 2)), rng.uniform(-1, 1, (2000, 1))
    x_next = x + 0.1 * np.column_stack([x[:, 1], -x[:, 0] + x[:, 0] ** 2 * x[:, 1] + u[:, 0] * x[:, 0]])
    tensor = KoopmanTensor(Monomials(3), Monomials(1), "sindy", regressor_setting=0.03)
    rows = tensor.fit(x, u, x_next + 1e-4 * rng.standard_normal(x.shape)).K[1:3]
    names = feature_names(Monomials(3), "xy")
    found = {("xy"[i], names[j], "1u"[z]): rows[i, j, z] for i, j, z in np.argwhere(rows)}
    of_x = {("x", "x", "1"): 1, ("x", "y", "1"): 0.1}
    of_y = {("y", "y", "1"): 1, ("y", "x", "1"): -0.1, ("y", "x^2*y", "1"): 0.1, ("y", "x", "u"): 0.1}
    assert found == pytest.approx(of_x | of_y, abs=1e-4)


@pytest.mark.parametrize("name", REGRESSORS)
def test_every_regressor_recovers_an_exact_model(linear, name):
    tensor = KoopmanTensor(Monomials(2), Monomials(2), name).fit(*linear)
    np.testing.assert_allclose(tensor.K, linear_tensor(A, B, 2, 2), atol=1e-4 if name == "lasso" else 1e-8)


@pytest.mark.parametrize("name", ["rrr", "sindy", "tls", "huber"])
def test_an_ill_conditioned_exact_fit_loses_no_more_digits_than_ols(name):
    design = np.vander(np.linspace(0, 1, 3000), 7)
    solution = fit(design, design.sum(axis=1, keepdims=True), name, {"rrr": 1.0, "sindy": 1e-4}.get(name))
    np.testing.assert_allclose(solution, 1, atol=1e-10)


@pytest.mark.parametrize("name", METHODS)
def test_units_do_not_matter(unit, name):
    columns, outputs, grid = 10.0 ** np.arange(-3, 3), np.array([1e-4, 1, 7, 1e5]), METHODS[name][1]
    setting = grid[-2] if grid else None
    rescaled = fit(unit[0] * columns, unit[1] * outputs, name, setting)
    np.testing.assert_allclose(rescaled * columns[:, None] / outputs, fit(*unit, name, setting), atol=1e-5)


def test_shrinking_everything_leaves_no_change(linear):
    tensor = KoopmanTensor(Monomials(2), Monomials(1), "lasso", regressor_setting=10.0).fit(*linear)
    np.testing.assert_array_equal(tensor.operator([0.3]), np.eye(6))


def test_the_last_fifth_of_whole_paths_is_held_out():
    lengths = [5, 3, 4, 6, 2, 5, 3, 4, 7, 2]
    x = np.concatenate([100 * path + np.arange(length) for path, length in enumerate(lengths)])[:, None]
    assert training_rows(x, x + 1) == sum(lengths[:8])
    assert training_rows(x[:5], x[:5] + 1) == 4


def test_the_setting_follows_the_noise_and_the_model_is_refitted_on_all(linear):
    x, u, x_next = (part[:100] for part in linear)
    noisy = x_next + np.random.default_rng(6).standard_normal(x.shape)
    clean, chosen = (KoopmanTensor(Monomials(3), Monomials(3), "ridge").fit(x, u, y) for y in (x_next, noisy))
    assert clean.chosen_setting < 1e-8 and chosen.chosen_setting == 1e-2
    given = KoopmanTensor(Monomials(3), Monomials(3), "ridge", regressor_setting=1e-2).fit(x, u, noisy)
    np.testing.assert_array_equal(chosen.K, given.K)


def test_too_little_data_to_choose_a_setting_is_said(linear):
    with pytest.warns(KoopmanWarning, match="too few transitions"):
        tensor = KoopmanTensor(Monomials(1), Monomials(1), "ridge").fit(*(part[:6] for part in linear))
    assert tensor.chosen_setting in METHODS["ridge"][1]


@pytest.mark.parametrize("name", METHODS)
def test_an_action_that_never_changes_is_survived(linear, name):
    x, u = linear[0], np.zeros((600, 1))
    tensor = KoopmanTensor(Monomials(2), Monomials(2), name).fit(x, u, x @ A.T)
    np.testing.assert_allclose(tensor.predict(x, u), x @ A.T, atol=1e-4)


def test_an_estimator_that_has_coefficients_but_is_not_linear_is_refused(linear):
    x, u, x_next = linear[:3]

    class Squashing(LinearRegression):
        def predict(self, rows):
            return np.tanh(super().predict(rows))

    with pytest.raises(InputError, match="predictions of Squashing are not"):
        KoopmanTensor(Monomials(1), Monomials(1), Squashing()).fit(x, u, x_next)


@pytest.mark.parametrize(
    "estimator",
    [LinearRegression(), MultiTaskLasso(1e-9, tol=1e-12), PLSRegression(5)],
    ids=["plain", "multitask", "centring"],
)
def test_a_scikit_learn_regressor_with_an_intercept(linear, estimator):
    x, u, x_next = linear
    tensor = KoopmanTensor(Monomials(1), Monomials(1), estimator).fit(x, u, x_next + 2)
    np.testing.assert_allclose(tensor.predict(x, u), x_next + 2, atol=1e-6)
    assert not hasattr(estimator, "coef_")


def test_scikit_learns_ridge_is_ours(unit):
    np.testing.assert_allclose(
        fit(*unit, Ridge(500 * 0.01, fit_intercept=False)), fit(*unit, "ridge", 0.01), atol=1e-11
    )


def test_refusals(linear):
    with pytest.raises(InputError, match="must be linear"):
        KoopmanTensor(Monomials(1), Monomials(1), DecisionTreeRegressor(max_depth=1)).fit(*linear)
    with pytest.raises(InputError, match="needs a constant"):
        KoopmanTensor(Monomials(1), Fourier(1), "ridge").fit(*linear)
    with pytest.raises(InputError, match="takes no regressor_setting"):
        KoopmanTensor(Monomials(1), Monomials(1), "huber", regressor_setting=1.0)
