"""Single precision, names of one's own, and the cost of a default design on an emulated Cortex-M4F."""

import shutil
import subprocess
import sys

import numpy as np
import plants
import pytest
import rigs
from conftest import ROOT
from test_export import STRICT
from test_mpc import designed
from test_mpc_plans import of_plant
from test_stored_formats import FIXTURES, KNOWN

import koopmanrl

sys.path.append(str(ROOT / "scripts"))
from benchmark_microcontroller import TOOLS, emulated

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler"),
    pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning"),
]
NO_DOUBLES = ["-Wdouble-promotion", "-Wfloat-conversion", "-Wunsuffixed-float-constants"]


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.slow(but="format_3|format_1/runs/s[ak].._default")
def test_every_stored_run_acts_alike_in_single_precision(name, cli, tmp_path):
    assert cli("export", FIXTURES / name, "--output_dir", ".", "--precision", "single")[0] == 0
    subprocess.run(["cc", *STRICT, *NO_DOUBLES, "-c", "controller.c"], check=True)
    subprocess.run(["cc", *STRICT, "controller.o", "example.c", "-lm"], check=True)
    assert "double" not in (tmp_path / "controller.h").read_text()
    policy = koopmanrl.load(FIXTURES / name)
    rows = np.array(KNOWN[name]["observations"]).reshape(-1, policy.state_size)
    kept = [np.nan] * (len(policy.names) - len(policy.low)) if policy.kind == "predictive" else []
    lines = "\n".join(" ".join(map(str, [*row, *kept])) for row in rows)
    actions = subprocess.run(["./a.out"], input=lines, capture_output=True, text=True, check=True).stdout.split()
    expected = np.array([policy.act(row) for row in rows])
    assert (
        np.abs((np.array(actions, float).reshape(expected.shape) - expected) / (policy.high - policy.low)).max() < 2e-3
    )


def test_two_controllers_share_one_program(cli, tmp_path):
    runs = FIXTURES / "format_3/runs/mpc_curved", FIXTURES / "format_1/runs/sakc_default"
    assert cli("export", runs[0], "--output_dir", ".", "--name", "axis", "--precision", "single")[0] == 0
    assert "example.c" in cli("export", runs[1], "--output_dir", ".", "--name", "Fan2")[1]
    (tmp_path / "both.c").write_text(
        '#include <stddef.h>\n#include "axis.h"\n#include "Fan2.h"\nint main(void) {\n'
        "static axis p; static Fan2 f; float y[AXIS_STATES] = {0}, u[AXIS_ACTIONS];\n"
        "double x[FAN2_STATES] = {0}, v[FAN2_ACTIONS]; axis_reset(&p); Fan2_reset(&f);\n"
        "return axis_step(&p, y, NULL, NULL, NULL, u) != AXIS_OK || Fan2_step(&f, x, v) != FAN2_OK; }\n"
    )
    subprocess.run(["cc", *STRICT, "both.c", "axis.c", "Fan2.c", "-lm"], check=True)
    subprocess.run(["./a.out"], check=True)
    for name in ("plan", "int", "time", "2nd", "../pump", "example"):
        status, _, error = cli("export", runs[0], "--output_dir", "other", "--name", name)
        assert status == 2 and "name" in error and not (tmp_path / "other").exists()


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason="there is no ARM toolchain, or no QEMU")
@pytest.mark.parametrize(
    ("kind", "limits"),
    [(plants.Servo, (20, 100, 4, 16)), (rigs.Heater, (20, 100, 4, 16)), (rigs.Valve, (200, 400, 16, 32))],
)
@pytest.mark.slow(but="Valve")
def test_a_default_design_fits_a_microcontroller(kind, limits, tmp_path):
    policy = designed(kind).policy if kind is rigs.Valve else of_plant(kind)
    policy.reset()
    in_python = rigs.trial(kind, lambda y, target: policy.act(y, target=target))
    with emulated(policy, tmp_path) as board:
        ours = rigs.trial(kind, board.act)
    assert ours["iae"] == pytest.approx(in_python["iae"], rel=0.02) and ours["largest_move"] <= kind.rate
    used = np.median(board.instructions), max(board.instructions), board.ram, board.flash
    assert (np.less(used, 1000 * np.array(limits))).all()
    assert b"__aeabi_d" not in subprocess.check_output(["arm-none-eabi-nm", tmp_path / "controller.o"])
