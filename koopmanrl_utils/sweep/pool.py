"""Where jobs are performed: in local processes, or on a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import setting
from koopmanrl_utils.processes import ProcessPool
from koopmanrl_utils.sweep.job import Job, Result, perform_in

# Performs the jobs, and yields each with its result as it ends.
Pool = Callable[[Sequence[Job]], Iterator[tuple[Job, Result]]]


@dataclass(frozen=True)
class PoolSettings:
    num_workers: int | None = setting(
        None, "runs at a time (auto: one for each core, or for each thread of the cluster)", least=1, most=100_000
    )
    scheduler: str | None = setting(None, "address of a running Dask scheduler (auto: use local processes)")


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"{purpose} needs the {extra} extra. Install it with: pip install 'koopmanrl[{extra}]'")


@contextmanager
def open_pool(settings: PoolSettings, threads_per_run: int = 1) -> Iterator[Pool]:
    if settings.scheduler is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        opened = _local_pool(settings.num_workers or max(1, cores // threads_per_run))
    else:
        require_extra("distributed", "dask", "--scheduler")
        from koopmanrl_utils.sweep.cluster import cluster_pool

        opened = cluster_pool(settings.scheduler, settings.num_workers)
    with opened as pool:
        yield pool


@contextmanager
def _local_pool(count: int) -> Iterator[Pool]:
    with ProcessPool(count) as processes:
        yield lambda jobs: ((jobs[index], result) for index, result in processes.each(perform_in, jobs))
