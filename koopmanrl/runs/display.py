"""Progress and tables on the terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from koopmanrl.core.arrays import Array

_SECONDS_BETWEEN_LINES = 10.0

Update = Callable[[int, int, str], None]  # done, total, and a remark


def duration(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds < 100
        else f"{seconds / 60:.0f} min"
        if seconds < 6000
        else f"{seconds / 3600:.1f} h"
    )


@contextmanager
def progress(label: str) -> Iterator[Update]:
    """A bar with the time left on a terminal, and a plain line now and then elsewhere. Both go to standard error."""
    if not sys.stderr.isatty():
        yield _PlainLines(label)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[remark]}", markup=False),
    )
    with Progress(
        *columns,
        console=Console(stderr=True),
        refresh_per_second=4,
        speed_estimate_period=300,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(label, total=None, remark="", visible=False)
        yield lambda done, total, remark: bar.update(task, completed=done, total=total, remark=remark, visible=True)


class RunProgress(ExitStack):
    """A run's bar, and then that of its evaluation."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._update, self._learning = self.enter_context(progress(label)), True

    def learning(self, done: int, total: int, unit: str, returns: Array) -> None:
        self._update(done, total, unit + (f", last episode's cost {0.0 - returns[-1, 1]:,.6g}" if len(returns) else ""))

    def evaluating(self, done: int, total: int, remark: str) -> None:
        if self._learning:
            self.close()
            self._update, self._learning = self.enter_context(progress("Evaluating")), False
        self._update(done, total, remark)


class _PlainLines:
    def __init__(self, label: str) -> None:
        self._label, self._last = label, (-float("inf"), -1)

    def __call__(self, done: int, total: int, remark: str) -> None:
        now, (then, before) = time.monotonic(), self._last
        if done == before or (now - then < _SECONDS_BETWEEN_LINES and done < total):
            return
        left = (
            f"{duration((total - done) * (now - then) / (done - before))} left" if before >= 0 and done < total else ""
        )
        print(
            f"{self._label}: {done:,}/{total:,} {remark}".rstrip() + (left and f", {left}"), file=sys.stderr, flush=True
        )
        self._last = (now, done)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned plain text, which is never cut to the terminal's width and never read as markup."""
    cells = [["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
