"""Threads and CUDA for the length of a run. torch is imported only when a flag concerns it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.threads import environment, threads


@contextmanager
def numerical_state(settings: AgentSettings) -> Iterator[None]:
    with ExitStack() as stack:
        if settings.torch_deterministic:
            stack.enter_context(environment(CUBLAS_WORKSPACE_CONFIG=":4096:8"))  # read when CUDA starts
        if settings.cuda or settings.torch_deterministic:
            stack.enter_context(_torch_state(settings))
        # Learners check their own numbers, and say which diverged.
        with threads(settings.threads), np.errstate(all="ignore"):
            yield


@contextmanager
def _torch_state(settings: AgentSettings) -> Iterator[None]:
    import torch

    if settings.cuda and not torch.cuda.is_available():
        raise InputError(f"--cuda needs a GPU, and torch {torch.__version__} finds none. Leave it out to use the CPU.")
    cudnn = torch.backends.cudnn
    benchmark = cudnn.benchmark
    deterministic = cudnn.deterministic
    enforced = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    if settings.torch_deterministic:
        cudnn.benchmark = False
        cudnn.deterministic = True
        torch.use_deterministic_algorithms(True)
    elif not (deterministic or enforced):  # a caller's wish for determinism stands
        cudnn.benchmark = True
    try:
        yield
    finally:
        cudnn.benchmark = benchmark
        cudnn.deterministic = deterministic
        if settings.torch_deterministic:  # the call costs seconds of imports
            torch.use_deterministic_algorithms(enforced, warn_only=warn_only)
