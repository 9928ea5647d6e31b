"""The one process pool, for studies, sweeps and tuning. Its processes are long-lived, and die with their parent.

It is built on `subprocess`, because the pools of `concurrent.futures` and loky fall short in three ways:

- They cannot start in a daemonic process, which is what `dask worker` runs its tasks in.
- They watch a pipe to learn that a worker has died. A helper that the user's environment has forked keeps that pipe
  open, so the sweep would wait for as long as the helper lives.
- One dead worker breaks the whole pool and fails the other runs under way. Here only its own run is tried again.
"""

import contextlib
import os
import pickle
import queue
import select
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Self, TypeVar

T = TypeVar("T")

# Ctrl-C reaches the whole process group. A run under way answers it with a checkpoint; otherwise it is for the parent.
_PROGRAM = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); from {__name__} import serve; serve()"
_SECONDS_TO_SAVE = 10.0  # after which a process that was asked to stop is killed
_SECONDS_BETWEEN_LOOKS = 0.2


class WorkerLost(Exception):
    """A call has no result, since its process ended."""


class Worker:
    """Its process starts with the first call, and again if it is lost. `close` may come from another thread."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._starting, self._busy = threading.Lock(), threading.Lock()

    def call(self, function: Callable[..., T], *arguments: Any, last: bool = False) -> T:
        """Return or raise what a function of an importable module does. With `last`, the process ends after it."""
        request = pickle.dumps((function, arguments))
        with self._busy:
            process = self._started()
            assert process.stdin and process.stdout
            try:
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                _await_reply(process)
                result, error = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                status = self._reap()
                ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                raise WorkerLost(f"its process {ending}") from None
            if last:
                self._reap()
        if error is not None:
            raise error
        return result

    def _started(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._closed:
                raise WorkerLost("the work was stopped")
            if self._process is None:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )
            return self._process

    def _reap(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        return process.wait()

    def stop(self) -> None:
        """Ask the run under way to save a checkpoint, and take no more."""
        with self._starting:
            if not self._closed and (process := self._process):
                process.terminate()
            self._closed = True

    def close(self) -> None:
        self.stop()
        idle = False
        try:
            if idle := self._busy.acquire(timeout=_SECONDS_TO_SAVE):
                self._reap()
        finally:
            if idle:
                self._busy.release()
            elif process := self._process:
                process.kill()


def _await_reply(process: subprocess.Popen[bytes]) -> None:
    """A helper that the process has forked keeps the pipe open, so its end cannot be told from the pipe alone."""
    assert process.stdout
    while hasattr(os, "fork") and not select.select([process.stdout], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
        if process.poll() is not None:
            raise EOFError


class ProcessPool:
    """No process starts until there is work for it, and none outlives the `with` block."""

    def __init__(self, size: int) -> None:
        self._workers = [Worker() for _ in range(size)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # so that one that has started is preferred
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)

    def each(self, perform: Callable[[Worker, Any], T], jobs: Sequence[Any]) -> Iterator[tuple[int, T]]:
        """The index of each job and `perform(worker, job)`, as they end. `perform` has the worker to itself."""

        def on_idle_worker(job: Any) -> T:
            worker = self._idle.get()
            try:
                return perform(worker, job)
            finally:
                self._idle.put(worker)

        indices = {self._threads.submit(on_idle_worker, job): index for index, job in enumerate(jobs)}
        return ((indices[future], future.result()) for future in as_completed(indices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.close()


def serve() -> None:
    """Calls come in on standard input and their outcomes leave on standard output."""
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # An environment that prints or reads must not get into the conversation.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(incoming))  # still pickled: its imports are for the main thread
        finally:
            os._exit(0)  # the system closes the pipe however the parent ends, and this frees the run's lock

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            replies.write(_answer(requests.get()))
            replies.flush()
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)


def _answer(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))
