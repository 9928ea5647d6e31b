"""How a text log is laid out, judged from its first lines: delimiter, header, rows of units and decimal mark."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.logs.cells import Parser, decimal_mark, number, reading
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.roles import SAMPLED, TAGS, VALUES, with_roles
from koopmanrl.data.logs.settings import LogSettings, LongTable, column_names
from koopmanrl.data.logs.table import find_columns, matches, numbered

_DELIMITERS = (",", ";", "\t", "|", " ")
_TITLE_LINES = 200
_UNIT_ROWS = 3
_ANY_CLOCK = Clock()


@dataclass(frozen=True)
class Layout:
    settings: LogSettings  # with the columns of time and of episodes that the table has
    parsers: list[Parser]  # of the wanted columns, but for that of the episodes
    delimiter: str
    decimal: str
    header: list[str]
    positions: list[int]  # of the wanted columns
    preamble: int  # lines before the first data row
    captions: list[list[str]]  # the header and the rows of units, which come again where files were joined


def records(path: object, lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The last line and the cells of each row, given the number of lines `before` these."""
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    reader, done = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            # A quotation mark that is never closed would swallow the rows after it.
            if reader.line_num > done + 1 and any(c.count(delimiter) > 2 * c.count("\n") > 4 for c in cells):
                raise csv.Error
            done = reader.line_num
            yield before + done, cells
    except csv.Error:
        raise InputError(
            f"{path}, line {before + done + 1}: a quotation mark is not closed, or a cell is too long. Mend the line."
        ) from None


def is_comment(cells: list[str]) -> bool:
    """Blank, or a remark. A spreadsheet's errors, such as #DIV/0!, are neither."""
    first = cells[0].lstrip() if cells else ""
    if first.startswith(("#", "%")):
        return not (first == "#N/A" or (first.isupper() and first.endswith(("!", "?"))))
    return not any(cell.strip(" \t\u00a0\x00\x1a\ufeff") for cell in cells)


def _is_numeric(cell: str) -> bool:
    return any(math.isfinite(_ANY_CLOCK(cell, mark)) for mark in ".,")


