"""What a sweep plans, and what it refuses. Nothing is trained here."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from koopmanrl import InputError, KoopmanWarning
from koopmanrl_utils.sweep.campaign import read_campaign, read_seeds, requests_of, shipped
from koopmanrl_utils.sweep.plan import merge, read_plan, write_plan

STORED = Path(__file__).parent / "fixtures" / "format_1" / "sweep.json"


def campaign(tmp_path, content, encoding="utf-8", **flags):
    (path := tmp_path / "campaign.json").write_text(json.dumps(content), encoding=encoding)
    return [(r.agent.name, r.env_id, r.given, r.seeds) for r in read_campaign(str(path), flags)]


def planned(folder, **group):
    asked, everything = merge(folder, requests_of({"algorithms": "skvi", "preset": "paper"} | group))
    write_plan(folder, everything)
    return [cell.run_folder(seed) for cell in asked for seed in cell.seeds]


@pytest.mark.parametrize(("name", "runs"), [("episodic_returns", 500), ("ablation_skvi", 720), ("ablation_sakc", 720)])
def test_the_papers_campaigns_have_its_runs(cli, tmp_path, name, runs):
    status, out, _ = cli("sweep", name, "--dry_run", "--output_dir", "new")
    assert (status, out.splitlines()[-1]) == (0, f"{runs} runs: {runs} to start.")
    assert {request.given["preset"] for request in read_campaign(name, {})} == {"paper"}
    assert not list(tmp_path.iterdir())


def test_every_shipped_campaign_can_be_planned(tmp_path):
    assert "results" in shipped()
    for name in shipped():
        assert merge(tmp_path, read_campaign(name, {}))[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_groups_take_what_they_do_not_say_from_the_top(tmp_path, encoding):
    groups = [
        {"algorithms": ["skvi"], "preset": "paper", "grid": {"num-actions": [11, "21"]}},
        {"algorithms": "LQR", "environments": "double_well", "seeds": 7, "settings": {"linearize_at": [1, 0]}},
    ]
    content = {"environments": ["Lorenz"], "seeds": "1-3", "settings": {"alpha": 2}, "groups": groups}
    assert campaign(tmp_path, content, encoding) == [
        ("skvi", "Lorenz-v0", {"alpha": 2.0, "preset": "paper", "num_actions": 11}, [1, 2, 3]),
        ("skvi", "Lorenz-v0", {"alpha": 2.0, "preset": "paper", "num_actions": 21}, [1, 2, 3]),
        ("lqr", "DoubleWell-v0", {"linearize_at": (1.0, 0.0)}, [7]),
    ]


def test_vary_changes_one_setting_at_a_time(tmp_path):
    content = {"algorithms": ["skvi"], "vary": {"alpha": [2, 3], "gamma": [0.5]}}
    assert [given for _, _, given, _ in campaign(tmp_path, content)] == [{}, {"alpha": 2}, {"alpha": 3}, {"gamma": 0.5}]


def test_flags_pick_from_a_campaign_and_beat_it(tmp_path):
    content = {"algorithms": ["lqr", "skvi"], "environments": ["Lorenz", "FluidFlow"], "grid": {"alpha": [2, 3]}}
    flags = {"algorithms": ["skvi"], "environments": ["lorenz"], "seeds": ["9"], "settings": {"alpha": "5"}}
    assert campaign(tmp_path, content, **flags) == [("skvi", "Lorenz-v0", {"alpha": 5.0}, [9])]


def test_a_config_file_lies_beside_its_campaign_and_does_not_pin_the_system(tmp_path):
    (tmp_path / "best.json").write_text('{"env_id": "Lorenz", "seed": 4, "system_seed": 4, "alpha": 2}')
    content = {"algorithms": "skvi", "config_file": "best.json", "seeds": [1, 2]}
    assert campaign(tmp_path, content) == [("skvi", "Lorenz-v0", {"alpha": 2.0}, [1, 2])]


def test_seeds_are_numbers_and_ranges_each_once():
    assert read_seeds(["3", "1-4", "9,10"]) == [3, 1, 2, 4, 9, 10]
    assert read_seeds("1 - 3") == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"algorithm": "skvi"}, "Did you mean 'algorithms'"),
        ({"groups": [{"algorithms": "lqr"}, {"algorithms": "lqr", "grid": {"alpha": [1]}}]}, "group 2: for lqr"),
        ({"algorithms": "skvi", "grid": {"alpha": 1}}, "needs a list"),
        ({"algorithms": "skvi", "grid": {"seed": [1]}}, "as seeds"),
        ({"algorithms": "skvi", "settings": [1]}, "must be an object"),
        ({"algorithms": "skvi", "seeds": []}, "seeds is empty"),
        ({"groups": {}}, "list of objects"),
        ({"seeds": [1]}, "name the algorithms"),
        ({"format_version": 99}, "Upgrade"),
    ],
)
def test_a_mistake_in_a_campaign_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"campaign\.json.*{message}"):
        campaign(tmp_path, content)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give --algorithms"),
        ("ablation_skv", "Did you mean 'ablation_skvi'"),
        ("ablation_skvi --algorithms lqr", "no runs with the algorithm lqr"),
        ("--algorithms skiv", "Did you mean 'skvi'"),
        ("--algorithms lqr --environments Lorenz-v1", "unknown environment"),
        ("--algorithms lqr --seeds 5-1", "ranges such as 1-5"),
        ("--algorithms lqr --seeds -1", "whole numbers from 0"),
        ("--algorithms lqr --seeds 1-999999999", "at most 100,000"),
        ("--algorithms lqr --num_actions 5", "unknown setting"),
        ("--algorithms lqr --linearize_at 1 0", "2 coordinates"),
        ("--algorithms lqr --num_workers 0", "at least 1"),
        ("--algorithms skvi --grid num_actions=1,5", "at least 2"),
        ("--algorithms skvi --data log.csv --state x --action u", "cannot read"),
        ("--algorithms skvi --grid num_actions", "words such as"),
        ("--algorithms skvi --grid alpha=1,2 --alpha 3", "in the grid"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(cli, tmp_path, words, message):
    status, _, err = cli("sweep", *words.split(), "--output_dir", "new")
    assert (status, err.count("\n")) == (2, 1) and message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "sweep.json"])
def test_a_folder_with_other_files_is_left_alone(cli, tmp_path, name):
    (tmp_path / name).write_text("{}")
    status, _, err = cli("sweep", "--algorithms", "lqr", "--output_dir", ".")
    assert status == 2 and "nothing is written over" in err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("koopmanrl_utils.sweep.pool.find_spec", lambda _: None)
    for words, extra in (
        ("sweep --algorithms lqr --scheduler 127.0.0.1:1", "dask"),
        ("tune skvi --preset paper", "tune"),
    ):
        status, _, err = cli(*words.split(), "--output_dir", "new")
        assert status == 2 and f"koopmanrl[{extra}]" in err
    assert not list(tmp_path.iterdir())


def test_a_sweep_can_grow_and_be_run_in_part_but_not_change(tmp_path):
    first = planned(tmp_path, settings={"alpha": 2})
    assert first == ["LinearSystem-v0/skvi__paper__alpha=2.0/seed-1"]
    with pytest.raises(InputError, match=r"alpha was 2\.0 and is now 3\.0"):
        planned(tmp_path, settings={"alpha": 3}, environments="Lorenz")
    assert first[0] in planned(tmp_path, grid={"alpha": [2, 3]}, seeds="1-2")
    assert len(planned(tmp_path, settings={"alpha": 3}, seeds=5)) == len(planned(tmp_path, algorithms="lqr")) == 1
    assert [cell.seeds for cell in read_plan(tmp_path)] == [[1, 2], [1, 2, 5], [1]]


def test_equal_settings_share_a_folder_and_others_never_do(tmp_path):
    names = ["a/b", "a:b", "A/B", "../" * 99, "../" * 98]
    folders = Counter(planned(tmp_path, vary={"exp_name": names, "alpha": [1.0]}))
    assert sorted(folders.values()) == [1] * 5 + [2]
    assert len({folder.casefold() for folder in folders}) == 6 and {folder.count("/") for folder in folders} == {2}


def test_a_stored_sweep_goes_on_as_it_began_after_a_release_adds_a_setting(tmp_path, monkeypatch):
    stored = json.loads(Path(shutil.copy(STORED, tmp_path)).read_text())
    del stored["cells"][0]["config"]["refine_actions"]
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    monkeypatch.setattr("koopmanrl.runs.config.preset_values", lambda *_: {"refine_actions": True})
    with pytest.warns(KoopmanWarning, match="refine_actions was false and is now true"):
        (cell,), _ = merge(tmp_path, requests_of({"algorithms": "skvi", "preset": "paper", "seeds": "1-3"}))
    assert (cell.folder, cell.settings.refine_actions) == ("LinearSystem-v0/skvi__paper", False)


def test_help_and_mistakes_import_no_heavy_library(spawn):
    program = """
import contextlib, sys
from koopmanrl.__main__ import dispatch, run_command
for command in ("sweep", "tune", "report"):
    assert run_command(dispatch, [command, "--wrong"]) == 2
    with contextlib.suppress(SystemExit):
        dispatch([command, "--help"])
print({"torch", "sklearn", "numba", "optuna", "distributed", "matplotlib"} & sys.modules.keys())
"""
    assert spawn("-c", program).communicate()[0].endswith("set()\n")
