"""Files of every released format open, and mean what they meant. Never regenerate these samples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import koopmanrl
from koopmanrl.environments import LinearSystem

RUNS = Path(__file__).parent / "fixtures" / "format_1" / "runs"
KNOWN = json.loads((RUNS / "actions.json").read_text())


@pytest.mark.parametrize("name", KNOWN)
def test_a_stored_run_acts_and_resumes(name, cli):
    actions = koopmanrl.load(RUNS / name).act(KNOWN[name]["observations"])
    assert np.allclose(actions, KNOWN[name]["actions"], rtol=1e-5, atol=1e-6)

    folder = shutil.copytree(RUNS / name, Path("run"))
    logged = (folder / "returns.csv").read_text()
    assert cli("resume", folder)[0] == 0 and (folder / "returns.csv").read_text().startswith(logged)
    assert json.loads((folder / "summary.json").read_text())["status"] == "finished"


def test_a_stored_tensor_predicts():
    x, u = [1.0, -2.0, 3.0], [0.5]
    tensor = koopmanrl.load(RUNS / "skvi_paper" / "tensor.safetensors")
    assert np.allclose(tensor.predict(x, u), LinearSystem(system_seed=1).dynamics(x, u))
