"""Dictionaries against their definitions, and the algebra of monomials."""

import numpy as np
import pytest
from naming import feature_names

from koopmanrl import InputError
from koopmanrl.core.arrays import Standardiser
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import expansion
from koopmanrl.koopman_tensor.dictionaries.kinds import KINDS, dictionary_state
from koopmanrl.koopman_tensor.dictionaries.sigmoids import Sigmoids
from koopmanrl.koopman_tensor.polynomials import in_plain_monomials, linear_tensor

POINTS = np.random.default_rng(0).normal([1, -20], [0.5, 8], (400, 2))
UNITS = {"centre": [1.0, -18.0], "scale": [0.5, 9.0]}


class Cubes(Dictionary):
    def size(self, n):
        return n

    def __call__(self, x):
        return np.asarray(x) ** 3


BUILT_IN = [
    Monomials(3, **UNITS),
    Gaussians(7),
    Sigmoids(np.arange(6.0).reshape(2, 3) / 4 - 0.6, **UNITS),
    Fourier(2, **UNITS),
    Monomials(1) + Gaussians(3) + Fourier(1),
]


class Squashed(Monomials):
    """Its parent's gradient and quick form would be wrong for it."""

    def __call__(self, x):
        return np.tanh(super().__call__(x))


@pytest.mark.parametrize("dictionary", [*BUILT_IN, Cubes(), Squashed(2, **UNITS), Fourier(1) + Cubes()], ids=repr)
def test_values_and_gradients_agree_in_every_form(dictionary):
    fitted, x = dictionary.fit(POINTS), POINTS[:12]
    cotangent = np.random.default_rng(1).normal(size=(12, fitted.size(2)))
    expected = np.transpose([np.vecdot(fitted(x + h) - fitted(x - h), cotangent) / 2e-5 for h in 1e-5 * np.eye(2)])
    np.testing.assert_allclose(fitted.vjp(x, cotangent), expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(fitted.vjp(x[0], cotangent[0]), expected[0], rtol=1e-5, atol=1e-6)

    units = Standardiser(np.array([0.3, -25.0]), np.array([2.0, 5.0]))
    lift, z = fitted.batch_last(units, np.dtype(float)), units(x).T.copy()
    features, d_z = lift(z), np.zeros_like(z)
    lift.backward(z, features, cotangent.T.copy(), d_z)
    np.testing.assert_allclose(features.T, fitted(x), rtol=1e-9, atol=1e-5)
    np.testing.assert_allclose(d_z.T / units.scale, expected, rtol=1e-5, atol=1e-4)


def test_a_new_kind_needs_one_line_to_be_stored(monkeypatch, tmp_path):
    class Power(Cubes):
        def __init__(self, exponent):
            self.exponent = exponent

        def __call__(self, x):
            return np.asarray(x) ** self.exponent

    monkeypatch.setitem(KINDS, "Power", Power)
    x, u = POINTS[:, :1], POINTS[:, 1:]
    KoopmanTensor(Monomials(1) + Power(5), Monomials(1)).fit(x, u, x**5 + u).save(tmp_path / "tensor")
    np.testing.assert_allclose(KoopmanTensor.load(tmp_path / "tensor").predict([2.0], [1.0]), [33.0])


def test_monomials_run_by_degree():
    assert Monomials(2)([2.0, 3.0, 5.0]).tolist() == [1, 2, 3, 5, 4, 6, 10, 9, 15, 25]
    assert feature_names(Monomials(2), "xy") == ["1", "x", "y", "x^2", "x*y", "y^2"]


def test_gaussians_follow_their_formula():
    centres, widths = np.array([[0.0, 0.0], [1.0, -1.0]]), np.array([0.7, 2.0])
    z = (POINTS - UNITS["centre"]) / UNITS["scale"]
    expected = np.exp(-((z[:, None] - centres) ** 2).sum(-1) / (2 * widths**2))
    np.testing.assert_allclose(Gaussians(2, widths, centres=centres, **UNITS)(POINTS), expected, rtol=1e-12)


def test_gaussians_find_clusters_whatever_the_units_and_the_order_of_the_rows():
    points = np.repeat([[-5.0], [5.0]], 40, axis=0) + 0.01 * np.random.default_rng(1).standard_normal((80, 1))
    fitted = Gaussians(2).fit(points)
    np.testing.assert_allclose(np.sort(fitted.centre + fitted.scale * fitted.centres, axis=0), [[-5], [5]], atol=0.01)
    moved = 1000 * POINTS[::-1] + 3
    np.testing.assert_allclose(Gaussians(5).fit(moved)(moved)[::-1], Gaussians(5).fit(POINTS)(POINTS), atol=1e-9)


def test_fourier_features_match_their_names():
    a, b = 0.3, -1.1
    named = dict(zip(feature_names(Fourier(2), "ab"), Fourier(2)([a, b]), strict=True))
    assert named == pytest.approx({name: eval(name, {"sin": np.sin, "cos": np.cos, "a": a, "b": b}) for name in named})
    assert len(named) == Fourier(2).size(2) == 8


@pytest.mark.parametrize("dictionary", BUILT_IN, ids=repr)
def test_a_point_a_batch_and_a_stack_agree(dictionary):
    fitted = dictionary.fit(POINTS)
    batch = fitted(POINTS)
    assert batch.shape == (400, fitted.size(2)) == (400, len(feature_names(fitted, "xy")))
    np.testing.assert_allclose(fitted(POINTS[7]), batch[7], rtol=1e-12)
    np.testing.assert_allclose(fitted(POINTS.reshape(4, 100, 2)), batch.reshape(4, 100, -1), rtol=1e-12)


@pytest.mark.parametrize("dictionary", [*BUILT_IN, Cubes()], ids=lambda dictionary: type(dictionary).__name__)
def test_the_taylor_step_leaves_an_error_of_third_order(dictionary):
    fitted, direction = dictionary.fit(POINTS), np.random.default_rng(2).standard_normal(POINTS.shape)
    errors = [
        np.linalg.norm(fitted(POINTS + h * direction) - fitted(POINTS) - fitted.taylor_change(POINTS, h * direction))
        for h in (0.04, 0.02)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(3, abs=0.1)


def test_a_pendulum_needs_more_than_monomials(tmp_path):
    rng = np.random.default_rng(3)
    x, u = rng.uniform(-6, 6, (3000, 2)), rng.uniform(-1, 1, (3000, 1))
    x_next = x + 0.1 * np.column_stack([x[:, 1], u[:, 0] - np.sin(x[:, 0])])

    def error(phi):
        KoopmanTensor(phi, Monomials(1)).fit(x[:2000], u[:2000], x_next[:2000]).save(tmp_path / "tensor")
        return np.std(KoopmanTensor.load(tmp_path / "tensor").predict(x[2000:], u[2000:]) - x_next[2000:])

    assert error(Monomials(1) + Fourier(1)) < 1e-13
    assert error(Monomials(1) + Gaussians(60)) < error(Monomials(2)) / 10


def test_centred_monomials_expand_exactly():
    np.testing.assert_allclose(
        Monomials(3)(POINTS) @ expansion(BUILT_IN[0].input_units(2), 3).T, BUILT_IN[0](POINTS), atol=1e-11
    )


def test_the_tensor_of_a_linear_system_in_any_units():
    a, b = np.array([[0.9, 0.2], [-0.1, 0.7]]), np.array([[1.0, 0.0], [0.5, 2.0]])
    u = np.random.default_rng(4).standard_normal((400, 2))
    x_next, exact = POINTS @ a.T + u @ b.T, linear_tensor(a, b, 2, 2)
    predicted = np.einsum("ijz,rj,rz->ri", exact, Monomials(2)(POINTS), Monomials(2)(u))
    np.testing.assert_allclose(predicted, Monomials(2)(x_next), atol=1e-11)
    phi, psi = Monomials(2, **UNITS), Monomials(2, centre=0.5, scale=3.0)
    fitted = KoopmanTensor(phi, psi).fit(POINTS, u, x_next)
    np.testing.assert_allclose(in_plain_monomials(fitted.K, phi, psi, 2, 2), exact, atol=1e-9)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Gaussians(0), "at least 1"),
        (lambda: Gaussians(2, -1.0), "positive"),
        (lambda: Gaussians(2)(POINTS), "no centres yet"),
        (lambda: Gaussians(5).fit(np.ones((50, 2))), "distinct states"),
        (lambda: Fourier(1.5), "whole number"),
        (lambda: Fourier(1, scale=[1, 2, 3]).fit(POINTS), "2 columns"),
        (lambda: dictionary_state(Cubes()), "cannot be saved"),
    ],
)
def test_refusals(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
