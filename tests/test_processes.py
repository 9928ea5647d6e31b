"""The process pool, as the studies use it. The sweeps' tests cover signals and lost processes."""

import os

import pytest

from koopmanrl import InputError
from koopmanrl.core.files import read_bytes
from koopmanrl_utils.studies.jobs import run_jobs


def test_results_come_in_the_order_of_the_jobs():
    assert run_jobs("powers", pow, [(2, k) for k in range(6)], workers=2) == [1, 2, 4, 8, 16, 32]


def test_a_fresh_job_has_a_process_of_its_own():
    assert len({os.getpid(), *run_jobs("ids", os.getpid, [(), ()], workers=1, fresh=True)}) == 3


def test_an_error_comes_home_as_it_was_raised(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        run_jobs("reading", read_bytes, [(tmp_path / "absent",)], workers=2)


def test_a_worker_that_dies_is_named():
    with pytest.raises(ChildProcessError, match=r"exited with 9.*num_workers"):
        run_jobs("dying", os._exit, [(9,)], workers=2)
