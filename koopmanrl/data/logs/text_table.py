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
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import open_text
from koopmanrl.data.logs.cells import MISSING, Labels, Parser, reading
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table, check_size, numbered
from koopmanrl.data.logs.text_layout import Layout, cell_at, find_layout, is_comment, records

_HEAD = 1 << 18  # characters that the layout is judged from
_BLOCK = 1 << 20
_FOOTER = re.compile(r"""[\s,;"]*(```|(grand )?totals?\b|sum\b|mean\b|average\b|end of\b|$)""", re.IGNORECASE)
_FOOTER_LINES = 5
_MAX_CONTROLS = 8  # among the first 1,024 characters; a binary file has more
_QUOTED_LINES = 100  # the most by which a block grows to close a quotation mark


def read_text(path: Path, settings: LogSettings) -> Iterator[Table]:
    with open_text(path) as file:
        head = file.read(_HEAD) + file.readline(_HEAD)
    if len(re.findall(r"[\x00-\x08]", head[:1024].rstrip("\x00"))) > _MAX_CONTROLS:
        raise InputError(f"{path} is not a table that can be read. Save it as CSV, XLSX, MAT, NPZ or Parquet.")
    layout = find_layout(path, head, settings)
    # The first rows may be shorter than the later ones, so only an estimate far beyond the limit is trusted.
    check_size(path, _estimated_rows(path), len(layout.positions), slack=1.5)
    yield read_rows(lambda: open_text(path), layout)


def _estimated_rows(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(_HEAD)
    return path.stat().st_size * max(start.count(b"\n"), start.count(b"\r")) // len(start)


def read_rows(opened: Callable[[], AbstractContextManager[TextIO]], layout: Layout) -> Table:
    source = layout.source
    body = _Body(layout)
    with opened() as file:
        cells, lines = body.read(file)
    if commented := body.commented:
        warn(f"{source}, line {commented[0]}: # makes this row a comment. {len(commented):,} such row(s) are left out.")

    def text(row: int, column: int) -> str:
        with opened() as file:
            _, cells = next(records(source, islice(file, lines[row] - 1, None), layout.delimiter))
        return cell_at(cells, layout.positions[column])

    return Table(
        source,
        layout.settings,
        cells,
        lambda row: f"{source}, line {lines[row]}",
        text,
        restarts=np.searchsorted(lines, body.repeated_headers + commented),
        blanks=np.searchsorted(lines, body.blanks),
        labels=body.labels.names,
    )


def _blocks(file: TextIO) -> Iterator[str]:
    """Whole lines, and where possible whole quoted cells."""
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        if len(block) < _BLOCK:
            block = _without_footer(block)
        quotes = block.count('"')
        for _ in range(_QUOTED_LINES):
            if quotes % 2:
                block += (line := file.readline(_BLOCK))
                quotes += line.count('"')
        yield block


def _without_footer(block: str) -> str:
    """A row of totals under the data holds numbers, but is no step."""
    lines = block.rstrip("\n").rsplit("\n", _FOOTER_LINES)
    while len(lines) > 1 and _FOOTER.match(lines[-1]):
        lines.pop()
    return "\n".join(lines) + "\n"


class _Body:
    """The rows below the header, and the lines of those that are no data."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.labels = Labels()
        # The labels come last, and are left out where the table has no column for them.
        parsers: list[Parser] = [*layout.parsers, self.labels]
        self._parsers = dict(zip(layout.positions, parsers, strict=False))
        self._captions = list(map(_bare, layout.captions))
        self.repeated_headers: list[int] = []
        self.commented: list[int] = []
        self.blanks: list[int] = []

    def read(self, file: TextIO) -> tuple[Array, Array]:
        """The wanted columns (rows, columns), and the line of each row."""
        before = self._layout.preamble
        for _ in range(before):
            file.readline()
        cells = []
        lines = []
        for block in _blocks(file):
            count = block.count("\n", 0, -1) + 1  # the last line may lack its newline
            parsed, numbers = self._regular(block, before, count) or self._irregular(block, before)
            cells.append(parsed)
            lines.append(numbers)
            before += count
            check_size(self._layout.source, sum(map(len, lines)), len(self._parsers))
        if not any(map(len, lines)):
            raise InputError(f"{self._layout.source} has no data rows.")
        return np.concatenate(cells), np.concatenate(lines)

    def _regular(self, block: str, before: int, count: int) -> tuple[Array, Array] | None:
        """None unless every line is a row of the header's width with plain numbers."""
        layout = self._layout
        if block.startswith("#") or "\n#" in block:
            return None
        names = numbered(len(layout.header))
        types = {names[i]: "float64" if parse is reading else "string" for i, parse in self._parsers.items()}
        try:
            table = read_csv(
                pa.py_buffer(block.encode()),
                ReadOptions(column_names=names, use_threads=False, block_size=16 * _BLOCK),
                ParseOptions(delimiter=layout.delimiter),
                ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=layout.decimal
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = []
        for parse, column in zip(self._parsers.values(), table.columns, strict=True):
            if parse is not reading:
                texts = column.combine_chunks().dictionary_encode()
                column = np.take([parse(text, layout.decimal) for text in texts.dictionary.to_pylist()], texts.indices)
            columns.append(np.asarray(column, float))
        numbers = columns[: len(layout.parsers)]
        if len(table) != count or np.isnan(numbers).all(axis=0).any() or np.isinf(numbers).any():
            return None  # perhaps a blank row, or the header again
        return np.column_stack(columns), before + 1 + np.arange(count, dtype=np.int32)

    def _irregular(self, block: str, before: int) -> tuple[Array, Array]:
        layout = self._layout
        width = len(layout.header)
        rows = []
        lines = []
        for line, cells in records(layout.source, io.StringIO(block), layout.delimiter, before):
            padded = cells + [""] * (width - len(cells))
            row = [parse(padded[i], layout.decimal) for i, parse in self._parsers.items()]
            if not math.isfinite(sum(row)) or "#" in padded[0]:
                if _bare(cells) in self._captions:
                    self.repeated_headers.append(line)
                    continue
                # A label may begin with #. Elsewhere, such a row with numbers in it has been commented out.
                labelled = self._parsers.get(0) is self.labels and math.isfinite(row[0])
                if is_comment(cells) and not labelled:
                    if any(map(math.isfinite, row[: len(layout.parsers)])):
                        self.commented.append(line)
                    elif len(cells) > 1 and not "".join(cells).strip():
                        self.blanks.append(line)
                    continue
            if "".join(cells[width:]).strip():
                hint = "With decimal commas, separate cells by semicolons. " if layout.delimiter == "," else ""
                raise InputError(
                    f"{layout.source}, line {line}, column {width + 1}: the row has {len(cells)} cells and the header "
                    f"{width}. {hint}Name every column, or mend the row."
                )
            rows.append(row)
            lines.append(line)
        return np.reshape(rows, (-1, len(self._parsers))), np.array(lines, np.int32)


def _bare(cells: list[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip('#\ufeff" ').casefold())]
