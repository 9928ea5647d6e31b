"""A study's jobs, in this process or in several, with the same results either way."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from koopmanrl.core.errors import KoopmanWarning
from koopmanrl.core.threads import threads
from koopmanrl.runs.display import progress
from koopmanrl_utils.processes import ProcessPool, Worker, WorkerLost

T = TypeVar("T")


def run_jobs(
    label: str, function: Callable[..., T], jobs: Sequence[tuple[Any, ...]], workers: int, fresh: bool = False
) -> list[T]:
    """`function(*job)` for each job, in order and on one thread. With `fresh`, each job has a new process."""

    def in_process(worker: Worker, job: tuple[Any, ...]) -> T:
        try:
            return worker.call(_run, function, job, last=fresh)
        except WorkerLost as error:
            raise ChildProcessError(
                f"a worker died ({error}), perhaps for lack of memory. Lower num_workers."
            ) from None

    results: dict[int, T] = {}
    with progress(label) as update, ProcessPool(min(workers, len(jobs))) as pool:
        update(0, len(jobs), "")
        here = workers == 1 and not fresh
        for index, result in enumerate(_run(function, job) for job in jobs) if here else pool.each(in_process, jobs):
            results[index] = result
            update(len(results), len(jobs), "")
    return [results[index] for index in range(len(jobs))]


def _run(function: Callable[..., T], job: tuple[Any, ...]) -> T:
    with threads(1), warnings.catch_warnings():
        # Studies fit on too little data on purpose, and what comes of it is in their tables.
        warnings.simplefilter("ignore", KoopmanWarning)
        return function(*job)
