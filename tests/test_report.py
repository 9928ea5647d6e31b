"""The report's statistics against SciPy and theory, and its files on run folders whose numbers are known."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import koopmanrl
from koopmanrl import InputError
from koopmanrl.data.simulator import Simulator
from koopmanrl.training.evaluation import evaluate
from koopmanrl_utils.report.ablations import find_grids
from koopmanrl_utils.report.data_files import as_csv
from koopmanrl_utils.report.figures import draw_all
from koopmanrl_utils.report.publishing import publish
from koopmanrl_utils.report.results import Results
from koopmanrl_utils.report.runs import find_runs
from koopmanrl_utils.report.statistics import (
    RESAMPLES,
    _resamples,
    bootstrap_band,
    evaluation_curve,
    interquartile_mean,
    learning_curve,
    probability_of_improvement,
)
from koopmanrl_utils.report.tables import cost_table, markdown

STORED = Path(__file__).parent / "fixtures" / "format_1"


def write_run(folder, cost=1.0, returns=((10, -1.0),), rated=True, failure=None, **config):
    """What a run leaves for the report. Settings that are not given take their fields' defaults."""
    folder.mkdir(parents=True)
    config = {"format_version": 1, "algorithm": "lqr", "seed": 1} | config
    ratio = {"cost_ratio": cost, "reference": "best known"} if rated else {"cost_ratio": None, "reference": None}
    summary = {"format_version": 1, "status": "failed" if failure else "finished", "failure": failure}
    summary |= {"env_steps": 1000 * config["seed"], "seconds": config["seed"]}
    summary["evaluation"] = None if failure else {"mean_cost": cost and 100 * cost, **ratio}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "returns.csv").write_text("step,episodic_return\n" + "".join(f"{s},{r}\n" for s, r in returns))


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 5, 7, 8, 25])
def test_the_interquartile_mean_is_scipys(runs):
    values = np.random.default_rng(runs).lognormal(size=(runs, 6))
    np.testing.assert_allclose(interquartile_mean(values), stats.trim_mean(values, 0.25), rtol=1e-13)


@pytest.mark.parametrize("runs", [2, 5, 25])
def test_the_band_is_that_of_scipys_trimmed_mean_on_the_same_resamples(runs):
    values = np.random.default_rng(runs).lognormal(size=(runs, 3))
    resampled = stats.trim_mean(np.sort(values, axis=0)[_resamples(runs, 0)], 0.25, axis=1)
    np.testing.assert_allclose(bootstrap_band(values), np.percentile(resampled, [2.5, 97.5], axis=0), rtol=1e-12)


def test_the_band_agrees_with_scipys_own_bootstrap():
    values = np.random.default_rng(0).lognormal(size=(25, 8))
    theirs = stats.bootstrap(
        (values,), lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", n_resamples=20_000, rng=1
    ).confidence_interval
    # A 2.5% point of this many resamples has a standard error of about 0.7/sqrt(resamples) of the band's width.
    assert (abs(bootstrap_band(values) - theirs) < 4 / np.sqrt(RESAMPLES) * (theirs.high - theirs.low)).all()


def test_the_band_covers_the_exponential_distributions_interquartile_mean_19_times_in_20():
    truth = 1 - 1.5 * np.log(0.75) + 0.5 * np.log(0.25)  # twice the integral of −log(1 − p) from 1/4 to 3/4
    values = np.random.default_rng(0).exponential(size=(100, 2000))
    low, high = bootstrap_band(values)
    assert interquartile_mean(values.ravel()) == pytest.approx(truth, abs=0.01)
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.02)


def test_the_probability_of_improvement_is_mann_and_whitneys_and_matches_theory():
    rng = np.random.default_rng(0)
    ours, theirs = rng.integers(5, size=9), rng.integers(5, size=7)
    assert probability_of_improvement([(ours, theirs)])[0] == pytest.approx(stats.mannwhitneyu(theirs, ours)[0] / 63)
    probability, (low, high) = probability_of_improvement([(rng.normal(0, 1, 400), rng.normal(1, 1, 400))])
    assert probability == pytest.approx(stats.norm.cdf(2**-0.5), abs=0.05) and low < probability < high
    # Between equals, its variance is (n + m + 1) / (12 n m).
    _, (low, high) = probability_of_improvement([(rng.normal(size=200), rng.normal(size=200))])
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(401 / (12 * 200**2)), rel=0.1)
    assert probability_of_improvement([(np.zeros(9), np.ones(9)), (np.full(1, np.inf), np.ones(1))]) == (0.5, None)


def test_runs_that_log_at_different_steps_count_with_their_latest_return():
    curve = learning_curve([np.array([[1, 0], [4, 10], [9, 20.0]]), np.array([[2, 2], [6, 4.0]]), np.empty((0, 2))])
    assert (curve.steps.tolist(), curve.centre.tolist(), curve.runs) == ([2, 4, 6, 9], [1, 6, 7, 12], 2)


