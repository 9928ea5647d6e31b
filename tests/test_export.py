"""Exported C compiles without a word, is clean under the sanitisers, and acts as Python does in closed loop."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest
import rigs
from quick import QUICK
from test_mpc import Mixer, designed, mixer_policy
from test_mpc_faults import FAULTS, heater, in_python, loop
from test_true_models import turntable

import koopmanrl
from koopmanrl.export.files import c_files
from koopmanrl.koopman_tensor import Fourier, Gaussians, Learnt, Monomials
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.koopman_tensor.dictionaries.sigmoids import Sigmoids
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.kinds import policy_from_state

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler"),
    pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning"),
]
STRICT = ["-std=c99", "-O1", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITISED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@contextmanager
def compiled(policy, folder):
    """The example, as a function from a line's numbers to the actions."""
    for name, text in c_files(policy, "test").items():
        (folder / name).write_text(text, encoding="utf-8")
    subprocess.run(["cc", *STRICT, *SANITISED, "controller.c", "example.c", "-lm"], cwd=folder, check=True)
    with subprocess.Popen([folder / "a.out"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def act(*inputs):
            print(*np.concatenate(inputs).tolist(), file=process.stdin, flush=True)
            return np.array(process.stdout.readline().split(), float)

        yield act
    assert process.returncode == 0


def assert_same_loop(policy, env_id, folder, tolerance=1e-6, inputs=()):
    def actions(act):
        env = gym.make(env_id)
        x, taken = env.reset(seed=3)[0], []
        for _ in range(60):
            taken.append(np.ravel(act(x)))
            x = env.step(taken[-1].astype(env.action_space.dtype).reshape(env.action_space.shape))[0]
        return np.array(taken)

    policy.reset()
    with compiled(policy, folder) as act:
        ours, theirs = actions(lambda x: act(x, *inputs)), actions(policy.act)
    assert np.ptp(theirs) > 0 and (np.abs(ours - theirs) < tolerance * (policy.high - policy.low)).all()


@pytest.mark.parametrize(
    ("name", "env_id", "changes"),
    [
        ("sakc default", "FluidFlow-v0", {"num_rounds": 1}),
        ("sakc paper", "Lorenz-v0", {"total_timesteps": 150}),
        ("skvi default", "TwoActions-v0", {"num_rounds": 1}),
        ("skvi paper", "LinearSystem-v0", {}),
        (
            "skvi paper",
            "TwoActions-v0",
            {"action_order": 3, "refine_actions": True, "num_actions": 9, "total_timesteps": 1},
        ),
        ("lqr", "Lorenz-v0", {}),
    ],
)
def test_the_agents(name, env_id, changes, tmp_path):
    import systems  # noqa: F401

    policy = koopmanrl.train(name.split()[0], env_id, **QUICK[name] | changes, eval_episodes=0).policy
    assert_same_loop(policy, env_id, tmp_path, 1e-5)


def every_kind(n, rng):
    learnt = Learnt(3, 5, first=rng.normal(size=(5, 1 + n)), second=rng.normal(size=(3, 6 + n)), scale=3.0)
    bumps = Gaussians(4, 1.5, centres=rng.normal(size=(4, n)), centre=0.1, scale=2.0)
    return (
        Monomials(2)
        + Fourier(2, scale=2.0)
        + bumps
        + learnt
        + Sigmoids(rng.normal(size=(3, 1 + n)), scale=2.0)
        + Projected(Fourier(1), np.ones(n), rng.normal(size=(1, n)))
    )


def test_every_kind_of_dictionary_and_its_slopes(tmp_path):
    rng = np.random.default_rng(0)
    phi = every_kind(3, rng)
    policy = FeaturePolicy(3, -np.ones(1), np.ones(1), None, phi, 0.1 * rng.normal(size=(1, phi.size(3))), 0.1)
    assert_same_loop(policy, "FluidFlow-v0", tmp_path)

    env = gym.make("FluidFlow-v0", max_episode_steps=20)
    policy = koopmanrl.train("mpc", env, state_dictionary=phi, num_rounds=1, horizon=20, action_rate=3).policy
    weights = policy.predictor.weights
    weights += 1e-3 * rng.normal(size=weights.shape)  # the true model would leave most features unused
    assert_same_loop(policy, "FluidFlow-v0", tmp_path, inputs=[policy.states.undo(policy.design.rest[:3])])


@pytest.mark.parametrize("kind", [rigs.LateHeater, rigs.Reactor, rigs.Valve])
@pytest.mark.slow(but="LateHeater")
def test_predictive_control_along_a_whole_trial(kind, tmp_path):
    state, runs = designed(kind).policy.to_state(), []
    lag = {"setpoint_lag": 3.0 * (kind is rigs.Valve)}
    policy = policy_from_state(state | {"design": state["design"] | lag})

    def recording(act):
        runs.append(taken := [])
        return lambda y, target: taken.append(act(y, target)) or taken[-1]

    policy.reset()
    rigs.trial(kind, recording(lambda y, target: policy.act(y, target=target)))
    with compiled(policy, tmp_path) as act:
        rigs.trial(kind, recording(act))
    assert np.abs(np.subtract(*runs) / (kind.high - kind.low)).max() < 1e-5


def test_two_actions_a_disturbance_and_missing_readings(tmp_path):
    policy, plant = mixer_policy(action_weights=0.01, state_high=(1.2, np.inf)), Mixer()
    with compiled(policy, tmp_path) as act:
        for t in range(150):
            y, target, inflow = plant.x.copy(), np.array([2.0 * (t > 50), -0.5]), np.array([0.5 * (t > 100)])
            if t % 13 == 0:
                y[t % 2], inflow = np.nan, np.array([np.inf])
            u = policy.act(y, target=target, disturbance=inflow)
            assert act(y, target, inflow) == pytest.approx(u, abs=1e-6)
            plant.step(u, 0.5 * (t > 100))


@pytest.mark.parametrize("given", [{}, {"safe_action": 5}], ids=["by the model", "safe action"])
def test_faults_give_the_same_actions_and_statuses(given, tmp_path):
    policy = heater(**given)
    cases = [{"fault": fault} for fault, _ in FAULTS.values()]
    cases += [{"actuator": lambda t, power: 30}, {"actuator": lambda t, power: 10 * power - 360}]
    with compiled(policy, tmp_path):
        pass
    for case in cases:
        python, lines = in_python(policy), []
        _, powers, statuses = loop(lambda *row: lines.append("{} {}".format(*row)) or python(*row), **case)  # noqa: B023
        c = subprocess.run([tmp_path / "a.out"], input="\n".join(lines), capture_output=True, text=True, check=True)
        assert np.array(c.stdout.split(), float) == pytest.approx(powers, abs=1e-4)
        flagged = [(int(line) - 1, int(status)) for line, status in re.findall(r"line (\d+): status (\d+)", c.stderr)]
        assert flagged and flagged == [(t, status) for t, status in enumerate(statuses) if status]


def test_delays_and_a_dead_time(tmp_path):
    rigs.write_log(rigs.LateHeater, tmp_path / "log.csv", rows=1500)
    task = {"state": "T", "action": "Q", "target": 55, "action_low": 0, "action_high": 100, "action_weights": 0.01}
    given = QUICK["skvi default"] | {"num_rounds": 1, "history": 3, "dead_time": 24, "state_order": 2}
    policy, rig = koopmanrl.train("skvi", data=tmp_path / "log.csv", **task, **given).policy, rigs.LateHeater()
    with compiled(policy, tmp_path) as act:
        for _ in range(200):
            u = policy.act(rig.output())
            assert act(rig.output()) == pytest.approx(u, abs=1e-6)
            rig.step(u, 0.0)
        assert act([np.nan]) == pytest.approx(u, abs=1e-6) and rig.sensor == pytest.approx(55, abs=0.5)


def test_the_command_keeps_names_as_text_and_states_the_memory(cli, tmp_path):
    names = ['T */ #error "x" /* ??/', "Größe\\"]
    rigs.write_log(rigs.Heater, tmp_path / "log.csv", rows=600)
    rows = (tmp_path / "log.csv").read_text().partition("\n")[2]
    (tmp_path / "log.csv").write_text('t,"T */ #error ""x"" /* ??/",Größe\\\n' + rows, encoding="utf-8")
    task = ["--target", 50, "--action_low", 0, "--action_high", 100, "--move_weights", 0.01, "--horizon", 20]
    assert cli("mpc", "--data", "log.csv", "--state", names[0], "--action", names[1], *task, "--run_dir", "run")[0] == 0
    assert cli("export", "run", "--output_dir", "c")[0] == 0
    header = (tmp_path / "c/controller.h").read_text(encoding="utf-8")
    assert "Größe" in header and "target[0]" in header
    memory = re.search(r"needs ([\d,]+) bytes", header)[1].replace(",", "")
    (tmp_path / "c/size.c").write_text(
        f'#include "controller.h"\nchar right[sizeof(controller) == {memory} ? 1 : -1];\n'
    )
    subprocess.run(["cc", *STRICT, "-O2", "size.c", "controller.c", "example.c", "-lm"], cwd=tmp_path / "c", check=True)
    short = subprocess.run([tmp_path / "c/a.out"], input="50 50\n50\n", capture_output=True, text=True)
    assert short.returncode == 2 and "line 2" in short.stderr and len(short.stdout.split()) == 1

    (tmp_path / "c/example.c").write_text("mine")
    assert "Wrote controller.h, controller.c in" in cli("export", "run", "--output_dir", "c")[1]
    (tmp_path / "c/controller.h").write_text("mine")
    assert cli("export", "run", "--output_dir", "c")[0] == 2
    assert {(tmp_path / "c" / name).read_text() for name in ("example.c", "controller.h")} == {"mine"}


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
@pytest.mark.parametrize("agent", ["mpc", "skvi"])
def test_an_angle_across_its_wrap(agent, tmp_path):
    task = {"state": "a", "action": "u", "target": -170, "action_low": -1, "action_high": 1}
    policy, angle, speed = koopmanrl.train(agent, data=turntable(), **task).policy, 150.0, 0.0
    with compiled(policy, tmp_path) as act:
        for _ in range(40):
            reading = [(angle + 180) % 360 - 180]
            u = policy.act(reading)
            assert act(reading, [-170] * (agent == "mpc")) == pytest.approx(u, abs=1e-5)
            speed = 0.8 * speed + 3 * u[0]
            angle += speed
    assert angle == pytest.approx(190, abs=1)
