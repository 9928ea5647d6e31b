"""Tuning: the search against an objective with a known optimum, and one real study."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import koopmanrl
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.making import make_env
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.config import resolve
from koopmanrl.training.evaluation import benchmark_starts, episode_costs
from koopmanrl_utils.sweep.job import Result
from koopmanrl_utils.tune.space import described, read_space, usual_space
from koopmanrl_utils.tune.study import load_study

pytest.importorskip("optuna")

STORED = Path(__file__).parent / "fixtures" / "format_1" / "study.json"
ALPHA = "tune skvi --preset paper --space alpha=1e-4:100:log"


@pytest.fixture
def invented(monkeypatch):
    """Runs cost what `invented.cost` says of their settings, None being divergence, and nothing is trained."""

    def perform(_, job):
        perform.jobs.append(job)
        cost = perform.cost(job.config)
        return cost if isinstance(cost, Result) else Result("finished", score=cost)

    perform.jobs, perform.cost = [], lambda config: (math.log10(config["alpha"]) + 2) ** 2 + config["seed"]
    monkeypatch.setattr("koopmanrl_utils.sweep.pool.perform_in", perform)
    return perform


def test_the_search_finds_a_known_optimum_and_checks_it_on_fresh_seeds(cli, tmp_path, invented):
    status, out, _ = cli(*ALPHA.split(), "--output_dir", "out")
    best = json.loads((tmp_path / "out/best.json").read_text())
    assert status == 0 and math.log10(best["alpha"]) == pytest.approx(-2, abs=0.3) and "5 of 5 fresh seeds" in out
    assert best["preset"] == "paper" and "seed" not in best
    seeds = {(job.score_on, job.config["seed"]) for job in invented.jobs}
    assert seeds == {*(("tuning", seed) for seed in (1, 2, 3)), *(("checking", seed) for seed in range(101, 106))}
    trials = load_study(tmp_path / "out").trials
    assert (len(trials), trials[0].costs, trials[0].score) == (30, [5, 6, 7], 6)


def test_a_study_that_is_stopped_and_extended_ends_as_an_undisturbed_one(cli, tmp_path, invented):
    assert cli(*ALPHA.split(), "--num_trials", 14, "--output_dir", "whole")[0] == 0
    cost = invented.cost

    def interrupt(config):
        if "0011" in invented.jobs[-1].folder:
            raise KeyboardInterrupt
        return cost(config)

    invented.cost = interrupt
    assert cli(*ALPHA.split(), "--num_trials", 13, "--output_dir", "parts")[0] == 130
    invented.cost, invented.jobs = cost, []
    for trials in (13, 14):
        assert cli(*ALPHA.split(), "--num_trials", trials, "--output_dir", "parts")[0] == 0
    assert sum(job.score_on == "tuning" for job in invented.jobs) == 3 * 3
    for name in ("study.json", "best.json", "trials.csv"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "parts" / name).read_bytes()
    for change in ("--seeds 1 2", "--gamma 0.5", "--space gamma=0.5:0.9", "--env_id Lorenz"):
        status, _, err = cli(*ALPHA.split(), *change.split(), "--output_dir", "parts")
        assert status == 2 and "holds another study" in err


def test_a_trial_that_is_lucky_on_one_seed_and_fails_on_another_loses(cli, tmp_path, invented):
    def cost(config):
        if config["num_actions"] == 11:
            return Result("diverged", "not finite") if config["seed"] == 2 else 0.0
        return 1.0 if config["num_actions"] == 21 and config["seed"] < 100 else 2.0

    invented.cost = cost
    words = "tune skvi --preset paper --space num_actions=11,21 --trials_at_once 2 --output_dir out"
    status, out, err = cli(*words.split())
    assert status == 0 and "used up after 3 trials" in out and "1 of 3 trials failed" in out
    assert "did not hold on fresh seeds" in err
    assert json.loads((tmp_path / "out/best.json").read_text())["num_actions"] == 21


def test_a_study_in_which_nothing_runs_fails(cli, tmp_path, invented):
    for result, message in ((Result("error", "no valve"), "no valve"), (Result("diverged"), "every trial failed")):
        invented.cost = lambda _, result=result: result
        status, _, err = cli(*ALPHA.split(), "--num_trials", 2, "--output_dir", "out")
        assert status == 1 and message in err and not (tmp_path / "out/best.json").exists()


def test_a_stored_study_goes_on_after_a_release_adds_a_setting(cli, tmp_path, invented):
    stored = json.loads(Path(shutil.copy(STORED, tmp_path)).read_text())
    del stored["config"]["refine_actions"]
    (tmp_path / "study.json").write_text(json.dumps(stored))
    assert cli(*ALPHA.split(), "--num_trials", 3, "--output_dir", ".")[0] == 0
    trials = load_study(tmp_path).trials
    assert len(trials) == 3 and [vars(trial) for trial in trials[:2]] == stored["trials"]


def test_a_real_study_scores_on_other_starts_and_its_file_repeats_the_winner(cli, tmp_path):
    quick = "--num_paths 10 --num_steps_per_path 20 --num_training_epochs 5 --total_timesteps 200"
    search = "--space num_actions=3,201 --seeds 1 --check_seeds 2 --num_workers 1 --output_dir out"
    assert cli("tune", "skvi", "--preset", "paper", *quick.split(), *search.split())[0] == 0
    assert cli("skvi", "--config_file", "out/best.json", "--run_dir", "alone")[0] == 0
    with (tmp_path / "out/trials.csv").open() as file:
        trials = sorted(csv.DictReader(file), key=lambda row: float(row["mean_cost"]))
    assert [row["num_actions"] for row in trials] == ["201", "101", "3"]
    folder = tmp_path / f"out/trials/{int(trials[0]['trial']):04}/seed-1"
    assert (folder / "policy.safetensors").read_bytes() == (tmp_path / "alone/policy.safetensors").read_bytes()
    simulator = Simulator(make_env("LinearSystem-v0"))
    starts = simulator.starts(64, stream(0, "tuning"))
    assert not np.isin(starts, benchmark_starts(simulator.system)).any()
    costs = episode_costs(koopmanrl.load(folder).controller(), simulator, 64, starts)
    assert float(trials[0]["mean_cost"]) == pytest.approx(costs.mean(), rel=1e-12)


def test_the_papers_spaces():
    common = "action_order=1:4 num_paths=50:200 num_steps_per_path=75:300"
    skvi, sakc = (
        described(usual_space(find_algorithm(name), "paper", {"state_order": 2})) for name in ("skvi", "sakc")
    )
    assert skvi == f"{common} num_training_epochs=100:175"
    assert sakc == f"{common} q_lr=0.0001:0.1:log v_lr=0.0001:0.1:log"


@pytest.mark.filterwarnings("error")  # as of a setting that has no effect
@pytest.mark.parametrize("algorithm", ["skvi", "sakc"])
def test_the_default_space_surrounds_the_default_preset(algorithm):
    agent = find_algorithm(algorithm)
    for name, ends in usual_space(agent, "default", {}).items():
        assert (usual := getattr(resolve(agent, {}), name)) is None or ends["low"] < usual < ends["high"]
        assert getattr(resolve(agent, {name: ends["high"]}), name) == ends["high"]


def test_a_space_reads_the_same_from_flags_and_from_a_file(tmp_path):
    content = {"v-lr": {"low": 1e-4, "high": 0.1, "log": True}, "regressor": ["ols", "ridge"], "num_paths": "5:9"}
    (path := tmp_path / "space.json").write_text(json.dumps(content))
    words = ["v_lr=1e-4:0.1:log", "regressor=ols,ridge", "num_paths=5:9"]
    assert read_space(find_algorithm("sakc"), [str(path)]) == read_space(find_algorithm("sakc"), words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name one algorithm"),
        ("lqr", "nothing to search"),
        ("skvi --space alfa=1:2", "Did you mean 'alpha'"),
        ("skvi --space seed=1:9", "cannot be searched"),
        ("skvi --space alpha=2:1", "must rise"),
        ("skvi --space alpha=0:1", "greater than 0"),
        ("skvi --space alpha=1:2:3", "LOW:HIGH"),
        ("skvi --space regressor=ols:ridge", "takes choices"),
        ("skvi --space alpha=1:2 --alpha 1", "is fixed"),
        ("skvi --space absent.json", "cannot read"),
        ("skvi --seeds 1-101", "must be fresh"),
        ("skvi --env_id Nowhere-v0", "unknown environment"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(cli, tmp_path, words, message):
    status, _, err = cli("tune", *words.split(), "--preset", "paper", "--output_dir", "new")
    assert (status, err.count("\n")) == (2, 1) and message in err
    assert not list(tmp_path.iterdir())
