"""Kernels: functions that numba compiles on first use, and keeps on disk where it can."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

# Sums may be reordered, so that loops vectorise. The order is fixed at compilation, so results repeat, and NaN and
# inf keep their meaning.
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """numba is imported by the first call, so that modules load quickly. One kernel cannot call another."""
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            compiled = compiled or _with_checked_cache(function)
            return compiled(*arguments)
        except (RuntimeError, OSError):  # no folder for a cache, or a spoilt one that cannot be rewritten
            import numba

            compiled = numba.njit(function, **_OPTIONS)
            return compiled(*arguments)

    return call


def _with_checked_cache(function: Callable[..., Any]) -> Any:
    """numba trusts its cache. But a file may be spoilt, and two processes that compile for different types at once may
    take one file name, which leaves code for the wrong types. So what `compile` has loaded is checked before it runs.
    """
    import numba

    dispatcher = numba.njit(function, cache=True, **_OPTIONS)
    load_or_compile = dispatcher.compile

    def compile_checked(types: tuple[Any, ...]) -> Any:
        with suppress(Exception):  # a spoilt pickle may raise anything
            load_or_compile(types)
        if types not in dispatcher.signatures:
            dispatcher.recompile()  # which empties the cache
        return load_or_compile(types)

    dispatcher.compile = compile_checked
    return dispatcher
