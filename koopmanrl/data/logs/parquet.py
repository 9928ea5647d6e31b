"""Parquet logs. A column of lists or tensors is read as an array with a column for each entry."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.array_tables import table_of_arrays, wanted_arrays
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.table import Table, check_size

_PERIODS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms"}  # pandas' units of time, as NumPy names them


def read_parquet(path: Path, settings: LogSettings) -> Iterator[Table]:
    try:
        with path.open("rb") as raw, ParquetFile(raw) as file:
            check_size(path, file.metadata.num_rows, len(column_names(settings)))
            if not file.metadata.num_rows:
                raise InputError(f"{path} has no data rows.")
            settings, arrays = wanted_arrays(path, file.schema_arrow.names, partial(_array, path, file), settings)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or is not a Parquet file ({error}). Save it again.") from None
    yield table_of_arrays(path, arrays, settings, counted_from=1)


def _array(path: Path, file: ParquetFile, name: str) -> Array:
    table = file.read([name], use_threads=False)
    column = table[0].combine_chunks()
    # A pandas period is a count, whose unit is in the column's type if pandas has been imported.
    about = getattr(column.type, "freq", "") or str(table.field(0).metadata)
    period = re.search(r'(?:^|"freq": ?")\d*(min|[mun]s|[TLHShsDWMY])\b', about)
    column = getattr(column, "storage", column)  # of a tensor, a flat list
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_nested(getattr(column.type, "value_type", column.type)):
        raise InputError(
            f"{path}: column {name!r} holds {column.type}. Save it as one flat list, or as several columns."
        )
    if pa.types.is_nested(column.type):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        width = max(1, int(lengths.max()))
        if (short := lengths % width > 0).any():
            row = short.argmax()
            raise InputError(
                f"{path}, row {row + 1}: column {name!r} has {lengths[row]} entries where other rows have "
                f"{width}. Give every row the same number."
            )
        check_size(path, len(column), width)
        values = np.full((len(column), width), np.nan)
        values[lengths > 0] = np.reshape(column.flatten().cast(pa.float64()), (-1, width))
        return values
    if period:
        return np.asarray(column).astype(f"datetime64[{_PERIODS.get(period[1], period[1])}]")
    if pa.types.is_decimal(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.string())
    return np.asarray(column)
