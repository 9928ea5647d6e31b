"""A study's jobs, in this process or in several, with the same results either way."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from koopmanrl.core.errors import KoopmanWarning
from koopmanrl.core.threads import threads
from koopmanrl.runs.display import progress

T = TypeVar("T")


def run_jobs(
    label: str, function: Callable[..., T], jobs: Sequence[tuple[Any, ...]], workers: int, fresh: bool = False
) -> list[T]:
    """`function(*job)` for each job, in order and on one thread. With `fresh`, each job has a new process."""
    with progress(label) as update:
        update(0, len(jobs), "")
        if workers == 1 and not fresh:
            results = []
            for job in jobs:
                results.append(_run(function, job))
                update(len(results), len(jobs), "")
            return results
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(
            min(workers, len(jobs)), context, _follow_parent, max_tasks_per_child=1 if fresh else None
        )
        try:
            futures = [pool.submit(_run, function, job) for job in jobs]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                update(done, len(jobs), "")
        except BrokenProcessPool:
            raise ChildProcessError("a worker died, perhaps for lack of memory. Lower num_workers.") from None
        finally:
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]


def _run(function: Callable[..., T], job: tuple[Any, ...]) -> T:
    with threads(1), warnings.catch_warnings():
        # Studies fit on too little data on purpose, and what comes of it is in their tables.
        warnings.simplefilter("ignore", KoopmanWarning)
        return function(*job)


def _follow_parent() -> None:
    """End without a traceback on Ctrl-C, and do not outlive the study."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
