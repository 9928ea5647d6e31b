"""The spectrum of a tensor, on systems whose eigenfunctions are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

import koopmanrl
from koopmanrl import InputError
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials


def slow_manifold(seed, push=0.0):
    rng = np.random.default_rng(seed)
    x, u = rng.uniform(-1, 1, (500, 2)), rng.uniform(-1, 1, (500, 1))
    return x, u, np.c_[0.9 * x[:, 0], (0.5 + push * u[:, 0]) * x[:, 1] + (0.81 - 0.5) * x[:, 0] ** 2]


@pytest.mark.parametrize(("push", "at", "fast"), [(0.0, None, 0.5), (0.2, 0.0, 0.5), (0.2, [0.5], 0.6)])
def test_true_eigenfunctions_have_no_residual_and_the_others_do(push, at, fast):
    x, u, x_next = slow_manifold(1, push)
    spectrum = KoopmanTensor(Monomials(2), Monomials(1)).fit(*slow_manifold(0, push)).spectrum(x, u, x_next, at=at)
    true = spectrum.residuals < 1e-8
    assert spectrum.eigenvalues[true] == pytest.approx([1, 0.9, 0.81, fast])
    assert spectrum.residuals[~true].min() > 0.01
    functions = spectrum.eigenfunctions(x)
    known = x[:, 1] - 0.31 / (0.81 - fast) * x[:, 0] ** 2
    assert abs(functions[:, true][:, -1] @ known) == pytest.approx(np.sqrt(len(x) * known @ known))
    np.testing.assert_allclose(functions @ spectrum.modes.T, x, atol=1e-9)


def test_a_residual_is_that_of_its_definition():
    x, _, x_next = slow_manifold(0)
    u = np.zeros((len(x), 1))
    spectrum = KoopmanTensor(Monomials(3), Monomials(0)).fit(x, u, x_next).spectrum(x, u, x_next)
    now, then = spectrum.eigenfunctions(x), spectrum.eigenfunctions(x_next)
    expected = np.linalg.norm(then - spectrum.eigenvalues * now, axis=0) / np.linalg.norm(now, axis=0)
    np.testing.assert_allclose(spectrum.residuals, expected, atol=1e-10)


def test_a_generator_gives_rates():
    x, u, _ = slow_manifold(0)
    x_next = x + 0.01 * x @ [[-0.1, 2.0], [-2.0, -0.1]]
    spectrum = KoopmanTensor(Monomials(1), Monomials(1), generator_dt=0.01).fit(x, u, x_next).spectrum(x, u, x_next)
    assert spectrum.eigenvalues == pytest.approx([0, -0.1 + 2j, -0.1 - 2j]) and spectrum.residuals.max() < 1e-8


def test_the_action_must_fit():
    with pytest.raises(InputError, match="at needs 1 number"):
        KoopmanTensor(Monomials(1), Monomials(1)).fit(*slow_manifold(0)).spectrum(*slow_manifold(0), at=[0, 0])


def test_the_command_takes_an_environment_or_a_log(cli, tmp_path):
    assert cli("generate_tensor", "--env_id", "LinearSystem-v0", "--run_dir", "tensor")[0] == 0
    status, out, _ = cli("explain", "tensor", "--spectrum")
    table = np.genfromtxt("tensor/spectrum.csv", delimiter=",", names=True)
    expected = np.linalg.eigvals(koopmanrl.load("tensor").operator([0.0]))
    assert status == 0 and "residual" in out and (tmp_path / "tensor/spectrum.png").exists()
    assert table["modulus"] == pytest.approx(np.sort(abs(expected))[::-1]) and table["residual"].max() < 1e-8

    u = np.random.default_rng(0).normal(size=400)
    np.savez("log.npz", u=u, y=lfilter([0, 0, 0, 0, 1], [1, -0.7], u))
    assert cli("fit", "log.npz", "--state", "y", "--action", "u", "--run_dir", "fit")[0] == 0
    assert cli("explain", "fit", "--spectrum")[0] == 0
    table = np.genfromtxt("fit/spectrum.csv", delimiter=",", names=True)
    assert table["real"] == pytest.approx([1, 0.7]) and table["residual"].max() < 1e-8
    status, _, error = cli("explain", "fit/model.safetensors", "--spectrum")
    assert status == 2 and "no environment or log" in error
