"""The generator form against the systems' own equations."""

import numpy as np
import pytest
from naming import feature_names

from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import DoubleWell, Lorenz
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials


def generator_of(system, order, paths, steps):
    data = Simulator(system).random_paths(paths, steps, np.random.default_rng(0))
    return KoopmanTensor(Monomials(order), Monomials(1), generator_dt=system.dt).fit(data.x, data.u, data.x_next), data


def lorenz_field():
    """The rows of x, y and z in the true generator."""
    field, column = np.zeros((3, 10, 2)), feature_names(Monomials(2), "xyz").index
    for row, terms in enumerate([{"x": -10, "y": 10}, {"x": 28, "y": -1, "x*z": -1}, {"z": -8 / 3, "x*y": 1}]):
        for name, coefficient in terms.items():
            field[row, column(name), 0] = coefficient
    field[0, 0, 1] = 1
    return field


def test_the_error_on_lorenz_is_of_first_order_in_dt():
    steps = (1e-3, 1e-4, 1e-5)
    errors = [np.linalg.norm(generator_of(Lorenz(dt), 2, 2000, 1)[0].K[1:4] - lorenz_field()) for dt in steps]
    np.testing.assert_allclose(np.diff(np.log(errors)) / np.diff(np.log(steps)), 1, atol=0.03)
    assert errors[-1] < 0.05


def test_the_second_order_term_finds_the_diffusion():
    """Itô: L(y²) = 2y·(−2y + u) + 0.5², whose constant the drift alone would miss."""
    tensor, _ = generator_of(DoubleWell(), 2, 4000, 100)
    names = feature_names(Monomials(2), "xy")
    row = tensor.K[names.index("y^2")]
    assert row[names.index("y^2"), 0] == pytest.approx(-4, abs=0.1)
    assert row[names.index("y"), 1] == pytest.approx(2, abs=0.05)
    assert row[0, 0] == pytest.approx(0.25 + 0.01 * 25**2 / 3, rel=0.03)  # and the bias, dt·E[u²]


def test_on_quadratics_it_is_the_discrete_tensor_less_the_identity():
    generator, data = generator_of(Lorenz(), 2, 20, 50)
    discrete = KoopmanTensor(Monomials(2), Monomials(1)).fit(data.x, data.u, data.x_next)
    np.testing.assert_allclose(np.eye(10) + 0.01 * generator.operator([3.0]), discrete.operator([3.0]), atol=1e-8)
    np.testing.assert_allclose(generator.predict(data.x, data.u), discrete.predict(data.x, data.u), atol=1e-9)


def test_a_saved_generator_is_still_one(tmp_path):
    generator, data = generator_of(Lorenz(), 2, 5, 50)
    generator.save(tmp_path / "generator.safetensors")
    loaded = KoopmanTensor.load(tmp_path / "generator.safetensors")
    np.testing.assert_array_equal(loaded.predict(data.x, data.u), generator.predict(data.x, data.u))
