"""Flags, configuration files and mistakes."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT
from quick import words

from koopmanrl import KoopmanWarning
from koopmanrl.__main__ import COMMANDS
from koopmanrl.registry import AGENTS, find_algorithm
from koopmanrl.runs.config import departures, resolve

SAKC = find_algorithm("sakc")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sakk", "Did you mean 'sakc'"),
        ("sakc --env_id Lorentz-v0", "Did you mean 'Lorenz-v0'"),
        ("sakc --env_id nowhere:Thing-v0", "cannot import 'nowhere'"),
        ("sakc --sed 1", "Did you mean '--seed'"),
        ("sakc --seed", "expected one argument"),
        ("sakc --seed 1.5", "seed must be a whole number"),
        ("sakc --seed -2", "seed must be at least -1"),
        ("sakc --q_lr nan", "q_lr must be a finite number"),
        ("sakc --v-lr -1e-3", "v_lr must be greater than 0"),
        ("sakc --preset papper", "Did you mean 'paper'"),
        ("sakc --config_file absent.json", "cannot read absent.json"),
        ("sakc --config_file typo.json", "typo.json: unknown setting 'state_ordr'. Did you mean 'state_order'"),
        ("sakc --config_file broken.json", "broken.json, line 2"),
        ("sakc --config_file twice.json", "given twice"),
        ("sakc --config_file list.json", "one JSON object"),
        ("sakc --config_file future.json", "format version 99"),
        ("skvi --config_file future.json", "settings for sakc"),
        ("sakc --run_dir typo.json/run", "is a file"),
        ("sakc --regressor_setting 2 --regressor rrr", "at most 1"),
        *(
            (f"{agent} --preset {preset} {flags}", cause)
            for agent in ("sakc", "skvi")
            for preset in ("paper", "default")
            for flags, cause in [
                ("--num_paths 1 --num_steps_per_path 3", "fewer transitions than unknowns"),
                ("--state_order 60", "the limit is 8,192"),
            ]
        ),
        ("skvi --preset paper --num_paths 1e7 --num_steps_per_path 1e6", "would not fit in memory"),
        ("skvi --preset paper --batch_size 3", "batch_size"),
        ("lqr --linearize_at 1", "linearize_at has 1 coordinates"),
        ("skvi --action_low -1", "action_low is for a controller from logs"),
        ("sac_q --data log.csv", "skvi --data"),
        ("skvi --total_timesteps 1", "capped by total_timesteps"),
        ("resume nowhere", "no such folder"),
        ("evaluate .", "not a run folder"),
    ],
)
def test_a_mistake_gets_one_message_and_no_folder(command, cause, cli):
    files = {
        "typo.json": '{"state-ordr": 2}',
        "broken.json": '{\n"seed" 1}',
        "twice.json": '{"q-lr": 1, "q_lr": 2}',
        "list.json": "[1]",
        "future.json": '{"format_version": 99, "algorithm": "sakc"}',
    }
    for name, text in files.items():
        Path(name).write_text(text)
    status, _, err = cli(*command.split())
    assert status == 2 and cause in err and len(err.splitlines()) == 1
    assert {path.name for path in Path().iterdir()} == set(files)


def test_cuda_without_a_gpu(cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    status, _, err = cli("sakc", "--cuda")
    assert status == 2 and "needs a GPU" in err and not list(Path().iterdir())


def test_help_and_mistakes_import_nothing_heavy(spawn):
    script = f"""
import sys
from koopmanrl.__main__ import dispatch, run_command
for name in {[*AGENTS, *COMMANDS]}:
    assert run_command(dispatch, [name, "--nonsense"]) == 2
    try:
        dispatch([name, "--help"])
    except SystemExit as stop:
        assert stop.code == 0
sys.exit(sorted({{"torch", "sklearn", "numba"}} & set(sys.modules)) or 0)
"""
    process = spawn("-c", script)
    out, err = process.communicate()
    assert process.returncode == 0 and "--total_timesteps" in out, err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_flag_beats_the_file_which_beats_the_preset(encoding, tmp_path):
    path = tmp_path / "mine.json"
    text = '{"preset":"paper",\r\n "env-id": "Lorenz", "q-lr":0.5, "v_lr":0.25, "exp_name":"é","total_timesteps":1e3}'
    path.write_bytes(text.encode(encoding))
    settings = resolve(SAKC, {"config_file": path, "v_lr": 0.125})
    assert (settings.v_lr, settings.q_lr, settings.num_paths, settings.exp_name) == (0.125, 0.5, 200, "é")
    assert departures(SAKC, settings) == {"v_lr": 0.125, "q_lr": 0.5, "total_timesteps": 1000}


def test_an_older_record_keeps_its_behaviour(tmp_path):
    (tmp_path / "old.json").write_text('{"format_version": 1, "algorithm": "sakc", "preset": "default"}')
    with pytest.warns(KoopmanWarning, match="no effect"):
        assert resolve(SAKC, {"config_file": tmp_path / "old.json"}).critic == "networks"


def test_one_preset_cannot_pass_for_the_other(cli):
    cli(*words("skvi paper", run_dir="run"))
    status, _, err = cli("skvi", "--config_file", "run/config.json", "--preset", "default")
    assert status == 2 and "fixes every setting" in err
    assert "SKVI (paper, changed)" in cli("evaluate", "run")[1]


def test_a_setting_without_effect_is_pointed_out():
    with pytest.warns(KoopmanWarning, match="q_lr has no effect.*--preset paper"):
        resolve(SAKC, {"q_lr": 0.01})
    with pytest.warns(KoopmanWarning, match="return_steps has no effect while critic is networks"):
        resolve(SAKC, {"preset": "paper", "return_steps": 7})


def test_the_authors_files_are_the_paper_preset(shared):
    paths = sorted((shared / "reference" / "published_configs").glob("*.json"))
    assert len(paths) == 8
    for path in paths:
        agent, theirs = find_algorithm(path.name[:4]), json.loads(path.read_text())
        settings = resolve(agent, {"config_file": path})
        assert (settings.preset, settings.seed, settings.num_paths) == ("paper", theirs["seed"], theirs["num-paths"])
        assert departures(agent, settings) == {}


def test_a_wheel_runs_with_its_presets(tmp_path, spawn):
    source = tmp_path / "source"
    for name in ("koopmanrl", "koopmanrl_utils", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source],
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    shutil.rmtree(source)
    script = "import koopmanrl.__main__ as m, koopmanrl_utils as u; print(m.__file__, u.__file__)\n"
    commands = [words("skvi paper", run_dir="run"), ["export", "run", "--output_dir", "c"]]
    process = spawn("-c", f"{script}for words in {commands}: m.dispatch(words)", PYTHONPATH=str(tmp_path / "site"))
    out, err = process.communicate()
    assert process.returncode == 0 and out.count(str(tmp_path / "site")) == 2 and "of best known" in out, err
    assert json.loads((tmp_path / "run" / "config.json").read_text())["action_order"] == 3
    assert "controller_step" in (tmp_path / "c" / "controller.c").read_text()


def test_the_help_begins_with_the_usual_flags(cli, capsys):
    with pytest.raises(SystemExit):
        cli("sakc", "--help")
    text = capsys.readouterr().out
    places = [text.index(f"  --{flag} ") for flag in ("env_id", "run_dir", "env_kwargs", "state", "regressor", "q_lr")]
    assert places == sorted(places) and "most runs need only these" in text and "from_python" not in text
