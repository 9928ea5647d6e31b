"""`koopmanrl explain`: what it prints is read back and checked against the systems."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import koopmanrl
from koopmanrl.environments import LinearSystem
from koopmanrl.koopman_tensor import Fourier, Gaussians, KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.symbols import variable


def right_side(out, left):
    """The first formula for `left`, on one line."""
    return " ".join(re.search(rf"^  {re.escape(left)} = (.*(?:\n {{6}}.*)*)", out, re.MULTILINE)[1].split())


def terms(out, left):
    found = {}
    for term in right_side(out, left).replace(" - ", " + -").split(" + "):
        sign, number, name = re.fullmatch(r"(-?)([\d.]+(?:e[-+]\d+)?)? ?(.*)", term).groups()
        found[name] = float(sign + (number or "1"))
    return found


def evaluated(out, left, **values):
    source = re.sub(r"(?<=\d) (?=[a-z(])", "*", right_side(out, left)).replace("^", "**")
    bumps = {name: evaluated(out, name, **values) for name in set(re.findall(r"[gbh]_\d+", source))}
    return eval(source, {"sin": np.sin, "cos": np.cos, "exp": np.exp} | values | bumps)


def numbers_after(out, label):
    return np.array(re.search(rf"^{label} +(.*)", out, re.MULTILINE)[1].split(), float)


def test_lorenz_by_its_generator(cli):
    flags = "--env_id Lorenz --dt 1e-4 --generator --regressor sindy --regressor_setting 0.01 --run_dir lorenz"
    assert cli("generate_tensor", *flags.split())[0] == 0
    status, out, _ = cli("explain", "lorenz", "--all_terms", "--latex")
    assert status == 0 and r"\frac{d z}{dt} &= -2.6" in out
    assert terms(out, "dx/dt") == pytest.approx({"x": -10, "y": 10, "u": 1}, rel=0.01)
    assert terms(out, "dy/dt") == pytest.approx({"x": 28, "y": -1, "x*z": -1}, rel=0.01)
    assert terms(out, "dz/dt") == pytest.approx({"z": -8 / 3, "x*y": 1}, rel=0.01)


def test_default_skvi_on_the_linear_system(cli):
    assert cli("skvi", "--run_dir", "run")[0] == 0
    status, out, _ = cli("explain", "run", "--drop", 0.001, 1)
    assert status == 0
    for name, row in zip("xyz", LinearSystem(1).A, strict=True):
        assert terms(out, f"{name}'") == pytest.approx(dict(zip("xyzu", [*row, 1], strict=True)), abs=1e-5)
    np.testing.assert_allclose(numbers_after(out, "greedy, u"), numbers_after(out, "LQR, u"), rtol=0.01)
    evaluation = json.loads(Path("run/summary.json").read_text())["evaluation"]
    costs = [float(cost) for cost in re.findall(r"^\S+ +\d+ +(\S+) +[-+][\d.]+%$", out, re.MULTILINE)]
    assert costs[0] == pytest.approx(evaluation["mean_cost"], rel=1e-5) and costs[-1] > costs[0]


def test_lqrs_value_is_printed_in_the_original_units(cli):
    assert cli("lqr", "--env_id", "Lorenz", "--total_timesteps", 1, "--run_dir", "run")[0] == 0
    status, out, _ = cli("explain", "run", "--digits", 14)
    assert status == 0 and "without reading the value" in out and "Dynamics" not in out
    policy = koopmanrl.load("run")
    assert evaluated(out, "V", x=1, y=-2, z=30) == pytest.approx(policy.value(np.array([1.0, -2, 30])))
    np.testing.assert_allclose(numbers_after(out, "policy, u"), policy.gain[0], rtol=1e-4)
    assert cli("explain", "run", "--action", 1)[0] == 2


def test_every_kind_of_feature_is_written_as_the_tensor_computes_it(cli):
    rng = np.random.default_rng(0)
    x, u = rng.normal([3, -40], [1, 5], (500, 2)), rng.normal(2, 1, (500, 2))
    phi = Monomials(2, centre=[3, -40], scale=[1, 5]) + Gaussians(3) + Fourier(1, centre=1.0, scale=[1, 4])
    tensor = KoopmanTensor(phi, Monomials(1, centre=2.0, scale=3.0)).fit(x, u, x + np.tanh(x - [3, -40]) * u)
    tensor.save("own")
    out = cli("explain", "own", "--all_terms", "--digits", 14)[1]
    values = dict(zip(("x", "y", "u0", "u1"), np.hstack([x, u]).T, strict=True))
    written = np.column_stack([evaluated(out, left, **values) for left in ("x'", "y'")])
    np.testing.assert_allclose(written, tensor.predict(x, u), atol=1e-5)
    assert "[9 terms with Gaussians]" in right_side(cli("explain", "own")[1], "x'")


def test_eigenvalues_at_the_chosen_action(cli):
    x, u = np.random.default_rng(1).uniform(-1, 1, (2, 100, 1))
    KoopmanTensor(Monomials(2), Monomials(2)).fit(x, u, (0.5 + 0.1 * u) * x).save("bilinear")
    out = cli("explain", "bilinear", "--action", -2)[1]
    assert terms(out, "x'") == pytest.approx({"x": 0.5, "x*u": 0.1})
    assert [line.split()[0] for line in out.splitlines()[-3:]] == ["1", "0.3", "0.09"]
    for words, message in ((["1", "2"], "needs 1 number"), (["1e200"], "overflows")):
        status, out, err = cli("explain", "bilinear", "--action", *words)
        assert (status, out) == (2, "") and message in err


def test_a_fit_to_logs_is_written_in_the_logs_names(cli):
    push, level = np.random.default_rng(2).uniform(-1, 1, 400), [50.0, 50.0]
    for force in push[1:-1]:
        level.append(10 + 1.3 * level[-1] - 0.5 * level[-2] + 0.2 * force)
    np.savetxt("log.csv", np.column_stack([level, push]), delimiter=",", header="level,push", comments="")
    flags = "--state level --action push --history 2 --state_order 1 --action_order 1 --extra_features nothing"
    assert cli("fit", "log.csv", *flags.split(), "--regressor", "ols", "--run_dir", "fit")[0] == 0
    expected = {"": 10, "level": 1.3, "level[t-1]": -0.5, "push": 0.2}
    assert terms(cli("explain", "fit", "--threshold", 1e-6)[1], "level'") == pytest.approx(expected)


def test_the_law_under_a_dead_time_reads_only_what_is_known(cli):
    push, level = np.random.default_rng(3).uniform(0, 2, 400), [1.0] * 4
    for force in push[:-4]:
        level.append(0.8 * level[-1] + 0.2 * force)
    task = {"state": "T", "action": "Q", "target": 1, "action_low": 0, "action_high": 2, "action_weights": 0.1}
    data = {"data": {"T": level, "Q": push}, "history": 1, "dead_time": 3}
    policy = koopmanrl.train("skvi", **data, **task, num_rounds=1, round_iterations=1, run_dir="run").policy
    law = json.loads(cli("explain", "run", "--json")[1])
    assert law["states"] == ["T", "Q[t-3]", "Q[t-2]", "Q[t-1]"] and "  Q = " in cli("explain", "run")[1]
    actions = [policy.act([reading])[0] for reading in (1.01, 0.98, 1.02, 1.03)]
    tangent = law["u"] - np.array(law["gain"]) @ (np.r_[1.03, actions[:3]] - law["x"])
    assert tangent == pytest.approx(actions[3], abs=2e-3) and abs(actions[3] - law["u"][0]) > 0.01


def test_a_users_name_stays_one_symbol():
    assert variable("theta[t-2]")[:2] == ("theta[t-2]", r"\theta[t-2]")
    assert variable("x12")[:2] == ("x12", "x_{12}")
    assert variable("flow_in[t-1]")[:2] == ("flow_in[t-1]", r"\text{flow\_in[t-1]}")
    assert variable("a-b \\$%\x1b")[:2] == ('"a-b \\$% "', r"\text{a-b \textbackslash{}\$\% }")


def test_what_cannot_be_explained(cli):
    Path("empty").mkdir()
    Path("notes.txt").write_text("no tensor")
    koopmanrl.train("sac_q", total_timesteps=1, learning_starts=0, hidden_size=4, preset="paper").policy.save("network")
    for place, message in (
        ("absent", "no folder or file"),
        ("empty", "holds no"),
        ("notes.txt", "not written by koopmanrl"),
        ("network", "no tensor and no value"),
    ):
        status, out, err = cli("explain", place)
        assert (status, out) == (2, "") and message in err
