"""Spreadsheets. A sheet is read as the lines of a text log, so its titles, units and totals are treated alike."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table, matches, numbered
from koopmanrl.data.logs.text_layout import Layout, find_layout
from koopmanrl.data.logs.text_table import read_rows

_HEAD = 2000  # rows that the layout is judged from


def read_workbook(path: Path, settings: LogSettings) -> Iterator[Table]:
    """Those of the named sheets that it has, or else the one with the columns."""
    with _opened(path) as book:
        sheets = _sheets(book)
        named = dict.fromkeys(name for wanted in settings.sheet if (name := _named(sheets, wanted)))
        for name in named or [_with_the_columns(path, book, sheets, settings)]:
            layout = _layout(path, book, name, settings)
            yield read_rows(partial(io.StringIO, _as_text(book, name, settings)), layout)


def require_sheets(workbooks: list[Path], settings: LogSettings) -> None:
    """Each sheet that is named must be in one of them."""
    books = []
    for path in workbooks:
        with _opened(path) as book:
            books.append(_sheets(book))
    for wanted in settings.sheet:
        if not any(_named(sheets, wanted) for sheets in books):
            message = unknown("sheet", wanted, [name for sheets in books for name in sheets])
            raise InputError(message if books else f"{message} None of the logs is a workbook.")


@contextmanager
def _opened(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            yield book
    except CalamineError as error:
        raise InputError(
            f"{path} is damaged, has a password, or is not a workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _sheets(book: CalamineWorkbook) -> list[str]:
    return [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]


def _named(sheets: list[str], wanted: str) -> str | None:
    if len(found := matches(wanted, sheets)) == 1:
        return sheets[found[0]]
    return dict(zip(numbered(len(sheets)), sheets, strict=True)).get(wanted)


def _with_the_columns(path: Path, book: CalamineWorkbook, sheets: list[str], settings: LogSettings) -> str:
    filled = [name for name in sheets if book.get_sheet_by_name(name).height]
    if not filled:
        raise InputError(f"{path} is empty.")
    if len(filled) == 1:
        return filled[0]
    suited = []
    for name in filled:
        with suppress(InputError):
            _layout(path, book, name, settings)
            suited.append(name)
    if len(suited) != 1:
        which = "several sheets have" if suited else "no sheet has"
        raise InputError(
            f"{path}: {which} these columns. Choose with --sheet: {', '.join(map(repr, suited or filled))}."
        )
    return suited[0]


def _layout(path: Path, book: CalamineWorkbook, name: str, settings: LogSettings) -> Layout:
    return find_layout(f"{path}, sheet {name!r}", _as_text(book, name, settings, _HEAD), settings, delimiters="\t")


def _as_text(book: CalamineWorkbook, name: str, settings: LogSettings, rows: int | None = None) -> str:
    """A line for each row, from the first, with numbers to their last bit."""
    mark = "," if settings.decimal == "comma" else "."

    def spelled(cell: object) -> str:
        if isinstance(cell, timedelta):
            cell = cell.total_seconds()
        if type(cell) is date:  # a time stamp at midnight
            return f"{cell} 00:00:00"
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", mark)
        return " ".join(str(cell).split())

    cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=rows)
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(map(spelled, row) for row in cells)
    return text.getvalue()
