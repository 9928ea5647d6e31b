"""CSV and TSV logs, a block of lines at a time. Arrow parses regular blocks, and the rest are read cell by cell."""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import open_text
from koopmanrl.data.logs.cells import MISSING, Parser, number, reading
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table, check_size
from koopmanrl.data.logs.text_layout import Layout, find_layout, is_comment, records

_HEAD = 1 << 18  # characters that the layout is judged from
_BLOCK = 1 << 20
_FOOTER = re.compile(r"""[\s,;"]*(```|(grand )?totals?\b|sum\b|mean\b|average\b|end of\b|$)""", re.IGNORECASE)
_FOOTER_LINES = 5
_CONTROL = re.compile(r"[\x00-\x08]")
_MAX_CONTROLS = 8  # among the first 1,024 characters; a binary file has more
_QUOTED_LINES = 100  # the most by which a block grows to close a quotation mark


def _first_lines(path: Path) -> list[str]:
    with open_text(path) as file:
        head = file.read(_HEAD)
    if len(_CONTROL.findall(head[:1024].rstrip("\x00"))) > _MAX_CONTROLS:
        raise InputError(f"{path} is not a table that can be read. Save it as CSV, XLSX, MAT, NPZ or Parquet.")
    lines = io.StringIO(head).readlines()
    cut_short = len(head) == _HEAD and len(lines) > 1
    return lines[:-1] if cut_short else lines


