"""How a text log is laid out, judged from its first lines: delimiter, header, rows of units and decimal mark."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.logs.cells import Parser, decimal_mark, number, reading
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.roles import SAMPLED, TAGS, VALUES, with_roles
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.table import find_columns, matches, numbered

_TITLE_LINES = 200
_UNIT_ROWS = 3
_ANY_CLOCK = Clock()


@dataclass(frozen=True)
class Layout:
    source: object  # what messages call it
    settings: LogSettings  # with the columns of time and of episodes that the table has
    parsers: list[Parser]  # of the wanted columns, but for that of the episodes
    delimiter: str
    decimal: str
    header: list[str]
    positions: list[int]  # of the wanted columns
    preamble: int  # lines before the first data row
    captions: list[list[str]]  # the header and the rows of units, which come again where files were joined


class _Header(NamedTuple):
    line: int  # from 1
    delimiter: str
    cells: list[str]


def records(source: object, lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row, given the number of lines `before` these."""
    if delimiter == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = before + 1
    try:
        for cells in reader:
            # A quotation mark that is never closed would swallow the rows after it.
            if before + reader.line_num > line and any(c.count(delimiter) > 2 * c.count("\n") > 4 for c in cells):
                raise csv.Error
            yield line, cells
            line = before + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{source}, line {line}: a quotation mark is not closed, or a cell is too long. Mend the line."
        ) from None


def cell_at(cells: list[str], position: int) -> str:
    """A row may end early."""
    return cells[position].strip() if position < len(cells) else ""


def is_comment(cells: list[str]) -> bool:
    """Blank, or a remark. A spreadsheet's errors, such as #DIV/0!, are neither."""
    first = cell_at(cells, 0)
    if first.startswith(("#", "%")):
        return not (first == "#N/A" or (first.isupper() and first.endswith(("!", "?"))))
    return not "".join(cells).strip(" \t\u00a0\x00\x1a\ufeff")


def _numbers_in(cells: list[str]) -> list[str]:
    """The cells that are numbers or time stamps, under either decimal mark."""
    return [cell.strip() for cell in cells if any(math.isfinite(_ANY_CLOCK(cell, mark)) for mark in ".,")]


def _holds_numbers_as_names(cells: list[str], names: list[str]) -> bool:
    """As the header 0,1,2 does, which pandas writes."""
    numbers = _numbers_in(cells)
    return all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers) and set(names) <= set(numbers)


def _is_units(cells: list[str]) -> bool:
    """Words in place of all the numbers, but for the unit 1."""
    numbers = _numbers_in(cells)
    words = sum(math.isinf(number(cell, ".")) for cell in cells)
    return (words > 0 or "-" in cells) and set(numbers) <= {"1"} and words >= len(numbers)


