"""The columns that were not named, and yet say how to read the rest: time, episodes, or the tags of a long table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.cells import MISSING, number
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.settings import NONE, LogSettings, column_names
from koopmanrl.data.logs.table import cell_text, folded, matches
from koopmanrl.data.logs.time_stamps import RESTARTS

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
_EVEN = 0.6  # a doubtful column is time if this share of its steps...
_JITTER = 0.25  # ...lie so near the usual one
_COARSEST = 0.02  # the share of the rows at which a date must change


def with_roles(settings: LogSettings, header: Sequence[str], cells: Callable[[int], Array]) -> LogSettings:
    """The settings for this one table, in which `time` and `episode` are None only if it has no such column.

    For a long table, `state` is the column of values, `episode` is that of their tags, and there is no `action`.
    `cells` gives the first cells of the column at a position, or none unless it has one for each row.
    """
    taken = [found for name in column_names(settings) for found in matches(name, header)]
    free = {
        name: position
        for position, name in enumerate(header)
        if position not in taken and name.strip() and matches(name, header) == [position]
    }
    time = settings.time
    if time is None:
        scores = {NONE: 0.0} | {name: _time_score(name, cells(free[name])) for name in free}
        time = max(scores, key=scores.__getitem__)
    free.pop(time, None)
    episode = settings.episode
    wanted = {*settings.state, *settings.action}
    if time != NONE and episode in (None, NONE) and not any(matches(name, header) for name in wanted):
        tags = [name for name in free if folded(name) in TAGS or wanted & set(map(cell_text, cells(free[name])))]
        values = [name for name in free if folded(name) in VALUES] or free.keys() - tags
        if tags and len(values) == 1:
            return replace(settings, state=tuple(values), action=(), time=time, episode=tags[0])
    if episode is None:
        episode = next((name for name in free if folded(name) in _EPISODES and _are_labels(cells(free[name]))), NONE)
    return replace(settings, time=None if time == NONE else time, episode=None if episode == NONE else episode)


def _are_labels(cells: Array) -> bool:
    """Each comes once for some rows, or they take strict turns. A flag that goes on and off does neither."""
    labels = list(map(cell_text, cells))
    count = len(set(labels))
    in_order = len(list(groupby(labels))) == count or labels[count:] == labels[:-count]
    return count < len(labels) / 2 and in_order and not set(labels) & set(MISSING)


def _time_score(name: str, cells: Array) -> float:
    """0 for a column that is not time. Fine stamps rank above coarse ones, and then dates above numbers."""
    words = folded(name)
    surely = bool(_TIME.fullmatch(words)) and words != "t"
    perhaps = bool(_PERHAPS_TIME.search(words)) and not _COUNTING_DOWN.search(words) and name.strip() != "T"
    if dated := cells.dtype.kind in "mM":
        stamps = np.where(np.isnat(cells), np.nan, cells.astype(np.int64))
    else:
        sample = list(map(cell_text, cells[:3]))
        dated = any(np.isinf(number(text, ".")) and np.isinf(number(text, ",")) for text in sample)
        if not (dated or surely or perhaps or _COUNTER.search(words)):
            return 0.0
        texts = list(map(cell_text, cells))
        mark = "," if "," in "".join(texts) else "."
        clock = Clock.of(sample)
        if not any(np.isfinite(clock(text, mark)) for text in sample):
            return 0.0
        stamps = np.array([clock(text, mark) for text in texts])
    steps = np.diff(stamps[np.isfinite(stamps)])
    moves = steps[steps != 0]
    if len(steps) < len(cells) / 2 or not len(moves):
        return 0.0
    usual = np.median(moves)
    share = len(moves) / len(steps)
    if dated:
        return (share + 0.3) * (share > _COARSEST)
    if np.mean(moves * usual > 0) <= 1 - RESTARTS or not (surely or perhaps or usual > 0):
        return 0.0
    if surely:
        return share + 0.2
    even = np.mean(np.abs(moves / usual - 1) < _JITTER) > _EVEN and share > 1 - _EVEN
    return share + 0.1 * perhaps if even else 0.0
