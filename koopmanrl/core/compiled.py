"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

# Sums may be reordered, so that loops vectorise. The order is fixed at compilation, so results repeat, and NaN and
# inf keep their meaning.
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk where there is a place for it."""
    import numba

    from koopmanrl.core.kernel_cache import CheckedCache

    compiled = numba.njit(function, **_OPTIONS)
    with suppress(RuntimeError):  # no folder that numba may write to
        compiled._cache = CheckedCache(function)  # noqa: SLF001  (what cache=True does, with numba's own class)
    return compiled


def lazy_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel for modules that must load quickly: numba is imported by the first call. No kernel can call it."""
    compiled = cache(lambda: kernel(function))
    return lambda *arguments: compiled()(*arguments)
