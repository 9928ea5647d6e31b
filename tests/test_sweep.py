"""Sweeps that really run: in local processes, and on a Dask scheduler and workers on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import ROOT

from koopmanrl import InputError
from koopmanrl.runs.folder import held

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")

# Gated-v0 halts in mid-run while a file named `gate` lies beside the module, and says which process it is in.
PLANTS = """
import os, time
from pathlib import Path
import gymnasium, numpy as np

HERE = Path(__file__).parent

class Plant(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, kind):
        self.kind, self.steps = kind, 0

    def cost(self, x, u):
        return (x**2 + u**2).sum(-1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return self.x, {}

    def step(self, u):
        self.steps += 1
        if self.steps == 1:
            print("an environment may print")
            (HERE / f"stepped-by-{os.getpid()}").touch()
        if self.kind == "Broken" and not (HERE / "mended").exists():
            raise RuntimeError("the valve is stuck")
        if self.kind == "Fatal":
            os._exit(9)
        while self.kind == "Gated" and self.steps == 125 and (HERE / "gate").exists():
            (HERE / f"halted-{os.getpid()}").touch()
            time.sleep(0.02)
        reward, self.x = -self.cost(self.x, u), 0.9 * self.x + 0.3 * u + self.np_random.normal(0, 0.01, 1)
        return self.x * (np.nan if self.kind == "Diverging" else 1), reward, False, False, {}

for kind in ("Plain", "Gated", "Broken", "Fatal", "Diverging"):
    gymnasium.register(f"{kind}-v0", Plant, max_episode_steps=10, kwargs={"kind": kind})
"""
# Imported by every process of the cluster tests. It stops and records any use of an address that is not loopback.
LOOPBACK_ONLY = """
import sys
from pathlib import Path

def check(event, arguments):
    address = arguments[1] if event in ("socket.bind", "socket.connect") else None
    if isinstance(address, tuple) and address[0] != "127.0.0.1":
        Path(__file__).with_name("left-loopback").write_text(repr((sys.argv, event, address)))
        raise RuntimeError(f"{event} {address}")

sys.addaudithook(check)
"""
QUICK = "--preset paper --num_paths 10 --num_steps_per_path 10 --num_training_epochs 3 --total_timesteps 60"
GATED = f"sweep --algorithms skvi --environments plants:Plain-v0 plants:Gated-v0 {QUICK} --checkpoint_seconds 0"
GATED = f"{GATED} --seeds 1 2 --num_workers 1 --output_dir out"
SAKC = "--hidden_size 16 --learning_starts 100"
BENCHMARKS = QUICK.replace("60", "400") + " --state_order 2 --action_order 2 --batch_size 16"


def wait_for(condition, process=None):
    """For as long as it takes, unless the process that is to bring it about has ended."""
    while True:
        ended = process is not None and process.poll() is not None
        if found := condition():
            return found
        assert not ended, process.args
        time.sleep(0.02)


def results(folder):
    files = (*folder.rglob("returns.csv"), *folder.rglob("policy.safetensors"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stamps(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def is_free(folder):
    try:
        with held(folder):
            return True
    except InputError:
        return False


class Site:
    """A folder with the environments' module, from which commands are started."""

    def __init__(self, folder):
        self.folder, self.out, self.started = folder, folder / "out", []
        (folder / "plants.py").write_text(PLANTS)
        (folder / "sitecustomize.py").write_text(LOOPBACK_ONLY)

    def start(self, *words, cwd=None):
        variables = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self.folder), str(ROOT)]),
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1h",
            "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "1h",
        }
        with (self.folder / f"log-{len(self.started)}").open("w") as log:
            command = [sys.executable, *map(str, words)]
            process = subprocess.Popen(command, cwd=cwd or self.folder, env=variables, stdout=log, stderr=log)
        self.started.append(process)
        return process

    def end(self, process):
        return process.wait(), (self.folder / f"log-{self.started.index(process)}").read_text()

    def command(self, text):
        return self.start("-m", "koopmanrl", *text.split())

    def on_cluster(self, text, address, seconds_per_task=3600):
        """The command, with limits that no busy machine reaches."""
        program = (
            "from koopmanrl_utils.sweep import cluster; from koopmanrl.__main__ import main; "
            f"cluster._SECONDS_TO_CONNECT = 3600; cluster._SECONDS_PER_TASK = {seconds_per_task}; main()"
        )
        return self.start("-c", program, *text.split(), "--scheduler", address)

    def halted(self, sweep):
        """The process of the next run to reach the gate."""
        return int(wait_for(lambda: list(self.folder.glob("halted-*")), sweep)[0].name.removeprefix("halted-"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.wait()
        assert not (self.folder / "left-loopback").exists(), (self.folder / "left-loopback").read_text()


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("undisturbed")) as site:
        status, log = site.end(site.command(GATED))
    assert status == 0 and len(results(site.out)) == 8, log
    return site


@pytest.fixture
def cluster(site):
    """The address of a scheduler, and a function that adds a worker with a working folder of its own."""
    pytest.importorskip("distributed")
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    record = site.folder / "scheduler.json"
    scheduler = site.start("-m", "distributed.cli.dask_scheduler", *loopback, "--port", 0, "--scheduler-file", record)
    wait_for(lambda: record.exists() and record.read_text().endswith("}"), scheduler)
    address = json.loads(record.read_text())["address"]

    def add_worker(threads):
        (home := site.folder / f"node-{len(site.started)}").mkdir()
        flags = [*loopback, "--no-nanny", "--nthreads", threads]
        return site.start("-m", "distributed.cli.dask_worker", address, *flags, cwd=home)

    return address, add_worker


def test_swept_runs_have_the_bytes_of_runs_started_alone(site, cluster, cli):
    address, add_worker = cluster
    add_worker(threads=2)
    sweep = f"sweep --algorithms skvi sakc --seeds 1 2 {BENCHMARKS} {SAKC}"
    local = site.end(site.command(f"{sweep} --num_workers 2 --output_dir local"))
    on_dask = site.end(site.on_cluster(f"{sweep} --output_dir dask", address))
    for status, log in (local, on_dask):
        assert status == 0 and "4 finished and 0 failed" in log, log
    assert results(site.folder / "local") == results(site.folder / "dask")
    assert not any(any(node.iterdir()) for node in site.folder.glob("node-*"))
    alone = {"skvi": BENCHMARKS, "sakc": f"{BENCHMARKS.replace('--num_training_epochs 3', '')} {SAKC}"}
    for algorithm, flags in alone.items():
        assert cli(algorithm, *flags.split(), "--seed", 2, "--run_dir", algorithm)[0] == 0
        (swept,) = site.folder.glob(f"dask/*/{algorithm}*/seed-2")
        assert len(results(swept)) == 2 and results(swept) == results(site.folder / algorithm)
        assert (swept / "config.json").read_bytes() == (site.folder / algorithm / "config.json").read_bytes()
        assert list(swept.glob("events.out.tfevents.*"))


def test_one_process_performs_all_of_a_workers_runs(undisturbed):
    assert len(list(undisturbed.folder.glob("stepped-by-*"))) == 1


def test_the_same_command_touches_nothing_and_a_changed_one_is_refused(undisturbed):
    before = stamps(undisturbed.out / "plants-Plain-v0")
    status, log = undisturbed.end(undisturbed.command(GATED))
    assert status == 0 and "4 done before, 0 to go" in log
    status, log = undisturbed.end(undisturbed.command(GATED.replace("epochs 3", "epochs 4")))
    assert status == 2 and "num_training_epochs was 3 and is now 4" in log
    assert stamps(undisturbed.out / "plants-Plain-v0") == before and len(results(undisturbed.out)) == 8


def test_a_killed_worker_is_replaced(site, undisturbed):
    (gate := site.folder / "gate").touch()
    sweep = site.command(GATED)
    os.kill(site.halted(sweep), signal.SIGKILL)
    gate.unlink()
    assert site.end(sweep)[0] == 0
    assert results(site.out) == results(undisturbed.out)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow(but="9")
def test_a_sweep_that_is_ended_frees_its_runs_and_goes_on_later(site, undisturbed, ending):
    (gate := site.folder / "gate").touch()
    sweep = site.command(GATED)
    site.halted(sweep)
    (finished,), (under_way,) = (site.out.glob(f"plants-{kind}-v0/*/seed-1") for kind in ("Plain", "Gated"))
    before = stamps(finished)
    status, log = site.end(site.command(GATED))
    assert status == 2 and "in use by another" in log and not is_free(under_way)
    sweep.send_signal(ending)
    if ending == signal.SIGINT:
        status, log = site.end(sweep)  # the halted run cannot save, and is killed after a while
        assert status == 130 and "Stopped after 1 of 4 runs" in log and "Traceback" not in log
    wait_for(lambda: is_free(under_way))
    assert (under_way / "checkpoint.safetensors").exists() and not (under_way / "summary.json").exists()
    gate.unlink()
    status, log = site.end(site.command(GATED))
    assert status == 0 and "1 done before, 3 to go" in log
    assert results(site.out) == results(undisturbed.out) and stamps(finished) == before


@pytest.mark.slow
def test_checkpoints_come_home_and_outlive_a_dask_worker_and_the_sweep(site, cluster, undisturbed):
    address, add_worker = cluster
    worker = add_worker(threads=1)
    # Tasks pause at every checkpoint here, and each sitting counts its steps anew.
    (site.folder / "plants.py").write_text(PLANTS.replace("self.steps == 125", "self.steps == 5"))
    (gate := site.folder / "gate").touch()
    sweep = site.on_cluster(GATED, address, seconds_per_task=0)
    site.halted(sweep)
    (finished,) = site.out.glob("plants-Plain-v0/*/seed-1")
    before = stamps(finished)
    assert len(list(finished.glob("events.out.tfevents.*"))) > 1  # one for each sitting
    worker.kill()
    gate.unlink()
    add_worker(threads=1)
    wait_for(lambda: list(site.out.glob("plants-Gated-v0/*/seed-1/checkpoint.safetensors")), sweep)
    sweep.kill()
    sweep.wait()
    status, log = site.end(site.on_cluster(GATED, address))
    assert status == 0, log
    assert results(site.out) == results(undisturbed.out) and stamps(finished) == before


@pytest.mark.slow
def test_failed_runs_are_named_and_do_not_stop_the_rest(site):
    plants = " ".join(f"plants:{kind}-v0" for kind in ("Broken", "Fatal", "Diverging", "Plain"))
    sweep = f"sweep --algorithms skvi --environments {plants} {QUICK} --num_workers 1 --output_dir out"
    status, log = site.end(site.command(sweep))
    assert status == 1 and "1 finished and 3 failed" in log
    lines = {line.split("/")[1]: line for line in log.splitlines() if line.startswith("out/")}
    assert "RuntimeError: the valve is stuck" in lines["plants-Broken-v0"]
    assert "exited with 9" in lines["plants-Fatal-v0"] and "diverged" in lines["plants-Diverging-v0"]
    (note,) = site.out.glob("plants-Broken-v0/*/seed-1.error.txt")
    assert "Traceback" in note.read_text()
    (site.folder / "mended").touch()
    status, log = site.end(site.command(sweep.replace("plants:Fatal-v0", "")))
    assert status == 1 and "2 done before, 1 to go" in log and "2 finished and 1 failed" in log
    assert not note.exists() and Path(str(note).removesuffix(".error.txt"), "summary.json").exists()
