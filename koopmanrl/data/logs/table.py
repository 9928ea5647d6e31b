"""The wanted columns of one log file, whatever its format: how they are found by name, and how large they may be."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, unknown
from koopmanrl.data.logs.settings import LogSettings, column_names

MAX_ROWS = 20_000_000
MAX_VALUES = 200_000_000  # rows times wanted columns: 1.6 GB as float64


@dataclass(frozen=True)
class Table:
    """A missing cell is NaN, and one that holds no finite number is infinite."""

    source: object  # what messages call it
    settings: LogSettings  # with the names of this table's columns
    cells: Array  # a column for each of `column_names(settings)`; a label is its place in `labels`
    place: Callable[[int], str]  # a row's file and line
    text: Callable[[int, int], str]  # a cell as written, by row and column
    restarts: ArrayLike = ()  # rows that the file marks as a new episode
    blanks: ArrayLike = ()  # rows that follow one of empty cells
    labels: Sequence[str] = ()  # of the episodes, where they are text
    present: Array | None = None  # from a long table: which states and actions it has a row for


def check_size(path: object, rows: int, columns: int, slack: float = 1.0) -> None:
    if rows > slack * MAX_ROWS or rows * columns > slack * MAX_VALUES:
        raise InputError(
            f"{path}: about {rows:,} rows of {columns} columns are over the limit of {MAX_ROWS:,} rows and "
            f"{MAX_VALUES:,} values. Pass a part of the log."
        )


def cell_text(cell: object) -> str:
    if isinstance(cell, bytes):  # a number or a label, so it is enough that different bytes stay different
        cell = cell.decode(errors="backslashreplace")
    text = str(cell).strip()
    return "" if cell is None or text in ("<NA>", "NaT") else text  # as a DataFrame's empty cells print


def numbered(count: int) -> list[str]:
    """The names of columns that have none."""
    return list(map(str, range(1, count + 1)))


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
    names: dict[int, str] = {}
    for name in column_names(settings):
        found = matches(name, header)
        if not found:
            hint = " Separate names with spaces, not commas." if "," in name and "(" not in name else ""
            raise InputError(f"{place}: {unknown('column', name, filter(None, map(_plain, header)))}{hint}")
        if len(found) > 1:
            both = " and ".join(f"{index + 1} ({header[index].strip()!r})" for index in found[:2])
            raise InputError(f"{place}: {name!r} could be column {both}. Rename one of them.")
        [position] = found
        if position in names:
            raise InputError(
                f"{place}: {names[position]!r} and {name!r} are both column {position + 1}. Give it one role."
            )
        names[position] = name
    return list(names)
