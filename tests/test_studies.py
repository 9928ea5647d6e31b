"""The driver, validation and comparison studies, and the measures that they share."""

import csv
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from koopmanrl.core.choices import REGRESSORS
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import DoubleWell, LinearSystem, Lorenz
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials, measures
from koopmanrl.koopman_tensor.regressors import METHODS
from koopmanrl.koopman_tensor.tensor import as_tensor
from koopmanrl.runs.cli import run_command
from koopmanrl_utils.studies.comparison import Fits
from koopmanrl_utils.studies.drivers import _faults
from koopmanrl_utils.studies.study import quartiles

VALIDATION, COMPARISON, TSNE = "koopman_prediction_validation", "koopman_regressor_comparison", "tsne_koopman_tensor"


@pytest.fixture
def study(capsys, tmp_path, monkeypatch):
    """Run a study in this process, in a scratch folder: -> (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run(name, flags):
        return run_command(import_module(f"koopmanrl_utils.{name}").main, flags.split()), *capsys.readouterr()

    return run


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != "timings.csv"}


def paths_of(system, paths=20, steps=30):
    return Simulator(system).random_paths(paths, steps, np.random.default_rng(0))


def test_the_relative_error_scales_each_column_and_skips_constants():
    target = np.array([[1.0, 3.0, 10.0], [1.0, -3.0, -10.0]])
    assert measures.relative_error(target + np.array([9, 0.3, 7]), target) == pytest.approx(0.5)
    assert measures.relative_error(target * np.nan, target) == np.inf


def test_the_double_wells_targets_are_means_over_the_noise():
    system = DoubleWell()
    data = paths_of(system)
    x, y = system.dynamics(data.x, data.u).T
    variances = np.column_stack([0.49 + data.x[:, 0] ** 2, 0.5 * data.x[:, 0], np.full(len(x), 0.25)]) * system.dt
    expected = np.column_stack([x * x, x * y, y * y]) + variances
    np.testing.assert_allclose(measures.expected_features(Monomials(2), data, system)[:, 3:], expected, atol=1e-12)
    # y is linear, so its mean decays by 1 − 2·dt a step.
    paths = measures.expected_paths(system, np.ones((1, 2)), np.zeros((50, 1, 1)), np.random.default_rng(0))
    np.testing.assert_allclose(paths[:, 0, 1], 0.98 ** np.arange(1, 51))


@pytest.mark.parametrize("relift", [False, True])
def test_an_exact_tensor_rolls_out_as_powers_of_a(relift):
    system = LinearSystem()
    data = paths_of(system)
    tensor = KoopmanTensor(Monomials(2), Monomials(2)).fit(data.x, data.u, data.x_next)
    expected = np.array([data.x[:3] @ np.linalg.matrix_power(system.A, k) for k in range(1, 11)])
    forecast = measures.rolled_out(tensor, data.x[:3], np.zeros((10, 3, 1)), relift)
    assert measures.horizon_errors(forecast, expected).max() < 1e-13
    tensor.K *= 1e60
    assert (
        measures.horizon_errors(measures.rolled_out(tensor, data.x[:3], np.ones((10, 3, 1)), relift), expected)[-1]
        == np.inf
    )


def test_quartiles_count_a_failure_as_the_worst():
    assert list(quartiles([4.0, 1.0, 8.0, 2.0]).values()) == list(np.quantile([1, 2, 4, 8], [0.5, 0.25, 0.75]))
    assert list(quartiles([1.0, None, 2.0, np.nan, 3.0]).values()) == [3, 2, np.inf]


@pytest.mark.slow
def test_validation_is_the_same_for_any_number_of_workers(study):
    flags = "--environments DoubleWell-v0 LinearSystem --num_seeds 1 --horizon 20"
    status, out, _ = study(VALIDATION, f"{flags} --output_dir one")
    assert status == 0 and "DoubleWell" in out
    assert study(VALIDATION, f"{flags} --output_dir two --num_workers 2")[0] == 0
    assert files_of("one") == files_of("two")
    one_step = {
        (row["benchmark"], row["degree"], row["series"]): float(row["median"]) for row in rows_of("one/one_step.csv")
    }
    assert one_step["LinearSystem-v0", "all", "tensor"] < 5e-16
    by_degree = np.array([one_step["DoubleWell-v0", degree, "tensor"] for degree in "12"])
    assert np.sqrt(by_degree**2 @ [2, 3] / 5) == pytest.approx(one_step["DoubleWell-v0", "all", "tensor"])
    assert (
        max(int(row["transitions"]) for row in rows_of("one/data.csv")) == 60 * 250
    )  # 80% of the linear system's paths


def test_shared_factorisations_give_what_the_tensor_gives():
    data, dictionaries = paths_of(Lorenz()), (Monomials(2), Monomials(1))
    fits = Fits(*dictionaries, data, "gelsd")
    for name in REGRESSORS:
        tensor = KoopmanTensor(*dictionaries, name).fit(data.x, data.u, data.x_next)
        solution, setting = fits.by(name)
        assert setting == tensor.chosen_setting
        np.testing.assert_allclose(as_tensor(solution), tensor.K, atol=1e-8)


def test_a_regressor_that_fails_or_diverges_is_a_cell(study, monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError("no convergence")

    monkeypatch.setitem(METHODS, "tls", (fail, ()))
    monkeypatch.setitem(METHODS, "huber", (lambda regression, _: regression.projected * np.nan, ()))
    status, out, _ = study(COMPARISON, "--environments DoubleWell --accuracy_seeds 2 --budget_seeds 1 --output_dir out")
    assert status == 0 and "2 failed" in out and "2 diverged" in out
    accuracy, budget = rows_of("out/accuracy_by_seed.csv"), rows_of("out/budget.csv")
    assert len(accuracy) == 2 * 10 and len(budget) == 7 * 10
    trouble = {(row["regressor"], row["status"], row["reason"]) for row in accuracy if row["status"] != "ok"}
    assert trouble == {("tls", "failed", "no convergence"), ("huber", "diverged", "")}
    assert [row["paths"] for row in budget[::10]] == ["2", "4", "9", "18", "35", "88", "175"]
    assert len({row["no_change"] for row in accuracy}) == 1
    assert all(float(row["relative_error"]) < 0.3 for row in accuracy if row["status"] == "ok")


@pytest.mark.slow
def test_the_driver_script(spawn, tmp_path):
    script = Path(__file__).parent.parent / "scripts" / "validate_linear_system.py"
    process = spawn(script, "--threads", 1, "--processes", 1, "--calls", 2)
    out, err = process.communicate()
    assert process.returncode == 0 and "exact and repeatable" in out, err
    (folder,) = tmp_path.glob("runs/STUDY/*")
    rows = {(row["solve"], row["driver"]): row for row in rows_of(folder / "drivers.csv")}
    assert len(rows) == 12 and json.loads((folder / "settings.json").read_text())["calls"] == 2
    assert float(rows["ols", "gelsd"]["error"]) <= 5e-16 < float(rows["raw columns", "gelsd"]["error"]) / 20


def test_the_driver_verdict_needs_both_exactness_and_one_result():
    good = {"benchmark": "LinearSystem-v0", "threads": 2, "solve": "ols", "driver": "gelsd"}
    good |= {"worst_error": 2e-16, "distance": 1e-15, "distinct_results": 1}
    assert not _faults([good, good | {"solve": "raw columns", "distinct_results": 9}], "gelsd")
    for fault in ({"worst_error": 6e-16}, {"worst_error": np.nan}, {"distance": 1e-9}, {"distinct_results": 2}):
        assert len(_faults([good | fault], "gelsd")) == 1


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        (VALIDATION, "--environments Lorentz", "Lorenz-v0"),
        (VALIDATION, "--regressor huber --regressor_setting 1", "takes no regressor_setting"),
        (VALIDATION, "--output_dir taken", "not empty"),
        (COMPARISON, "--study acuracy", "accuracy"),
        (COMPARISON, "--accuracy_seeds 0", "at least 1"),
        (COMPARISON, "--lstsq-driver qr", "gelsd"),
        (TSNE, "--perplexity 644", "less than the number of tensors, 644"),
        (TSNE, "--from_dir taken", "holds no tensors"),
        (TSNE, "--from_dir taken --layout orders", "no effect"),
        (TSNE, "--place absent", "no folder or file"),
        ("studies.drivers", "--num_workers 0", "at least 1"),
    ],
)
def test_a_mistake_makes_no_folder(study, tmp_path, name, flags, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "notes.txt").write_text("mine")
    status, out, err = study(name, flags)
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes.txt", "taken"]


def test_flags_are_read_without_the_heavy_libraries(spawn):
    modules = [f"koopmanrl_utils.{name}" for name in (VALIDATION, COMPARISON, TSNE, "studies.drivers")]
    code = (
        "import importlib, sys; from koopmanrl.runs.cli import run_command\n"
        f"for name in {[*modules, 'koopmanrl.commands.explain']}:\n"
        "    assert run_command(importlib.import_module(name).main, ['--nonsense']) == 2\n"
        "print(sorted({'torch', 'sklearn', 'matplotlib', 'numba'} & set(sys.modules)))"
    )
    assert spawn("-c", code).communicate()[0] == "[]\n"