def _estimated_rows(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(_HEAD)
    return path.stat().st_size * max(start.count(b"\n"), start.count(b"\r")) // len(start)


def read_text_table(path: Path, settings: LogSettings) -> Table:
    layout = find_layout(path, _first_lines(path), settings)
    # The first rows may be shorter than the later ones, so only an estimate far beyond the limit is trusted.
    check_size(path, _estimated_rows(path), len(layout.positions), slack=1.5)
    return read_rows(path, lambda: open_text(path), layout)


def read_rows(path: object, opened: Callable[[], AbstractContextManager[TextIO]], layout: Layout) -> Table:
    """`path` is for the messages."""
    settings = layout.settings
    with opened() as file:
        body = _Body(path, layout, settings)
        values, line_of = body.read(file)
    if lines := body.commented:
        warn(f"{path}, line {lines[0]}: # makes this row a comment. {len(lines):,} such row(s) are left out.")

    def text(row: int, column: int) -> str:
        with opened() as file:
            cells = next(records(path, islice(file, line_of[row] - 1, None), layout.delimiter))[1]
        return "".join(cells[layout.positions[column] :][:1]).strip()

    width = len(settings.state) + len(settings.action)
    return Table(
        settings,
        settings.state,
        settings.action,
        values[:, :width],
        None if settings.time is None else values[:, width],
        None if settings.episode is None else values[:, -1],
        lambda row: f"{path}, line {line_of[row]}",
        text,
        np.searchsorted(line_of, body.repeated_headers + body.commented),
        np.searchsorted(line_of, body.blanks),
        labels=list(body.labels),
    )


def _blocks(file: TextIO) -> Iterator[str]:
    """Whole lines, and where possible whole quoted cells."""
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        quotes, rest = block.count('"'), list[str]()
        while quotes % 2 and len(rest) < _QUOTED_LINES:
            rest.append(file.readline(_BLOCK))
            quotes += rest[-1].count('"')
        yield block + "".join(rest) if len(block) >= _BLOCK else _without_footer(block)


def _without_footer(block: str) -> str:
    """A row of totals under the data holds numbers, but is no step."""
    lines = block.rstrip("\n").rsplit("\n", _FOOTER_LINES)
    while len(lines) > 1 and _FOOTER.match(lines[-1]):
        lines.pop()
    return "\n".join(lines) + "\n"


class _Body:
    """The rows below the header."""

    def __init__(self, path: object, layout: Layout, settings: LogSettings) -> None:
        self._path, self._layout, self._labelled = path, layout, settings.episode is not None
        self._parsers = layout.parsers
        self.labels: dict[str, int] = {}
        self._captions = [_bare(cells) for cells in layout.captions]
        self.repeated_headers: list[int] = []
        self.commented: list[int] = []
        self.blanks: list[int] = []

    def read(self, file: TextIO) -> tuple[Array, Array]:
        """The wanted columns (rows, columns), and the line of each row."""
        before, rows = self._layout.preamble, 0
        for _ in range(before):
            file.readline()
        parts = [(np.zeros((0, len(self._layout.positions))), np.zeros(0, np.int32))]
        for block in _blocks(file):
            count = block.count("\n", 0, -1) + 1  # the last line may lack its newline
            parts.append(self._regular(block, before, count) or self._irregular(block, before))
            before += count
            rows += len(parts[-1][1])
            check_size(self._path, rows, len(self._layout.positions))
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _label(self, cell: str) -> float:
        label = cell.replace("\x00", "").strip()  # fixed-width exports pad with NUL
        if math.isfinite(value := number(label, self._layout.decimal)) and value.is_integer() and abs(value) < 2**53:
            label = str(int(value))  # 1 and 1.0 are one episode
        return self.labels.setdefault(label, len(self.labels)) if label else math.nan

    def _regular(self, block: str, before: int, count: int) -> tuple[Array, Array] | None:
        """None unless every line is a row of the header's width with plain numbers."""
        layout = self._layout
        if block.startswith("#") or "\n#" in block:
            return None
        wanted = [str(position) for position in layout.positions]
        types = dict.fromkeys(wanted, pa.float64()) | ({wanted[-1]: pa.string()} if self._labelled else {})
        types |= {name: pa.string() for name, parse in zip(wanted, self._parsers, strict=False) if parse is not reading}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.encode()),
                pyarrow.csv.ReadOptions(
                    column_names=[str(i) for i in range(len(layout.header))], use_threads=False, block_size=16 * _BLOCK
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=wanted, null_values=MISSING, decimal_point=layout.decimal
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != count:
            return None
        columns = list(map(self._numbers, self._parsers, table.columns))
        if np.isnan(columns).all(axis=0).any() or np.isinf(columns).any():  # perhaps a blank row, or the header again
            return None
        if self._labelled:
            labels = table.columns[-1].combine_chunks().dictionary_encode()
            columns.append(np.array([*map(self._label, labels.dictionary.to_pylist())])[labels.indices.to_numpy()])
        return np.column_stack(columns), np.arange(before + 1, before + count + 1, dtype=np.int32)

    def _numbers(self, parse: Parser, column: pa.ChunkedArray) -> Array:
        if column.type == pa.string():
            return np.array([parse(cell, self._layout.decimal) for cell in column.to_pylist()])
        return np.asarray(column.to_numpy())

    def _irregular(self, block: str, before: int) -> tuple[Array, Array]:
        layout, rows, lines, last = self._layout, [], [], before
        width = len(layout.header)
        for end, cells in records(self._path, io.StringIO(block), layout.delimiter, before):
            line, last = last + 1, end
            padded = cells + [""] * (width - len(cells))
            row = [parse(padded[i], layout.decimal) for parse, i in zip(self._parsers, layout.positions, strict=False)]
            if not math.isfinite(sum(row)) or "#" in padded[0]:
                if _bare(cells) in self._captions:
                    self.repeated_headers.append(line)
                    continue
                # A label may begin with #. Elsewhere, such a row with numbers in it has been commented out.
                labelled = self._labelled and layout.positions[-1] == 0 and math.isfinite(row[0])
                if is_comment(cells) and not labelled:
                    if any(map(math.isfinite, row)):
                        self.commented.append(line)
                    elif len(cells) > 1 and not "".join(cells).strip():
                        self.blanks.append(line)
                    continue
            if len(cells) > width and any(cell.strip() for cell in cells[width:]):
                hint = "With decimal commas, separate cells by semicolons. " if layout.delimiter == "," else ""
                raise InputError(
                    f"{self._path}, line {line}, column {width + 1}: the row has {len(cells)} cells and the header "
                    f"{width}. {hint}Name every column, or mend the row."
                )
            if self._labelled:
                row.append(self._label(padded[layout.positions[-1]]))
            rows.append(row)
            lines.append(line)
        return np.array(rows).reshape(-1, len(layout.positions)), np.array(lines, np.int32)


def _bare(cells: list[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip('#\ufeff" ').casefold())]
