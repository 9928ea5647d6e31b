"""Thread pools. Their size changes the last bits of a result, so it is set and never inherited."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_info, threadpool_limits

from koopmanrl.core.errors import warn

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _out_of_reach(count: int) -> bool:
    if sys.platform != "darwin" or os.environ.get("VECLIB_MAXIMUM_THREADS") == str(count):
        return False
    return not any(pool["user_api"] == "blas" for pool in threadpool_info())


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Size every numerical thread pool for the length of a block, those of libraries loaded inside it too."""
    import scipy.linalg  # noqa: F401  (it brings its own BLAS, which must be loaded to be limited and restored)

    if _out_of_reach(count):
        warn(
            "NumPy uses Apple's Accelerate, whose threads cannot be limited once it is loaded, so the last bits may "
            f"vary. Set VECLIB_MAXIMUM_THREADS={count} before Python starts."
        )
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        stack.enter_context(environment(**dict.fromkeys(_VARIABLES, str(count))))
        stack.enter_context(threadpool_limits(count))
        yield
