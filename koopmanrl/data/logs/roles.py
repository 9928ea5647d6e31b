"""The columns that were not named, and yet say how to read the rest: time, episodes, or the tags of a long table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.cells import MISSING, number
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.settings import NONE, LogSettings, LongTable, column_names
from koopmanrl.data.logs.table import cell_text, folded, matches
from koopmanrl.data.logs.time_stamps import RESTARTS

FirstCells = Callable[[int], Array]  # of the column at a position. It is empty unless that has one for each row.
SAMPLED = 2000

_EPISODES = ("episode", "episode id", "trajectory", "trial", "run")
TAGS = ("tag", "tagname", "tag name", "name", "variable", "signal", "channel", "sensor", "point", "field", "metric")
VALUES = ("value", "val", "reading")
_TIME = re.compile(
    r"(time|t|tout|time ?stamp|date ?time|zeit|temps|tiempo)( ?(\(.*\)|\[.*\]|/ ?\w+)| (m?s|sec|min|h))?"
)
_PERHAPS_TIME = re.compile(r"time\b|stamp|elapsed|epoch|millis|micros|\b(t|ts|unix|utc)\b")
_COUNTER = re.compile(r"\b(k|m?s|secs?|seconds|minutes|hours|step|sample)\b")  # it is time only if it rises
_COUNTING_DOWN = re.compile(r"remain|left|until|to go")
_EVEN, _JITTER = 0.6, 0.25  # a doubtful column is time if this share of its steps lie so near the usual one
_COARSEST = 0.02  # the share of the rows at which a date must change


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
        tags = [i for i in free if folded(header[i]) in TAGS or set(wanted) & set(map(cell_text, cells(i)))]
        values = [i for i in free if folded(header[i]) in VALUES] or [i for i in free if i not in tags]
        if tags and len(values) == 1:
            long = LongTable(**{name: getattr(settings, name) for name in vars(LogSettings())})
            return replace(long, state=(header[values[0]],), action=(), time=time, episode=header[tags[0]])
    if episode is None:
        episode = next((header[i] for i in free if folded(header[i]) in _EPISODES and _are_labels(cells(i))), NONE)
    return replace(settings, time=None if time == NONE else time, episode=None if episode == NONE else episode)


def _are_labels(cells: Array) -> bool:
    """Each comes once for some rows, or they take strict turns. A flag that goes on and off does neither."""
    labels = [cell_text(cell).strip() for cell in cells]
    count = len(set(labels))
    in_order = len(list(groupby(labels))) == count or labels[count:] == labels[:-count]
    return count < len(labels) / 2 and in_order and not set(labels) & set(MISSING)


def _as_time(name: str, cells: Array) -> float:
    """0 for a column that is not time. Fine stamps rank above coarse ones, and then dates above numbers."""
    if len(cells) < 2:
        return 0.0
    words = folded(name)
    surely = bool(_TIME.fullmatch(words)) and words != "t"
    perhaps = bool(_PERHAPS_TIME.search(words)) and not _COUNTING_DOWN.search(words) and name.strip() != "T"
    named = surely or perhaps or _COUNTER.search(words)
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
    if dated:
        return (share + 0.3) * (share > _COARSEST)
    if np.mean(moves * usual > 0) <= 1 - RESTARTS or not (surely or perhaps or usual > 0):
        return 0.0
    if surely:
        return share + 0.2
    return (share + 0.1 * perhaps) * float(np.mean(np.abs(moves / usual - 1) < _JITTER) > _EVEN and share > 1 - _EVEN)
