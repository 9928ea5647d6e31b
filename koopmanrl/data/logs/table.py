"""The wanted columns of one log file, whatever its format: how they are found by name, and how large they may be."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, unknown
from koopmanrl.data.logs.settings import LogSettings, column_names

MAX_ROWS = 20_000_000
MAX_VALUES = 200_000_000  # rows times wanted columns: 1.6 GB as float64

_ABSENT = ("<NA>", "NaT")  # as a DataFrame's empty cells print


@dataclass(frozen=True)
class Table:
    """A missing cell is NaN, and one that holds no finite number is infinite."""

    settings: LogSettings  # with the columns of time and of episodes that it has
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    values: Array  # (rows, n + m)
    time: Array | None  # (rows,)
    episode: Array | None  # (rows,): a number for each label
    place: Callable[[int], str]  # a row's file and line
    text: Callable[[int, int], str]  # a cell as written, by row and by column: values, then time, then episode
    restarts: Array = field(default_factory=lambda: np.zeros(0, int))  # rows that the file marks as a new episode
    blanks: Array = field(default_factory=lambda: np.zeros(0, int))  # rows that follow one of empty cells
    present: Array | None = None  # of a long table: which of the values it has a row for
    labels: Sequence[str] = ()  # of the episodes' numbers, where they are text


def check_size(path: object, rows: int, columns: int, slack: float = 1.0) -> None:
    if rows > slack * MAX_ROWS or rows * columns > slack * MAX_VALUES:
        raise InputError(
            f"{path}: about {rows:,} rows of {columns} columns are over the limit of {MAX_ROWS:,} rows and "
            f"{MAX_VALUES:,} values. Pass a part of the log."
        )


def cell_text(cell: object) -> str:
    if isinstance(cell, bytes):  # a number or a label, so it is enough that different bytes stay different
        return cell.decode(errors="backslashreplace")
    return "" if cell is None or str(cell) in _ABSENT else str(cell)


def numbered(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(number) for number in range(1, count + 1)]


def _plain(name: str) -> str:
    visible = "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return " ".join(visible.split()).strip("\"' ")


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", _plain(name).casefold()).strip("#%*: ")


def _without_unit(name: str) -> str:
    return re.sub(r" ?(\(.*\)|\[.*\])$", "", folded(name))


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The columns called `name`, under the strictest spelling that finds any."""
    for ours, theirs in ((_plain, _plain), (folded, folded), (folded, _without_unit)):
        wanted = ours(name)
        if found := [index for index, cell in enumerate(header) if theirs(cell) == wanted]:
            return found
    return []


def find_columns(place: str, header: Sequence[str], settings: LogSettings) -> list[int]:
    """The position in `header` of each of `column_names(settings)`."""
    names, positions = column_names(settings), list[int]()
    for name in names:
        found = matches(name, header)
        if not found:
            known = [_plain(cell) for cell in header if _plain(cell)]
            hint = " Separate names with spaces, not commas." if "," in name and "(" not in name else ""
            raise InputError(f"{place}: {unknown('column', name, known)}{hint}")
        if len(found) > 1:
            both = " and ".join(f"{index + 1} ({header[index].strip()!r})" for index in found[:2])
            raise InputError(f"{place}: {name!r} could be column {both}. Rename one of them.")
        if found[0] in positions:
            first = names[positions.index(found[0])]
            raise InputError(f"{place}: {first!r} and {name!r} are both column {found[0] + 1}. Give it one role.")
        positions.append(found[0])
    return positions
