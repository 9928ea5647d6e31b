"""onnxruntime acts as `act` does."""

import numpy as np
import onnx
import onnxruntime
import pytest
from quick import QUICK
from test_export import every_kind
from test_stored_formats import FIXTURES, KNOWN

import koopmanrl
from koopmanrl.export.onnx_policies import onnx_model
from koopmanrl.policies.features import FeaturePolicy

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")


def assert_same_actions(policy, model=None, around=0.0):
    model = model or onnx_model(policy)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    memory = {each.name: np.zeros((16, each.shape[1])) for each in session.get_inputs()[1:]}
    policy.reset()
    taken = []
    for x in np.float32(around + 0.3 * np.random.default_rng(0).normal(size=(12, 16, policy.state_size))):
        action, *following = session.run(None, {"observation": x} | memory)
        memory = dict(zip(memory, following, strict=True))
        assert (np.abs(action - policy.act(x).reshape(action.shape)) <= 1e-5 * (policy.high - policy.low)).all()
        taken.append(action)
    assert np.ptp(taken) > 0


@pytest.mark.parametrize("name", [name for name in KNOWN if "mpc" not in name])
def test_every_stored_run(name):
    assert_same_actions(koopmanrl.load(FIXTURES / name), around=np.mean(KNOWN[name]["observations"], axis=0))


@pytest.mark.parametrize(
    ("name", "changes"),
    [("skvi default", {}), ("skvi paper", {"refine_actions": True, "action_order": 3, "num_actions": 9})],
)
@pytest.mark.slow(but="default")
def test_the_searches_over_two_actions(name, changes):
    settings = QUICK[name] | changes | {"eval_episodes": 0}
    assert_same_actions(koopmanrl.train("skvi", "systems:TwoActions-v0", **settings).policy)


def test_every_kind_of_dictionary():
    rng = np.random.default_rng(0)
    phi = every_kind(3, rng)
    assert_same_actions(
        FeaturePolicy(3, -np.ones(2), np.ones(2), None, phi, 0.1 * rng.normal(size=(2, phi.size(3))), 0)
    )


def test_the_command(cli, tmp_path):
    run = FIXTURES / "format_1/runs/sakc_default"
    assert cli("export", run, "--format", "onnx", "--output_dir", "out")[0] == 0
    assert_same_actions(koopmanrl.load(run), (tmp_path / "out/policy.onnx").read_bytes())
    status, _, error = cli("export", FIXTURES / "format_3/runs/mpc_curved", "--format", "onnx", "--output_dir", "mpc")
    assert status == 2 and "--format c" in error
    (tmp_path / "out/policy.onnx").write_bytes(b"mine")
    assert cli("export", run, "--format", "onnx", "--output_dir", "out")[0] == 2
    assert (tmp_path / "out/policy.onnx").read_bytes() == b"mine"