def test_a_report_holds_the_runs_numbers_and_repeats(cli, tmp_path):
    for seed, cost in enumerate((1.0, 1.5, 4.0), 1):
        write_run(tmp_path / f"a/{seed}", cost, [(10, -seed), (20, -2 * seed)], seed=seed)
        write_run(tmp_path / f"b/c/{seed}", cost + 1, seed=seed, linearize_at=[1, 0, 0])
    assert cli("report", ".")[0] == 0
    first, second = rows(tmp_path / "report_results.csv")
    measured = [first[name] for name in ("median", "min", "max", "seeds", "env_steps", "seconds")]
    assert measured == ["1.5", "1", "4", "3", "2000", "2"]
    assert (first["variant"], second["variant"]) == ("LQR default", "LQR default, linearize_at 1.0 0.0 0.0")
    assert (tmp_path / first["curve"]).read_text().splitlines() == [
        "timesteps,episodic_returns,lower_confidence_bound,upper_confidence_bound",
        "10,-2,-3,-1",
        "20,-4,-6,-2",
    ]
    assert float(rows(tmp_path / "report_comparisons.csv")[0]["probability"]) == pytest.approx(7 / 9)
    text = (tmp_path / "report_results.md").read_text()
    assert "| LQR default | 1.500 (1.000 to 4.000), 3 seeds |" in text and "| 2,000 steps, 2.0 s |" in text
    assert cli("report", ".", "--output_dir", "again")[0] == 0
    written = [path for path in tmp_path.glob("report*") if path.is_file()]
    assert all(path.read_bytes() == (tmp_path / "again" / path.name).read_bytes() for path in written)
    assert [path.read_bytes()[:4] for path in written if path.suffix == ".pdf"] == [b"%PDF"] * 4


def test_runs_that_are_not_measured_are_listed(tmp_path):
    shutil.copy(STORED / "sweep.json", tmp_path)
    (tmp_path / "LinearSystem-v0/skvi__paper").mkdir(parents=True)
    (tmp_path / "LinearSystem-v0/skvi__paper/seed-2.error.txt").write_text("OSError: no space\nTraceback")
    for name, seed in (("good", 1), ("twin", 1), ("stopped", 2), ("torn", 3)):
        write_run(tmp_path / name, seed=seed)
    write_run(tmp_path / "wild", seed=4, failure="the value is not finite")
    write_run(tmp_path / "unstable", cost=None, seed=5)
    (tmp_path / "stopped/summary.json").unlink()
    (tmp_path / "torn/returns.csv").write_text("step,episodic_return\n1,")
    (tmp_path / "config.json").write_text('{"editor": "vi"}')
    (tmp_path / "loop").symlink_to(tmp_path)
    runs = find_runs(tmp_path)
    assert {Path(run.folder).name: run.state for run in runs} == {
        **{"seed-1": "missing", "seed-2": "failed", "good": "finished", "twin": "repeated"},
        **{"stopped": "unfinished", "torn": "unreadable", "wild": "diverged", "unstable": "finished"},
    }
    assert "OSError: no space" in [run.reason for run in runs]
    entry = cost_table(Results(runs)).rows[-1][1]
    assert entry == ("∞", "(1.000 to ∞)", "2 seeds, 1 unfinished, 1 unreadable, 1 diverged")


def test_an_environment_without_a_cost_ratio_gets_its_mean_cost(tmp_path):
    write_run(tmp_path / "run", cost=-2.5, rated=False, env_id="Pendulum-v1")
    text = markdown([cost_table(Results(find_runs(tmp_path)))])
    assert "| Pendulum-v1 (mean cost) |" in text and "| -250, 1 seed |" in text and "ratio" not in text


def test_a_run_on_logs_goes_by_their_name_and_its_cost_is_called_a_prediction(tmp_path):
    write_run(tmp_path / "run", returns=(), algorithm="skvi", data=["logs/oven.csv"])
    summary = json.loads((path := tmp_path / "run/summary.json").read_text())
    path.write_text(json.dumps(summary | {"evaluation": None, "predicted_cost": 12.5}))
    table = cost_table(results := Results(find_runs(tmp_path)))
    assert results.environments == ["oven.csv, as predicted"] and table.rows[0][1][0].startswith("12.5")
    draw_all(results)


