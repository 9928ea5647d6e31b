"""The t-SNE study: its common basis, its embedding and its files."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.manifold import trustworthiness

from koopmanrl import InputError
from koopmanrl.agents.settings import TensorSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import DoubleWell, LinearSystem
from koopmanrl.koopman_tensor import Fourier, KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.polynomials import linear_tensor
from koopmanrl.runs.cli import run_command
from koopmanrl_utils.studies.tsne_layouts import Fit, batches, fit_batch
from koopmanrl_utils.studies.tsne_map import common_vectors, embed, separation
from koopmanrl_utils.studies.tsne_tensors import TensorSet, read_own, read_saved
from koopmanrl_utils.tsne_koopman_tensor import main


def linear_set(env_id, a, b, order):
    record = {"state_order": order, "action_order": order}
    return TensorSet.of_benchmark(env_id, [linear_tensor(a, b, order, order)], [record])


def test_the_layouts_have_the_published_sizes():
    sizes = {
        layout: len({fit for batch in batches(layout, TensorSettings(), range(8)) for fit in batch})
        for layout in ("inferred_layout", "orders")
    }
    assert sizes == {"inferred_layout": 161, "orders": 128}


def test_shared_factors_give_the_tensors_of_the_right_paths():
    fits = [Fit(2, 2, 20, 100, 5, "first_paths"), Fit(2, 2, 20, 100, 5, "last_paths"), Fit(3, 1, 30, 50, 5, "orders")]
    ours, general = (
        fit_batch("Lorenz-v0", settings, None, fits).tensors
        for settings in (TensorSettings(), TensorSettings(regressor="rrr", regressor_setting=1.0))
    )
    for shared, alone in zip(ours, general, strict=True):
        np.testing.assert_allclose(shared, alone, atol=1e-7)
    assert np.abs(ours[0] - ours[1]).max() > 0.01


def test_a_smaller_system_takes_the_first_coordinates():
    a, b = np.array([[0.9, 0.2, 0], [-0.1, 0.7, 0], [0, 0, 0]]), np.array([[1.0], [2], [0]])
    sets = [linear_set("DoubleWell-v0", a[:2, :2], b[:2], 2), linear_set("Lorenz-v0", a, b, 2)]
    small, large, lower = common_vectors([*sets, linear_set("Lorenz-v0", a, b, 1)], "raw").reshape(3, 10, 10, 3)
    np.testing.assert_array_equal(small, large)
    np.testing.assert_array_equal(lower[:4], large[:4])
    assert not lower[4:].any()


def test_box_units_give_the_tensor_of_the_rescaled_system():
    system, bounds = LinearSystem(), np.array([20, 50, 50])
    expected = linear_tensor(system.A * bounds / bounds[:, None], system.B * 75 / bounds[:, None], 2, 2)
    vectors = common_vectors([linear_set("Lorenz-v0", system.A, system.B, 2)], "box")
    np.testing.assert_allclose(vectors[0], expected.ravel())


def test_the_embedding_keeps_neighbours_and_repeats():
    rng = np.random.default_rng(0)
    # A rolled-up sheet, whose layers the linear start lays over each other.
    angle, height = rng.uniform(5, 14, 150), rng.uniform(0, 30, 150)
    vectors = np.column_stack([angle * np.cos(angle), angle * np.sin(angle), height])
    points = embed(vectors, 10, 42)
    assert trustworthiness(vectors, points) > 0.98
    assert np.array_equal(points, embed(vectors, 10, 42))


def test_identical_tensors_stay_together_or_are_refused():
    rng = np.random.default_rng(1)
    copies = 1 + 1e-15 * rng.standard_normal((40, 5))
    points = embed(np.vstack([copies, 5 + rng.standard_normal((20, 5))]), 5, 42)
    assert (points[:40] == points[0]).all()
    assert np.linalg.norm(points[40:] - points[0], axis=1).min() > pdist(points[40:]).max()
    for vectors, message in ((copies, "identical"), (0 * copies, "identical"), (np.eye(3), "at least 4")):
        with pytest.raises(InputError, match=message):
            embed(vectors, 2, 42)


def test_separation_of_two_heaps_of_six():
    rows = [{"benchmark": name, "state_order": 2, "action_order": 2} for name in "aaaaaabbbbbb"]
    by_system, by_order, _ = separation(np.repeat([[0.0, 0.0], [1.0, 0.0]], 6, axis=0), rows)
    assert (by_system["silhouette"], by_system["purity"], by_order["silhouette"]) == (1, 0.5, None)


def test_fitting_embedding_again_and_placing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(flags):
        return run_command(main, f"--perplexity 5 {flags}".split())

    assert run("--environments DoubleWell LinearSystem --layout orders --num_seeds 1 --output_dir first") == 0
    header = "index,x-val,y-val,state_order,action_order,num_paths,num_steps_per_path,seed,grid\n"
    assert Path("first/double_well_tsne.csv").read_text().startswith(header)
    assert Path("first/tsne.csv").read_text().startswith("benchmark,class," + header)
    assert run("--from_dir first --output_dir again") == 0
    for path in Path("first").iterdir():
        assert path.name == "settings.json" or path.read_bytes() == Path("again", path.name).read_bytes()

    data = Simulator(LinearSystem(123)).random_paths(10, 20, np.random.default_rng(0))
    own = KoopmanTensor(Monomials(2, centre=1.0, scale=4.0), Monomials(2, scale=9.0), generator_dt=1.0)
    own.fit(data.x, data.u, data.x_next).save("my,$tensor$")
    assert run("--from_dir first --place my,$tensor$ --output_dir placed") == 0
    (placed,) = csv.DictReader(Path("placed/placed.csv").read_text().splitlines())
    assert (placed["tensor"], placed["nearest_benchmark"]) == ("my,$tensor$", "LinearSystem-v0")
    assert float(placed["relative_distance"]) < 1e-10

    Path("first/tensors_double_well.npz").write_bytes(Path("again/tensors_double_well.npz").read_bytes()[:500])
    assert run("--from_dir first --output_dir never") == 2
    assert "damaged" in capsys.readouterr().err and not Path("never").exists()
    assert read_saved(Path("first"), "LinearSystem-v0").records[5]["action_order"] == 2


def test_a_tensor_that_has_no_place_is_refused(tmp_path):
    data = Simulator(DoubleWell()).random_paths(5, 20, np.random.default_rng(0))
    for phi, units, message in ((Monomials(1) + Fourier(1), "raw", "monomials alone"), (Monomials(1), "box", "bounds")):
        KoopmanTensor(phi, Monomials(1)).fit(data.x, data.u, data.x_next).save(tmp_path / "own")
        with pytest.raises(InputError, match=message):
            read_own(str(tmp_path / "own"), units)
