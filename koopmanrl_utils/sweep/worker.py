"""A long-lived process that performs one job after another, and dies with the process that started it."""

import contextlib
import dataclasses
import json
import os
import queue
import subprocess
import sys
import threading

from koopmanrl_utils.sweep.job import Job, Result, perform

# Ctrl-C reaches the whole process group. A run under way answers it with a checkpoint; otherwise it is for the parent.
_PROGRAM = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); from {__name__} import serve; serve()"
_ATTEMPTS = 3
_SECONDS_TO_SAVE = 10.0


class Worker:
    """Its process starts with the first job, and again if it is lost. `close` may come from another thread."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._starting, self._busy = threading.Lock(), threading.Lock()

    def perform(self, job: Job) -> Result:
        with self._busy:
            for _ in range(_ATTEMPTS):
                if (result := self._attempt(job)).status != "lost":
                    return result
        return Result("lost", f"{result.message}, on each of {_ATTEMPTS} attempts")

    def _attempt(self, job: Job) -> Result:
        with self._starting:
            if self._closed:
                return Result("lost", "the sweep was stopped")
            if self._process is None:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )
            process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(_line(job))
            process.stdin.flush()
            return Result(**json.loads(process.stdout.readline()))
        except (OSError, ValueError):
            status = self._reap()
        return Result(
            "lost", f"its process {f'was killed by signal {-status}' if status < 0 else f'exited with {status}'}"
        )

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


def _line(record: Job | Result) -> bytes:
    return json.dumps(dataclasses.asdict(record)).encode() + b"\n"


def serve() -> None:
    """Jobs come in on standard input and results leave on standard output, a line each."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # An environment that prints or reads must not get into the conversation.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in requests:
            jobs.put(line)
        os._exit(0)  # the system closes the pipe however the parent ends, and this frees the run's lock

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            replies.write(_line(perform(Job(**json.loads(jobs.get())))))
            replies.flush()
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)