@dataclass(frozen=True)
class _Head:
    """The first lines of a file."""

    source: object
    lines: list[str]
    delimiters: str

    def split(self, text: str, delimiter: str, index: int) -> list[str]:
        return next(records(self.source, [text], delimiter, index))[1]

    def header(self, names: Sequence[str]) -> _Header:
        """The row that holds most of the names, or else most looks like a header."""
        best = None
        best_rank = (0, False, 0)
        numeric_lines = 0
        for index, line in enumerate(self.lines[:_TITLE_LINES]):
            below = next(filter(str.strip, reversed(self.lines[index + 1 : index + 12])), "")
            numeric = False
            for delimiter in self.delimiters:
                cells = self.split(line.strip().lstrip("#%") if delimiter == " " else line, delimiter, index)
                if len(cells) < 2:
                    continue
                numbers = len(_numbers_in(cells))
                numeric |= numbers > len(cells) / 2
                found = sum(bool(matches(name, cells)) for name in names)
                # A title may mention the columns too, but its words are not lined up with the rows below it.
                width_below = len(self.split(below, delimiter, index))
                if delimiter == " " and (width_below < 2 or ";" in line or "\t" in line.strip("#% \t\n")):
                    continue
                rank = (found, width_below == len(cells), len(cells) - 2 * numbers)
                if (found or not numbers) and rank > best_rank:
                    best_rank = rank
                    best = _Header(index + 1, delimiter, cells)
            numeric_lines = numeric_lines + 1 if numeric else 0
            if numeric_lines >= 3 and best_rank[0] == len(names):
                break
        if not best:
            raise InputError(
                f"{self.source}, line 1: found no header. Name the columns by number, from 1, as in --state 2 3 "
                "--action 1. Or put a row with their names above the numbers, separated like them by commas, "
                "semicolons or tabs."
            )
        return best

    def header_of_numbers(self, names: list[str]) -> _Header | None:
        """One that is made up, if the columns are asked for by number and no header has those numbers as its names."""
        if not all(map(str.isdecimal, names)):
            return None
        for index, line in enumerate(self.lines[:_TITLE_LINES]):
            # Where a comma could be either, it is the decimal mark.
            rows = {mark: self.split(line, mark, index) for mark in sorted(self.delimiters, key=", ".find)}
            shares = {
                mark: len(_numbers_in(cells)) / max(2, sum(bool(cell.strip()) for cell in cells))
                for mark, cells in rows.items()
            }
            delimiter = max(shares, key=shares.__getitem__)
            if shares[delimiter] > 0.5 and not all(map(is_comment, rows.values())):
                break
        else:
            return None
        above = records(self.source, self.lines[:index][-_UNIT_ROWS:], delimiter)
        if any(_holds_numbers_as_names(cells, names) for _, cells in above):
            return None
        cells = rows[delimiter]
        if not _holds_numbers_as_names(cells, names):
            return _Header(index, delimiter, numbered(len(cells)))
        if list(map(str.strip, cells)) != numbered(len(cells)) and max(map(int, names)) <= len(cells):
            warn(
                f"{self.source}, line {index + 1} is read as the columns' names. If it is data, put a header above it."
            )
        return None

    def rows_under(self, header: _Header) -> list[tuple[int, list[str]]]:
        rows = records(self.source, self.lines[header.line :], header.delimiter, header.line)
        return [(line, cells) for line, cells in rows if not is_comment(cells)]

    def roles(self, header: _Header, settings: LogSettings) -> LogSettings:
        rows = self.rows_under(header)
        rows = rows[min(_UNIT_ROWS, len(rows) // 2) :][:SAMPLED]
        return with_roles(
            settings, header.cells, lambda i: np.array([row[i] for _, row in rows if i < len(row)], object)
        )


def find_layout(source: object, text: str, settings: LogSettings, delimiters: str = ",;\t| ") -> Layout:
    if not text.strip():
        raise InputError(f"{source} is empty.")
    head = _Head(source, io.StringIO(text).readlines(), delimiters)
    nameless = head.header_of_numbers(column_names(settings))
    header = nameless or head.header(column_names(settings))
    if not nameless and not all(matches(name, header.cells) for name in settings.state + settings.action):
        with suppress(InputError):  # a long table has the names in its rows, one of which was taken for the header
            long = head.header(TAGS + VALUES)
            if not head.roles(long, settings).action:
                header = long
    settings = head.roles(header, settings)
    preamble, delimiter, names = header
    place = f"{source}, whose columns go by number" if nameless else f"{source}, line {preamble}"
    positions = find_columns(place, names, settings)
    numeric = positions[:-1] if settings.episode else positions
    rows = head.rows_under(header)
    widest = max((len(cells) for _, cells in rows), default=math.inf)
    if delimiter == " " and widest < len(names):
        warn(
            f"{source}: the header has {len(names)} words, and no row has more than {widest} cells. If a name has a "
            "space in it, the columns after it are misread: put it in quotes, or name the columns by number."
        )
    captions = [] if nameless else [names]
    for line, cells in rows[:_UNIT_ROWS]:
        if nameless or not _is_units([cell_at(cells, position) for position in numeric]):
            break
        preamble = line + "".join(cells).count("\n")
        captions.append(cells)
    if settings.decimal:
        decimal = "," if settings.decimal == "comma" else "."
    else:
        sample = (
            (f"{source}, line {line}, column {names[position].strip()!r}", cell_at(cells, position))
            for line, cells in rows[:: 1 + len(rows) // 1000]
            for position in numeric
        )
        decimal = decimal_mark(sample, delimiter)
    parsers: list[Parser] = [reading] * len(numeric)
    stamps = [cell_at(cells, numeric[-1]) for line, cells in rows[:SAMPLED] if line > preamble]
    if settings.time and any(math.isinf(number(stamp, decimal)) for stamp in stamps):
        parsers[-1] = Clock.of(stamps, " ".join(cell_at(cells, numeric[-1]) for cells in captions))
    return Layout(source, settings, parsers, delimiter, decimal, names, positions, preamble, captions)
