"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk where there is a place for it.

    Sums may be reordered, so that loops vectorise. The order is fixed at compilation, so results repeat, and NaN and
    inf keep their meaning.
    """
    options = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no folder that numba may write to
        return numba.njit(function, **options)
