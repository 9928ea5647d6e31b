"""The columns that were not named, and yet say how to read the rest: time, episodes, or the tags of a long table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.cells import MISSING, number
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.settings import NONE, LogSettings, LongTable, column_names
from koopmanrl.data.logs.table import cell_text, folded, matches

FirstCells = Callable[[int], Array]  # of the column at a position. It is empty unless that has one for each row.
SAMPLED = 2000

_EPISODES = ("episode", "episode id", "trajectory", "trial", "run")
_TAGS = ("tag", "tagname", "tag name", "name", "variable", "signal", "channel", "sensor", "point", "field", "metric")
_VALUES = ("value", "val", "reading")
_TIME = re.compile(
    r"(time|t|tout|time ?stamp|date ?time|zeit|temps|tiempo)( ?(\(.*\)|\[.*\]|/ ?\w+)| (m?s|sec|min|h))?"
)
_PERHAPS_TIME = re.compile(r"time|stamp|elapsed|epoch|millis|\b(t|k|m?s|secs?|seconds|minutes|hours|step|sample)\b")
_COUNTING_DOWN = re.compile(r"remain|left|until|to go")
_RESTARTS = 0.35  # of the steps of a column of time, that may go the other way


def with_roles(settings: LogSettings, header: Sequence[str], cells: FirstCells) -> LogSettings:
    """The settings for this one table, in which `time` and `episode` are None only if it has no such column."""
    taken = [found for name in column_names(settings) for found in matches(name, header)]
    free = [i for i, name in enumerate(header) if i not in taken and name.strip() and matches(name, header) == [i]]
    time, episode = settings.time, settings.episode
    if time is None:
        scores = {i: _as_time(header[i], cells(i)) for i in free}
        time = next((header[i] for i in sorted(free, key=scores.__getitem__, reverse=True) if scores[i]), NONE)
    free = [i for i in free if header[i] != time]
    wanted = [*settings.state, *settings.action]
    if time != NONE and episode in (None, NONE) and not any(matches(name, header) for name in wanted):
        tags = [i for i in free if folded(header[i]) in _TAGS or set(wanted) & set(map(cell_text, cells(i)))]
        values = [i for i in free if folded(header[i]) in _VALUES] or [i for i in free if i not in tags]
        if tags and len(values) == 1:
            long = LongTable(**{name: getattr(settings, name) for name in vars(LogSettings())})
            return replace(long, state=(header[values[0]],), action=(), time=time, episode=header[tags[0]])
    if episode is None:
        episode = next((header[i] for i in free if folded(header[i]) in _EPISODES and _are_labels(cells(i))), NONE)
    return replace(settings, time=None if time == NONE else time, episode=None if episode == NONE else episode)


def _are_labels(cells: Array) -> bool:
    labels = [cell_text(cell).strip() for cell in cells]
    return len(set(labels)) < len(labels) / 2 and not set(labels) & set(MISSING)


def _as_time(name: str, cells: Array) -> float:
    """0 for a column that is not time. Dates rank above numbers, and fine stamps above coarse ones."""
    if len(cells) < 2:
        return 0.0
    surely = bool(_TIME.fullmatch(folded(name))) and name.strip() != "T"
    named = surely or (_PERHAPS_TIME.search(folded(name)) and not _COUNTING_DOWN.search(folded(name)))
    if dated := cells.dtype.kind in "mM":
        stamps = np.where(np.isnat(cells), np.nan, cells.astype(np.int64))
    else:
        texts = [cell_text(cell) for cell in cells]
        dated = any(np.isinf(number(text, ".")) and np.isinf(number(text, ",")) for text in texts[:3])
        if not (dated or named):
            return 0.0
        clock, mark = Clock.of(texts[:3]), "," if "," in "".join(texts) else "."
        if not np.isfinite([clock(text, mark) for text in texts[:3]]).any():
            return 0.0
        stamps = np.array([clock(text, mark) for text in texts])
    steps = np.diff(stamps[np.isfinite(stamps)])
    moves = steps[steps != 0]
    if len(steps) < len(cells) / 2 or not len(moves):
        return 0.0
    usual, share = np.median(moves), len(moves) / len(steps)
    one_way, even = np.mean(moves * usual > 0) > 1 - _RESTARTS, np.mean(np.isclose(steps, usual, rtol=1e-3, atol=0))
    return float(2 + share if dated and share > 0.02 else 1 + share if surely and one_way else even * (even > 0.6))
