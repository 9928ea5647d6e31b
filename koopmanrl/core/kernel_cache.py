"""numba's cache on disk, made to compile again where it would fail or give the wrong code."""

from contextlib import suppress
from typing import Any

from numba.core import sigutils
from numba.core.caching import FunctionCache


class CheckedCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            loaded = super().load_overload(sig, target_context)
        except Exception:  # a spoilt pickle may raise anything
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that compile different types at once may both take one file name.
        return (
            loaded if loaded and tuple(loaded.signature.args) == tuple(sigutils.normalize_signature(sig)[0]) else None
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)
