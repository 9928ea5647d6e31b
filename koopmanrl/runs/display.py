"""Progress and tables on the terminal."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from koopmanrl.runs.training import Training

_SECONDS_BETWEEN_LINES = 10.0

Update = Callable[[int, int, str], None]  # done, total, and a remark


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(label: str) -> Iterator[Update]:
    """A bar with the time left on a terminal, and a plain line now and then elsewhere. Both go to standard error."""
    if not sys.stderr.isatty():
        yield _plain_lines(label)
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


def _plain_lines(label: str) -> Update:
    last_time = -math.inf
    last_done = None

    def update(done: int, total: int, remark: str) -> None:
        nonlocal last_time, last_done
        elapsed = time.monotonic() - last_time
        if done == last_done or (elapsed < _SECONDS_BETWEEN_LINES and done < total):
            return
        line = f"{label}: {done:,}/{total:,} {remark}".rstrip()
        if last_done is not None and done < total:
            line += f", {duration((total - done) * elapsed / (done - last_done))} left"
        print(line, file=sys.stderr, flush=True)
        last_time = time.monotonic()
        last_done = done

    return update


class RunProgress(ExitStack):
    """A run's bar, and then that of its evaluation."""

    _evaluating = False

    def __init__(self, label: str) -> None:
        super().__init__()
        self._update = self.enter_context(progress(label))

    def learning(self, training: Training) -> None:
        learner = training.learner
        remark = learner.unit
        if training.episodes:
            remark += f", last episode's cost {0.0 - training.episodes[-1].episodic_return:,.6g}"
        self._update(learner.done, learner.total, remark)

    def evaluating(self, done: int, total: int, remark: str) -> None:
        if not self._evaluating:
            self.close()
            self._update = self.enter_context(progress("Evaluating"))
            self._evaluating = True
        self._update(done, total, remark)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned plain text, which is never cut to the terminal's width and never read as markup."""
    cells = [["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
