"""The errors and warnings that users see."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """A mistake in what the user gave us. Commands print the message and exit with status 2."""


class DivergedError(ArithmeticError):
    """Numbers stopped being finite. Commands print the message and exit with status 1.

    When `koopmanrl.train` raises it, `policy` is the last good policy.
    """

    policy: object = None  # from `koopmanrl.train`: the last good one


class KoopmanWarning(UserWarning):
    """The result stands, but should be read with care."""


_ITS_OWN = "This error came from the environment."


def blame_the_environment(error: Exception) -> None:
    """Commands then show its traceback, whatever its class."""
    if not isinstance(error, InputError) and not is_the_environments(error):
        error.add_note(_ITS_OWN)


def is_the_environments(error: BaseException) -> bool:
    return _ITS_OWN in getattr(error, "__notes__", ())


_NOTED: ContextVar[list[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting(messages: list[str]) -> Iterator[None]:
    """Add each new warning of this block to the list, whether or not it is shown."""
    token = _NOTED.set(messages)
    try:
        yield
    finally:
        _NOTED.reset(token)


def warn(message: str) -> None:
    if (noted := _NOTED.get()) is not None and message not in noted:
        noted.append(message)
    warnings.warn(message, KoopmanWarning, stacklevel=3)


def unknown(what: str, given: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`: the nearest name, else the choices."""
    names = list(dict.fromkeys(known))
    by_folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(str(given).casefold(), by_folded, n=1, cutoff=0.6)
    if nearest:
        return f"unknown {what} {given!r}. Did you mean {by_folded[nearest[0]]!r}?"
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 24 else ""
    return f"unknown {what} {given!r}.{choices}"
