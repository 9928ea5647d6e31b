"""Ctrl-C, SIGTERM and SIGHUP: put off while work must not be broken, and otherwise an exception that unwinds."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_ECHO_SECONDS = 0.5  # `timeout` and some shells send one signal twice, and so soon after, it counts once


@dataclass(eq=False)
class Stopped(BaseException):
    """A signal asked us to stop."""

    number: int


@contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def unwinding() -> Iterator[None]:
    """SIGTERM and SIGHUP raise Stopped, so that whatever is open gets closed. An echo does not break that off."""
    last = -float("inf")

    def stop(number: int, _: Any) -> None:
        nonlocal last
        if monotonic() - last > _ECHO_SECONDS:
            last = monotonic()
            raise Stopped(number)

    with _handled(_ENDING, stop):
        yield


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Note the signals in a list, for the block to look at when it can stop. A later second one acts at once."""
    received: list[int] = []
    first_at = 0.0

    def note(number: int, _: Any) -> None:
        nonlocal first_at
        if not received:
            first_at = monotonic()
        elif monotonic() - first_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
        received.append(number)

    with _handled([signal.SIGINT, *_ENDING], note):
        yield received


@contextmanager
def unbroken() -> Iterator[None]:
    """A signal takes effect after the block."""
    with deferred() as received:
        yield
    if received:
        raise Stopped(received[0])
