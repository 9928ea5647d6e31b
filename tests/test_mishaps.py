"""Damaged folders, full disks, and what other libraries and systems really do."""

import errno
import json
import os
import signal
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import rigs
from quick import QUICK, words
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import koopmanrl
from koopmanrl.core import storage
from koopmanrl.core.threads import threads
from koopmanrl.data.journal import Journal, read_journal
from koopmanrl.environments import BENCHMARKS
from koopmanrl.runs.cli import command_line
from koopmanrl.runs.folder import held
from koopmanrl_utils.processes import Worker, WorkerLost

COLUMNS = ["--state", *rigs.Heater.states, "--action", *rigs.Heater.actions]


@pytest.mark.parametrize("name", ["policy.safetensors", "tensor.safetensors", "returns.csv", "summary.json"])
def test_resume_restores_what_is_missing_or_truncated(name, cli):
    cli(*words("skvi paper", run_dir="run"))
    content = (path := Path("run", name)).read_bytes()
    for spoil in [path.unlink, lambda: path.write_bytes(content[: len(content) // 2])][: 1 + (name != "summary.json")]:
        spoil()
        assert cli("resume", "run")[0] == 0 and (path.read_bytes() == content or json.loads(path.read_text()))
    Path("run/checkpoint.safetensors").unlink()
    Path("run/policy.safetensors").unlink()
    status, _, err = cli("resume", "run")
    assert status == 2 and "policy.safetensors" in err


def test_a_summary_that_lacks_any_key_gives_no_traceback(cli):
    cli(*words("skvi default", run_dir="run"))
    whole, refused = json.loads((path := Path("run/summary.json")).read_text()), 0
    for place in (whole, whole["evaluation"], whole["model"]):
        for key in list(place):
            value = place.pop(key)
            path.write_text(json.dumps(whole))
            status, _, err = cli("resume", "run")
            assert status == 0 or (status == 2 and "summary.json" in err), err
            place[key], refused = value, refused + bool(status)
    assert refused > 5


def test_a_log_that_changed_before_the_first_checkpoint_is_refused(cli, monkeypatch):
    rigs.write_log(rigs.Heater, log := Path("log.csv"))
    with monkeypatch.context() as patch:
        patch.setattr("koopmanrl.mpc.from_logs.identify", lambda *_, **__: sys.exit(9))
        with pytest.raises(SystemExit):
            cli(
                "mpc",
                "--data",
                log,
                *COLUMNS,
                "--target",
                50,
                "--action_low",
                0,
                "--action_high",
                99,
                "--run_dir",
                "run",
            )
    rigs.write_log(rigs.Heater, log, seed=5)
    status, _, err = cli("resume", "run")
    assert status == 2 and "log.csv has changed" in err


def test_a_signal_while_fit_saves_waits_until_the_folder_is_whole(cli, monkeypatch):
    rigs.write_log(rigs.Heater, Path("log.csv"))
    monkeypatch.setattr("koopmanrl.commands.fit.write_text", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert cli("fit", "log.csv", *COLUMNS, "--linear", "--history", 1, "--run_dir", "model")[0] == 143
    assert Path("model/summary.json").exists() and cli("explain", "model")[0] == 0


def test_a_full_disk_names_the_file(cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    status, _, err = cli(*words("lqr", run_dir="run"))
    assert status == 1 and "No space" in err and "config.json" in err and "Traceback" not in err


def test_a_spreadsheet_that_holds_the_returns_ends_no_run(cli, monkeypatch):
    def replace(self, target, replace=Path.replace):
        if Path(target).name == "returns.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        status, _, err = cli(*words("lqr", run_dir="run"))
    assert status == 0 and "holds run/returns.csv" in err
    assert cli("resume", "run")[0] == 0 and len(Path("run/returns.csv").read_text().split()) == 11


@pytest.mark.parametrize(("old", "new"), [(b'"F64"', b'"I64"'), (b"[2,3]", b"[3,2]")])
def test_the_checksum_covers_dtypes_and_shapes(old, new, tmp_path):
    storage.save(path := tmp_path / "file", "thing", {"a": np.ones((2, 3))})
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(koopmanrl.InputError, match="damaged"):
        storage.load(path, {"thing": dict})


@pytest.mark.parametrize("tail", [b"\1\2\3", bytes(200)])
def test_a_journal_goes_on_after_a_power_cut(tail, tmp_path):
    for value in (1.0, 2.0):
        journal = Journal(path := tmp_path / "steps.bin", 8)
        journal.add(np.full(8, value))
        journal.close()
        path.write_bytes(path.read_bytes() + tail)
    assert read_journal(path).tolist() == [[1.0] * 8, [2.0] * 8]


def test_a_journals_checksums_cover_all_its_rows_across_checkpoints_and_resumes(tmp_path):
    path = tmp_path / "steps.bin"
    for _ in range(2):
        journal = Journal(path, 8)
        for value in range(6):
            journal.add(np.ones(8))
            journal.amend(np.r_[2, np.full(7, value)])
            journal.sync()
        journal.close()
    assert len(Journal(path, 8).past) == 12
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(koopmanrl.InputError, match="holds other steps"):
        Journal(path, 8)


def test_a_journal_that_is_damaged_within_is_left_as_it_is(tmp_path):
    np.r_[8, np.ones(8), np.zeros(8), np.ones(8)].tofile(path := tmp_path / "steps.bin")
    with pytest.raises(koopmanrl.InputError, match=r"steps\.bin is damaged"):
        Journal(path, 8)


def test_every_round_has_a_step_of_its_own_in_tensorboard(cli):
    cli(*words("skvi default", total_timesteps=400, run_dir="run"))
    assert [event.step for event in EventAccumulator("run").Reload().Scalars("losses/model_error")] == [400, 401, 402]


def fork_and_die(folder, pipe):
    with held(Path(folder)):
        if not os.fork():
            Path(pipe).read_bytes()  # until the test lets it go
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_is_missed_and_its_folder_freed_though_its_helper_lives(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    try:
        with pytest.raises(WorkerLost, match="signal 9"):
            Worker().call(fork_and_die, tmp_path, pipe)
        with held(tmp_path):
            pass
    finally:
        pipe.write_bytes(b"")


KERNEL = """
import sys, numpy as np
from koopmanrl.core.compiled import kernel

@kernel
def total(x):
    return x.sum()

print(*(total(np.arange(4, dtype=dtype)) for dtype in sys.argv[1:]))
"""


def test_a_bad_cache_of_kernels_means_compiling_again(spawn, tmp_path):
    def run():
        out, err = spawn("summing.py", "float64", "float32", NUMBA_CACHE_DIR="cache").communicate()
        assert out.split() == ["6.0", "6.0"], err

    (tmp_path / "summing.py").write_text(KERNEL)
    run()
    first, second = sorted(tmp_path.glob("cache/*/*.nbc"))
    first.write_bytes(second.read_bytes())  # as when two processes take one name
    run()
    assert first.read_bytes() != second.read_bytes()
    (index,) = tmp_path.glob("cache/*/*.nbi")
    index.write_bytes(b"")
    run()
    assert index.stat().st_size


LAYOUTS = """
import errno, os, sys, numpy as np
from koopmanrl.core.compiled import kernel

@kernel
def second(x):
    return x[1]

def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")

if "full" in sys.argv:
    os.replace = full
print(second(np.arange(4.0)), second(np.arange(4.0)[::2]))
"""


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_does_no_harm(spawn, tmp_path):
    def run(*words, **variables):
        out, err = spawn("picking.py", *words, NUMBA_CACHE_DIR="cache", **variables).communicate()
        assert out.split() == ["1.0", "2.0"], err

    (tmp_path / "picking.py").write_text(LAYOUTS)
    run(NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")  # which finds no folder
    run("full")
    run()
    contiguous, strided = sorted(tmp_path.glob("cache/*/*.nbc"))
    strided.write_bytes(contiguous.read_bytes())  # numba would run this code, and get a wrong answer
    run("full")


@pytest.mark.parametrize("asked", [False, True])
def test_the_callers_torch_flags_are_theirs(asked):
    import torch

    def flags():
        enforced = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        return *enforced, torch.backends.cudnn.benchmark

    seen = set()
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: seen.add(flags()) or reward)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        koopmanrl.train("reinforce", env, **QUICK["reinforce"], eval_episodes=0, torch_deterministic=asked)
        assert seen == {(True, not asked, False)} and flags() == (True, True, False)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_checkout_may_have_any_path(monkeypatch):
    monkeypatch.setenv("KOOPMANRL_COMMAND", "/o'clock tower/scripts/run")
    assert command_line("plot", "run") == """'/o'"'"'clock tower/scripts/run' plot run"""


@pytest.mark.parametrize("env_id", BENCHMARKS)
def test_a_render_mode_of_none(env_id):
    assert gym.make(env_id, render_mode=None).render_mode is None


def test_threads_that_cannot_be_limited_are_pointed_out(monkeypatch):
    monkeypatch.setattr("koopmanrl.core.threads.sys.platform", "darwin")
    monkeypatch.setattr("koopmanrl.core.threads.threadpool_info", list)
    with pytest.warns(koopmanrl.KoopmanWarning, match="VECLIB_MAXIMUM_THREADS=2"), threads(2):
        pass