def test_a_grid_is_recognised_and_its_cells_pool_the_last_three_returns(tmp_path):
    common = {"algorithm": "sac_v", "preset": "paper"}
    for v_lr, q_lr in ((1e-3, 1e-3), (1e-3, 0.1), (0.1, 1e-3)):
        write_run(tmp_path / f"{v_lr}-{q_lr}", v_lr=v_lr, q_lr=q_lr, **common)
    assert find_grids(Results(find_runs(tmp_path)))[0] == []  # one change at a time
    for seed, values in ((1, (-99, 1, 2, 3)), (2, (-99, 4, 9, 100))):
        write_run(tmp_path / f"{seed}", returns=enumerate(values), seed=seed, v_lr=0.1, q_lr=0.1, **common)
    write_run(tmp_path / "tuned", v_lr=0.0123, q_lr=0.0456, **common)
    (grid,), variants = find_grids(Results(find_runs(tmp_path)))
    assert (set(grid.names), len(variants)) == ({"v_lr", "q_lr"}, 4)
    assert grid.panels["LinearSystem-v0"][0.1, 0.1].final_return == (2 + 3 + 4 + 9) / 4


def test_a_users_names_stay_text(cli, tmp_path):
    name = r"=<b>$\x_|&%,"
    write_run(tmp_path / "runs" / "good", rated=False, env_id=name)
    write_run(tmp_path / "runs" / "<script>", seed=2, failure="<i>", env_id=name)
    assert cli("report", "runs")[0] == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "runs/report.html").read_text())
    assert {name, "<script>", "<i>"} <= {*texts} and not {"b", "i", "script", "link"} & {tag for tag, _ in tags}
    assert {dict(attributes)["src"][:5] for tag, attributes in tags if tag == "img"} == {"data:"}
    assert rows(tmp_path / "runs/report_results.csv")[0]["environment"] == f"'{name}"
    assert r"=\<b\>\$\\x\_\|\&%," in (tmp_path / "runs/report_results.md").read_text()
    latex = r"=\textless{}b\textgreater{}\$\textbackslash{}x\_\textbar{}\&\%,"
    assert latex in (tmp_path / "runs/report_results.tex").read_text()
    assert as_csv(["a", "b"], [[-1.5, "-1.5"]]) == "a,b\n-1.5,'-1.5\n"


def test_only_its_own_unedited_files_are_replaced_or_removed(tmp_path):
    shutil.copy(STORED / "report_files.json", tmp_path / ".report_files.json")  # lists a, b and c, each holding "old"
    for name, text in (("a", "old"), ("b", "old"), ("c", "edited"), ("d", "the user's")):
        (tmp_path / name).write_text(text)
    for name in "cd":
        with pytest.raises(InputError, match="nothing is written over"):
            publish(tmp_path, "report", {"a": b"new", name: b"new"})
    assert (tmp_path / "a").read_text() == "old"
    publish(tmp_path, "report", {"a": b"new"})
    assert {path.name: path.read_text() for path in tmp_path.glob("?")} == {
        "a": "new",
        "c": "edited",
        "d": "the user's",
    }


@pytest.mark.parametrize(("folder", "message"), [("absent", "no folder"), (".", "no runs")])
def test_a_folder_without_runs_is_refused(cli, tmp_path, folder, message):
    status, _, err = cli("report", folder)
    assert status == 2 and message in err and not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
def test_agents_are_compared_by_their_deterministic_policies_at_the_same_steps(tmp_path):
    given = {"total_timesteps": 700, "eval_episodes": 2, "curve_episodes": 2, "max_episode_steps": 50}
    policies = {}
    watch = lambda report: policies.update({report.env_steps: report.policy})  # noqa: E731
    koopmanrl.train("reinforce", "Pendulum-v1", hidden_size=8, run_dir=tmp_path / "a", callback=watch, **given)
    given |= {"total_timesteps": 600, "num_rounds": 1, "round_iterations": 1, "trial_updates": 0.002}
    koopmanrl.train("sakc", "Pendulum-v1", q_lr=0.1, run_dir=tmp_path / "b", **given)
    results = Results(find_runs(tmp_path))
    [evaluated] = results.evaluations.values()
    sakc, reinforce = evaluated.curves.values()
    assert (sakc.steps.tolist(), reinforce.steps.tolist()) == ([500, 700], [100, 200, 300, 500, 700])
    named = results.named(results.variants)[0]
    simulator = Simulator(gym.make("Pendulum-v1", max_episode_steps=50))
    assert reinforce.centre == pytest.approx([-evaluate(policies[step], simulator, 2).cost for step in reinforce.steps])
    assert {"q_lr", "trial_updates"} == dict(results.variants[0].changes).keys() - dict(named.changes).keys()


def test_a_run_keeps_its_last_policy_and_a_point_needs_every_run():
    early = {200: np.array([1.0, 3, 99]), 250: np.array([5.0, 7])}
    late = {100: np.zeros(2), 200: np.array([2.0, 2]), 300: np.array([8.0, 8])}
    curve = evaluation_curve([early, late], [100, 200, 300], episodes=2)
    assert (curve.steps.tolist(), curve.centre.tolist()) == ([200, 300], [2, 7])
