import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.core.choices import DRIVERS
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import BENCHMARKS
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials, ols
from koopmanrl.koopman_tensor.least_squares import RowSubsets
from koopmanrl.koopman_tensor.measures import one_step_errors
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.config import resolve
from koopmanrl.training.identification import identify


def paths(env_id, count, steps, seed=0):
    return Simulator(gym.make(env_id)).random_paths(count, steps, np.random.default_rng(seed))


def fitted(data, orders=(2, 2), **options):
    return KoopmanTensor(*map(Monomials, orders), **options).fit(data.x, data.u, data.x_next)


@pytest.mark.parametrize(
    ("env_id", "orders", "features", "state"),
    [("LinearSystem-v0", (2, 3), 5e-16, 1e-15), ("Lorenz-v0", (4, 4), 0.045, 1e-4)],
)
def test_held_out_error(env_id, orders, features, state):
    # On Lorenz a few extreme paths make much of the error, so it varies with the sample: this is the median of nine.
    samples = ((paths(env_id, 100, 250, seed), paths(env_id, 25, 250, seed + 100)) for seed in range(9))
    errors = [one_step_errors(fitted(data, orders), held_out) for data, held_out in samples]
    assert np.median([error["features"] for error in errors]) <= features
    assert max(error["state"] for error in errors) <= state


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
@pytest.mark.parametrize("env_id", BENCHMARKS)
def test_drivers_agree_on_the_tuned_settings(agent, env_id):
    given = {"preset": "paper", "env_id": env_id}
    settings = [resolve(find_algorithm(agent), given | {"lstsq_driver": driver}) for driver in DRIVERS]
    first, *others = (identify(one, Simulator(gym.make(env_id)), 1)[0].K for one in settings)
    assert max(np.abs(other - first).max() for other in others) < 1e-9 * np.abs(first).max()


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0, 9), st.sampled_from(DRIVERS))
def test_ols_is_backward_stable_whatever_the_units_and_condition(seed, columns, digits, driver):
    rng = np.random.default_rng(seed)
    left, right = (
        np.linalg.qr(rng.normal(size=(3000, columns)))[0],
        np.linalg.qr(rng.normal(size=(columns, columns)))[0],
    )
    plain, units = left * np.logspace(0, -digits, columns) @ right, 10 ** rng.uniform(-8, 8, columns)
    truth = rng.normal(size=columns)
    assert np.abs(ols(plain * units, plain @ truth, driver) * units - truth).max() < 1e-14 * 10**digits


def test_row_subsets_equal_ols():
    rng = np.random.default_rng(0)
    design, rows = Monomials(4)(paths("Lorenz-v0", 20, 200).x), rng.permutation(4000)[:1500]
    targets = np.sin(design[rows, 1]) + design[rows, 8]
    subset, whole = RowSubsets(design, "gelsd").solve(rows, targets), ols(design[rows], targets)
    assert np.abs(design @ (subset - whole)).max() < 1e-9 * np.abs(targets).max()


def test_several_actions_and_leading_axes():
    rng = np.random.default_rng(0)
    a, b, x, u = (rng.normal(size=shape) for shape in [(4, 4), (4, 2), (500, 4), (500, 2)])
    tensor = KoopmanTensor(Monomials(2), Monomials(2)).fit(x, u, x @ a.T + u @ b.T)
    assert tensor.K.shape == (15, 15, 6)
    assert np.allclose(tensor.K[1:5, 1:5, 0], a) and np.allclose(tensor.K[1:5, 0, 1:3], b)
    assert np.allclose(tensor.predict(x.reshape(5, 100, 4), u[0]), (x @ a.T + b @ u[0]).reshape(5, 100, 4))
    assert np.allclose(tensor.operator(u[0]) @ Monomials(2)(x[0]), Monomials(2)(a @ x[0] + b @ u[0]))


def test_memory_does_not_grow_with_the_rows():
    peaks = []
    for count in (100, 1000):
        data = paths("FluidFlow-v0", count, 200)
        tracemalloc.start()
        fitted(data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (np.zeros_like, "action column 0 never changes"),
        (np.sign, "too few distinct"),
        (np.copy, "function of the state"),
    ],
)
def test_a_deficient_rank_is_explained_and_still_fits(driver, action, cause):
    x = np.random.default_rng(0).normal(size=(400, 2))
    u = action(x[:, :1])
    with pytest.warns(KoopmanWarning, match=cause):
        tensor = KoopmanTensor(Monomials(2), Monomials(2), lstsq_driver=driver).fit(x, u, 0.9 * x + u)
    assert np.allclose(tensor.predict(x, u), 0.9 * x + u)


def spoilt(value):
    array = np.ones((50, 2))
    array[17, 1] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": spoilt(np.nan)}, "x has nan in row 17"),
        ({"x_next": spoilt(np.inf)}, "x_next has inf in row 17"),
        ({"u": np.ones((0, 1))}, "u is empty"),
        ({"u": np.ones(50)}, r"u must have shape \(samples, columns\)"),
        ({"u": np.ones((49, 1))}, "u has 49 rows where 50"),
        ({"x_next": np.ones((50, 3))}, "x_next must have shape"),
        ({"x": [[1, 2], [3]]}, "row 1 has 1 entries"),
        ({"x": spoilt(1e200)}, "overflow"),
        ({"x": np.ones((5, 2)), "u": np.ones((5, 1)), "x_next": np.ones((5, 2))}, "fewer transitions than unknowns"),
    ],
)
def test_bad_arrays_are_named(change, message):
    arrays = {"x": np.ones((50, 2)), "u": np.ones((50, 1)), "x_next": np.ones((50, 2))}
    with pytest.raises(InputError, match=message):
        KoopmanTensor(Monomials(2), Monomials(2)).fit(**arrays | change)


def test_save_and_load(tmp_path):
    data = paths("DoubleWell-v0", 10, 50)
    tensor = fitted(data)
    tensor.save(tmp_path / "tensor")
    for loaded in (KoopmanTensor.load(tmp_path / "tensor"), koopmanrl.load(tmp_path / "tensor")):
        assert np.array_equal(loaded.predict(data.x, data.u), tensor.predict(data.x, data.u))
    with pytest.raises(InputError, match="call fit"):
        KoopmanTensor(Monomials(1), Monomials(1)).predict([1], [1])


def test_generate_tensor(cli):
    status, out, _ = cli("generate_tensor", "--num-paths", 10, "--system_seed", 4, "--run_dir", "t")
    assert status == 0 and "no change" in out
    assert np.allclose(koopmanrl.load("t").K[1:4, 1:4, 0], gym.make("LinearSystem-v0", system_seed=4).unwrapped.A)
    assert cli("generate_tensor", "--run_dir", "t")[0] == 2
    assert "cannot repeat" in cli("generate_tensor", "--num_paths", 10, "--lstsq_driver", "gelsy")[2]
