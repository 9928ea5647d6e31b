"""Files of every released format open, and mean what they meant. Never regenerate these samples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import koopmanrl
from koopmanrl.core.storage import FORMAT_VERSION
from koopmanrl.environments import LinearSystem
from koopmanrl.runs.checkpoints import stored_checkpoint

FIXTURES = Path(__file__).parent / "fixtures"
RUNS = FIXTURES / "format_1" / "runs"
KNOWN = {
    f"{path.parent.parent.name}/runs/{name}": known
    for path in sorted(FIXTURES.glob("format_*/runs/actions.json"))
    for name, known in json.loads(path.read_text()).items()
}


def test_there_are_samples_of_every_format():
    assert {name.partition("/")[0] for name in KNOWN} == {f"format_{i + 1}" for i in range(FORMAT_VERSION)}


@pytest.mark.parametrize("name", KNOWN)
def test_a_stored_run_acts_and_resumes(name, cli):
    actions = koopmanrl.load(FIXTURES / name).act(KNOWN[name]["observations"])
    assert np.allclose(actions, KNOWN[name]["actions"], rtol=1e-5, atol=1e-6)

    folder = shutil.copytree(FIXTURES / name, Path("run"))
    logged = (folder / "returns.csv").read_text()
    assert cli("resume", folder)[0] == 0 and (folder / "returns.csv").read_text().startswith(logged)
    assert json.loads((folder / "summary.json").read_text())["status"] == "finished"


def test_a_migrated_checkpoint_keeps_the_latest_policy_and_the_starts():
    rounds, trials = (
        stored_checkpoint(FIXTURES / name / "checkpoint.safetensors")["training"]["learner"]
        for name in ("format_1/runs/sakc_default", "format_2/runs/sakc_trials")
    )
    assert rounds["method"]["agent"]["latest"]["kind"] == "residual"
    assert len(trials["method"]["source"]["starts"]) > trials["replay"]["parts"][0]["first"].sum()


def test_a_stored_tensor_predicts():
    x, u = [1.0, -2.0, 3.0], [0.5]
    tensor = koopmanrl.load(RUNS / "skvi_paper" / "tensor.safetensors")
    assert np.allclose(tensor.predict(x, u), LinearSystem(system_seed=1).dynamics(x, u))


@pytest.mark.parametrize("name", ["format_1/runs/skvi_default", "format_2/runs/mpc_table"])
def test_a_new_run_starts_from_a_stored_one(name):
    brief = {"total_timesteps": 100, "num_rounds": 1} if "skvi" in name else {}
    summary = koopmanrl.train(Path(name).name.partition("_")[0], start_from=FIXTURES / name, **brief).summary
    assert (summary["start"]["steps"] or summary["logs"]["rows"]) >= 150 and summary["status"] == "finished"
