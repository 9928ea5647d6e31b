"""Jobs on a Dask cluster. A run's files travel with its task and come back with the result.

A task hands its run to a process of its own kind, as a local sweep does. Thread pools are sized for a whole process, so
runs that shared a Dask worker's would change each other's last bits.
"""

import dataclasses
import logging
import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import distributed

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import make_folder, write_bytes
from koopmanrl.core.version import VERSION
from koopmanrl.runs.folder import CONFIG, SUMMARY, held, require_free
from koopmanrl_utils.processes import Worker
from koopmanrl_utils.sweep.job import Job, Result, perform_in

Files = dict[str, bytes]

_SECONDS_PER_TASK = 60.0  # a longer run sends its checkpoint home, and goes on as a new task
_SECONDS_TO_CONNECT = 10
_SECONDS_IDLE = 600.0
_MOST_TASKS = 10_000

# On a Dask worker: its processes between tasks, each with its sweep and the time at which it came free.
_idle: list[tuple[str, float, Worker]] = []
_idle_lock = threading.Lock()


@contextmanager
def cluster_pool(address: str, most: int | None) -> Iterator[Any]:
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # what goes wrong is said once, below
    try:
        if not address.strip():
            raise ValueError("the address is empty")  # Dask would start a cluster of its own
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from None
    sweep = uuid.uuid4().hex
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # a checkpoint
        if not client.nthreads():
            print(f"note: the scheduler at {address} has no workers yet. Waiting for one.", file=sys.stderr)
        try:
            yield lambda jobs: _perform_all(client, sweep, jobs, most or _MOST_TASKS)
        finally:
            if client.status == "running":
                with suppress(OSError, CancelledError):
                    client.run(_release, sweep, on_error="ignore", callback_timeout=_SECONDS_TO_CONNECT)


def _perform_all(client: Any, sweep: str, jobs: Sequence[Job], most: int) -> Iterator[tuple[Job, Result]]:
    waiting = deque(enumerate(jobs))
    sent: dict[Any, tuple[int, Job]] = {}
    arrivals = distributed.as_completed(loop=client.loop)
    while waiting or sent:
        _require_scheduler(client)
        if waiting and len(sent) < most:
            rank, job = waiting.popleft()
            try:
                if not (Path(job.folder) / CONFIG).exists():
                    require_free(job.folder)
                files = _read(Path(job.folder))
            except (InputError, OSError) as error:
                yield job, Result("error", str(error))
                continue
            task = _Task(dataclasses.replace(job, pause_after=_SECONDS_PER_TASK), files, sweep, VERSION)
            future = client.submit(task, key=f"koopmanrl-{uuid.uuid4().hex}", priority=-rank)
            sent[future] = rank, job
            arrivals.add(future)
            continue
        rank, job = sent.pop(future := next(arrivals))
        result = _receive(client, future, job)
        if result.status == "paused":
            waiting.appendleft((rank, job))
        else:
            yield job, result


def _require_scheduler(client: Any, cancelled: bool = False) -> None:
    if cancelled or client.status != "running":
        raise ConnectionError("the Dask scheduler went away or cancelled the work. The same command goes on from here.")


def _receive(client: Any, future: Any, job: Job) -> Result:
    result: Result
    try:
        result, files = future.result()
        _write(Path(job.folder), files)
    except distributed.KilledWorker:
        return Result("lost", "every Dask worker that took it died")
    except (Exception, CancelledError) as error:  # the cluster may raise anything, a failed import above all
        _require_scheduler(client, isinstance(error, CancelledError))
        return Result("error", str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
    finally:
        future.release()
    return result


def _read(folder: Path) -> Files:
    """The files of a run, with its settings first and the summary, which marks it as over, last."""
    paths = sorted(folder.glob("[!.]*"), key=lambda path: (path.name != CONFIG, path.name == SUMMARY, path.name))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _write(folder: Path, files: Files) -> None:
    if files:
        with held(make_folder(folder)):
            if not (folder / SUMMARY).exists():  # else `koopmanrl resume` has ended it meanwhile
                for name, content in files.items():
                    write_bytes(folder / Path(name).name, content)


@dataclasses.dataclass(frozen=True)
class _Task:
    """A callable, since Dask would look for its own keys among arguments."""

    job: Job
    files: Files
    sweep: str
    version: str

    def __call__(self) -> tuple[Result, Files]:
        if self.version != VERSION:
            return Result("error", f"the Dask worker has koopmanrl {VERSION}, not {self.version}."), {}
        # Dask clears its own folder away after a worker that was killed.
        with tempfile.TemporaryDirectory(dir=distributed.get_worker().local_directory) as scratch:
            _write(folder := Path(scratch) / "run", self.files)
            with _process_for(self.sweep) as worker:
                result = perform_in(worker, dataclasses.replace(self.job, folder=str(folder)))
            return result, {name: new for name, new in _read(folder).items() if new != self.files.get(name)}


@contextmanager
def _process_for(sweep: str) -> Iterator[Worker]:
    """Never one of another sweep, which may have imported an older version of the user's environment."""
    with _idle_lock:
        own = [index for index, (owner, _, _) in enumerate(_idle) if owner == sweep]
        worker = _idle.pop(own[-1])[2] if own else Worker()
    _release(None)
    try:
        yield worker
    finally:
        with _idle_lock:
            _idle.append((sweep, time.monotonic(), worker))


def _release(sweep: str | None) -> None:
    """End the idle processes of a sweep, and those that a killed one left behind."""
    with _idle_lock:
        ended = [entry for entry in _idle if entry[0] == sweep or time.monotonic() - entry[1] > _SECONDS_IDLE]
        _idle[:] = [entry for entry in _idle if entry not in ended]
    for _, _, worker in ended:
        worker.close()
