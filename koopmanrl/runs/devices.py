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

    def apply(benchmark: bool, deterministic: bool, algorithms: tuple[bool, bool]) -> None:
        cudnn.benchmark, cudnn.deterministic = benchmark, deterministic
        if algorithms != enforced():  # the call costs seconds of imports
            torch.use_deterministic_algorithms(algorithms[0], warn_only=algorithms[1])

    def enforced() -> tuple[bool, bool]:
        return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()

    before = (cudnn.benchmark, cudnn.deterministic, enforced())
    if settings.torch_deterministic:
        apply(False, True, (True, False))
    elif not (cudnn.deterministic or enforced()[0]):  # a caller's wish for determinism stands
        cudnn.benchmark = True
    try:
        yield
    finally:
        apply(*before)
