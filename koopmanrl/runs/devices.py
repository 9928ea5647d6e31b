"""Threads and CUDA for the length of a run. torch is imported only when a flag concerns it."""

import sys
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
        if settings.cuda or settings.torch_deterministic or "torch" in sys.modules:
            stack.enter_context(_torch_state(settings))
        stack.enter_context(threads(settings.threads))
        # Learners check their own numbers, and say which diverged.
        stack.enter_context(np.errstate(all="ignore"))
        yield


@contextmanager
def _torch_state(settings: AgentSettings) -> Iterator[None]:
    import torch

    if settings.cuda and not torch.cuda.is_available():
        raise InputError(f"--cuda needs a GPU, and torch {torch.__version__} finds none. Leave it out to use the CPU.")
    cudnn = torch.backends.cudnn

    def apply(benchmark: bool, deterministic: bool, algorithms: bool) -> None:
        cudnn.benchmark, cudnn.deterministic = benchmark, deterministic
        if algorithms != torch.are_deterministic_algorithms_enabled():  # the call costs seconds of imports
            torch.use_deterministic_algorithms(algorithms)

    before = (cudnn.benchmark, cudnn.deterministic, torch.are_deterministic_algorithms_enabled())
    apply(not settings.torch_deterministic, settings.torch_deterministic, settings.torch_deterministic)
    try:
        yield
    finally:
        apply(*before)