def _find_header(
    path: object, lines: list[str], names: list[str], delimiters: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The line, delimiter and cells of the row that holds most of the names, or else most looks like a header."""
    best, numeric_lines = ((0, False, 0), (0, ",", [""])), 0
    for index, line in enumerate(lines[:_TITLE_LINES]):
        numeric = False
        for delimiter in delimiters:
            text = line.strip().lstrip("#%").lstrip() if delimiter == " " else line
            cells = next(records(path, [text], delimiter, index))[1]
            if len(cells) < 2:
                continue
            numbers = sum(map(_is_numeric, cells))
            numeric |= numbers > len(cells) / 2
            found = sum(bool(matches(name, cells)) for name in names)
            # A title may mention the columns too, but its words are not lined up with the rows below it.
            below = [row for row in lines[index + 1 : index + 12] if row.strip()][-1:] or [""]
            aligned = len(next(records(path, below, delimiter, index))[1])
            if delimiter == " " and (aligned < 2 or any(mark in text for mark in ";\t")):
                continue
            rank = (found, aligned == len(cells), len(cells) - 2 * numbers)
            if (found or not numbers) and rank > best[0]:
                best = (rank, (index + 1, delimiter, cells))
        numeric_lines = numeric_lines + 1 if numeric else 0
        if numeric_lines >= 3 and best[0][0] == len(names):
            break
    if not best[1][0]:
        raise InputError(
            f"{path}, line 1: found no header. Name the columns by number, from 1, as in --state 2 3 --action 1. "
            "Or put a row with their names above the numbers, separated like them by commas, semicolons or tabs."
        )
    return best[1]


def _without_header(
    path: object, lines: list[str], names: list[str], delimiters: Sequence[str]
) -> tuple[int, str, list[str]] | None:
    """The same, if the columns are asked for by number and no header has those numbers as its names."""
    if not all(name.isdecimal() for name in names):
        return None
    for index, line in enumerate(lines[:_TITLE_LINES]):
        # Where a comma could be either, it is the decimal mark.
        readings = {mark: next(records(path, [line], mark, index))[1] for mark in sorted(delimiters, key=", ".find)}
        shares = {mark: _numeric_share(cells) for mark, cells in readings.items() if len(cells) > 1}
        if all(map(is_comment, readings.values())) or max(shares.values(), default=0) <= 0.5:
            continue
        delimiter = max(shares, key=shares.__getitem__)
        cells, above = readings[delimiter], [row for _, row in records(path, lines[:index][-_UNIT_ROWS:], delimiter)]
        if any(_holds_numbers_as_names(row, names) for row in above):
            return None
        if not _holds_numbers_as_names(cells, names):
            return index, delimiter, numbered(len(cells))
        if [cell.strip() for cell in cells] != numbered(len(cells)) and max(map(int, names)) <= len(cells):
            warn(f"{path}, line {index + 1} is read as the columns' names. If it is data, put a header above it.")
        return None
    return None


def _numeric_share(cells: list[str]) -> float:
    return sum(map(_is_numeric, cells)) / max(2, sum(bool(cell.strip()) for cell in cells))


def _holds_numbers_as_names(cells: list[str], names: list[str]) -> bool:
    """As the header 0,1,2 does, which pandas writes."""
    numbers = [cell.strip() for cell in cells if _is_numeric(cell)]
    return all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers) and set(names) <= set(numbers)


def _is_units(cells: list[str]) -> bool:
    """Words in place of all the numbers, but for the unit 1."""
    words = sum(math.isinf(number(cell, ".")) and not _is_numeric(cell) for cell in cells)
    numbers = [cell.strip() for cell in cells if _is_numeric(cell)]
    return (words > 0 or "-" in cells) and set(numbers) <= {"1"} and words >= len(numbers)


def _roles(
    path: object, lines: list[str], settings: LogSettings, preamble: int, delimiter: str, header: list[str]
) -> LogSettings:
    rows = [cells for _, cells in records(path, lines[preamble:], delimiter, preamble) if not is_comment(cells)]
    rows = rows[min(_UNIT_ROWS, len(rows) // 2) :][:SAMPLED]
    return with_roles(settings, header, lambda i: np.array([row[i] for row in rows if i < len(row)], object))


def _long_header(
    path: object, lines: list[str], settings: LogSettings, delimiters: Sequence[str]
) -> tuple[int, str, list[str]] | None:
    """That of a long table. It has the names in its rows, one of which would else be taken for the header."""
    with suppress(InputError):
        found = _find_header(path, lines, [*TAGS, *VALUES], delimiters)
        if isinstance(_roles(path, lines, settings, *found), LongTable):
            return found
    return None


def find_layout(
    path: object, lines: list[str], settings: LogSettings, delimiters: Sequence[str] = _DELIMITERS
) -> Layout:
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    asked = (path, lines, column_names(settings), delimiters)
    nameless = _without_header(*asked)
    preamble, delimiter, header = nameless or _find_header(*asked)
    if not nameless and not all(matches(name, header) for name in (*settings.state, *settings.action)):
        preamble, delimiter, header = _long_header(path, lines, settings, delimiters) or (preamble, delimiter, header)
    settings = _roles(path, lines, settings, preamble, delimiter, header)
    positions = find_columns(
        f"{path}, whose columns go by number" if nameless else f"{path}, line {preamble}", header, settings
    )
    numeric = positions[:-1] if settings.episode is not None else positions
    rows = [row for row in records(path, lines[preamble:], delimiter, preamble) if not is_comment(row[1])]
    captions = [] if nameless else [header]
    for line, cells in [] if nameless else rows[:_UNIT_ROWS]:
        if not _is_units([cells[position] for position in numeric if position < len(cells)]):
            break
        preamble = line
        captions.append(cells)
    if delimiter == " " and rows and (widest := max(len(cells) for _, cells in rows)) < len(header):
        warn(
            f"{path}: the header has {len(header)} words, and no row has more than {widest} cells. If a name has a "
            "space in it, the columns after it are misread: put it in quotes, or name the columns by number."
        )
    if settings.decimal is not None:
        decimal = "," if settings.decimal == "comma" else "."
    else:
        sample = (
            (f"{path}, line {line}, column {header[position].strip()!r}", cells[position])
            for line, cells in rows[:: 1 + len(rows) // 1000]
            for position in numeric
            if position < len(cells)
        )
        decimal = decimal_mark(sample, delimiter)
    parsers: list[Parser] = [reading] * len(numeric)
    stamps = ["".join(cells[numeric[-1] :][:1]) for line, cells in rows[:SAMPLED] if line > preamble]
    if settings.time is not None and any(math.isinf(number(stamp, decimal)) for stamp in stamps):
        parsers[-1] = Clock.of(stamps, " ".join("".join(cells[numeric[-1] :][:1]) for cells in captions))
    return Layout(settings, parsers, delimiter, decimal, header, positions, preamble, captions)
