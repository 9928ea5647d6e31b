"""NPZ and Parquet logs. An array or a list column of width k stands for the k columns name_0, name_1 ..."""

import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.cells import Parser, reading
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.roles import SAMPLED, with_roles
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.table import Table, cell_text, check_size, find_columns, matches

_PERIODS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms"}  # pandas' units of time, as NumPy names them


def read_npz_table(path: Path, settings: LogSettings) -> Table:
    """Arrays of shape (rows,) or (rows, k), or (episodes, steps, k) where the first state has three axes."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            members = [name for name in archive.zip.namelist() if name.endswith(".npy")]
            if not members:
                raise InputError(f"{path} is an archive, not a log. Unpack it, and pass the logs.")
            header = [name.removesuffix(".npy") for name in members]
            settings, arrays = wanted_arrays(path, header, lambda i: _member(path, archive, members[i]), settings)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or is not an NPZ file ({error}). Save it again.") from None
    return table_of_arrays(path, list(arrays.values()), settings)


def _member(path: Path, archive: np.lib.npyio.NpzFile, name: str) -> Array:
    assert archive.zip is not None
    with archive.zip.open(name) as member:
        first_version = np.lib.format.read_magic(member) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(member)
    if dtype.hasobject or dtype.names or not 1 <= len(shape) <= 3 or 0 in shape:
        raise InputError(
            f"{path}: {name[:-4]!r} has shape {shape} and type {dtype}. "
            "Save it as plain numbers, with a row for each step."
        )
    check_size(path, int(np.prod(shape[:-1] or shape)), shape[-1] if len(shape) > 1 else 1)
    return np.asarray(archive[name])


def wanted_arrays(
    path: object, header: Sequence[str], array: Callable[[int], Array], settings: LogSettings
) -> tuple[LogSettings, dict[str, Array]]:
    """The settings `with_roles`, and the array of each of their columns, by its name in the header."""
    first = matches(column_names(settings)[0], header)
    shape = array(first[0]).shape if first else ()
    leading = shape[: 2 if len(shape) == 3 else 1]

    def first_cells(position: int) -> Array:
        with suppress(InputError):
            if (cells := array(position)).shape in (leading, (*leading, 1)) or not leading:
                return cells.ravel()[:SAMPLED].copy()
        return np.zeros(0)

    settings = with_roles(settings, header, first_cells)
    return settings, {header[i]: array(i) for i in find_columns(str(path), header, settings)}


def table_of_arrays(path: object, arrays: list[Array], settings: LogSettings, counted_from: int = 0) -> Table:
    """From an array for each of `column_names(settings)`. `path` and `counted_from` are for the messages."""
    leading = arrays[0].shape[: 2 if arrays[0].ndim == 3 else 1]
    actions = range(len(settings.state), len(settings.state) + len(settings.action))
    for index, (name, array) in enumerate(zip(column_names(settings), arrays, strict=True)):
        shape = array.shape
        if index in actions and shape[: len(leading)] == (*leading[:-1], leading[-1] - 1):  # no last action
            array = np.insert(_numbers(path, name, array), leading[-1] - 1, np.nan, axis=len(leading) - 1)
        if array.shape[: len(leading)] != leading or array.ndim > len(leading) + 1:
            raise InputError(
                f"{path}: {name!r} has shape {shape} and {settings.state[0]!r} has {arrays[0].shape}. "
                "Give every array a row for each step."
            )
        arrays[index] = array.reshape(int(np.prod(leading)), -1)

    def place(row: int) -> str:
        return f"{path}, index {', '.join(str(i + counted_from) for i in np.unravel_index(row, leading))}"

    return _table(path, arrays, settings, place, np.arange(0, len(arrays[0]), leading[-1]))


def read_parquet_table(path: Path, settings: LogSettings) -> Table:
    try:
        with path.open("rb") as raw, pyarrow.parquet.ParquetFile(raw) as file:
            check_size(path, file.metadata.num_rows, len(column_names(settings)))
            if not file.metadata.num_rows:
                raise InputError(f"{path} has no data rows.")
            schema = file.schema_arrow

            def array(i: int) -> Array:
                return _from_arrow(path, schema.field(i), file.read([schema.names[i]], use_threads=False).column(0))

            settings, arrays = wanted_arrays(path, schema.names, array, settings)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or is not a Parquet file ({error}). Save it again.") from None
    return _table(path, list(arrays.values()), settings, lambda row: f"{path}, row {row + 1}", np.zeros(0, int))


def _from_arrow(path: Path, field: pa.Field, column: pa.ChunkedArray) -> Array:
    """(rows, k)."""
    name = field.name
    about = getattr(column.type, "freq", "") or (field.metadata or {}).get(b"ARROW:extension:metadata", b"").decode()
    period = re.search(r'(?:^|"freq": ?")\d*(min|[mun]s|[TLHShsDWMY])\b', about)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):  # a tensor is stored as a flat list
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if pa.types.is_nested(column.type) and pa.types.is_nested(getattr(column.type, "value_type", column.type)):
        raise InputError(
            f"{path}: column {name!r} holds {column.type}. Save it as one flat list, or as several columns."
        )
    if hasattr(column.type, "value_type"):
        lengths = pyarrow.compute.list_value_length(column).fill_null(0).to_numpy()
        width = max(1, int(lengths.max()))
        if len(odd := np.flatnonzero((lengths != width) & (lengths > 0))):
            raise InputError(
                f"{path}, row {odd[0] + 1}: column {name!r} has {lengths[odd[0]]} entries where other rows have "
                f"{width}. Give every row the same number."
            )
        check_size(path, len(column), width)
        values = np.full((len(column), width), np.nan)
        values[lengths > 0] = pyarrow.compute.list_flatten(column).cast(pa.float64()).to_numpy().reshape(-1, width)
        return values
    if period:
        return np.asarray(column.to_numpy().astype(f"datetime64[{_PERIODS.get(period[1], period[1])}]")[:, None])
    if pa.types.is_decimal(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.string())
    return column.to_numpy()[:, None]


def _seconds(path: object, name: str, array: Array) -> Array:
    if array.dtype.kind in "mM":
        array = array.astype(np.promote_types(array.dtype, f"{array.dtype.kind}8[s]"))  # a month has no one length
        known = array[~np.isnat(array)]
        return (array - known.min() if len(known) else array - array) / np.timedelta64(1, "s")
    stamps = list(map(cell_text, array[:SAMPLED])) if array.dtype.kind in "OUS" else []
    return _numbers(path, name, array, Clock.of(stamps, name))


def _numbers(path: object, name: str, array: Array, parse: Parser = reading) -> Array:
    if array.dtype.kind in "OUS":
        cells = (cell_text(cell) for cell in array.flat)
        return np.fromiter((parse(cell, ".") for cell in cells), float, array.size).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: column {name!r} holds {array.dtype}. Save it as real numbers.")
    return array.astype(np.float64, copy=False)


def _labels(array: Array) -> tuple[Array, list[str]]:
    """A number for each distinct label, and NaN for a missing one; and the labels."""
    if array.dtype.kind in "OUS":
        codes: dict[str, int] = {}
        labels = (cell_text(cell).strip() for cell in array)
        numbers = np.fromiter((codes.setdefault(label, len(codes)) if label else np.nan for label in labels), float)
        return numbers, list(codes)
    return np.where(array == array, np.unique(array, return_inverse=True)[1], np.nan), []


def _table(
    path: object, arrays: Sequence[Array], settings: LogSettings, place: Callable[[int], str], restarts: Array
) -> Table:
    """From an array (rows, k) for each of `column_names(settings)`."""
    names, n = column_names(settings), len(settings.state)
    count = n + len(settings.action)
    check_size(path, len(arrays[0]), sum(array.shape[1] for array in arrays))
    for name, array in zip(names[count:], arrays[count:], strict=True):
        if array.shape[1] > 1:
            raise InputError(f"{path}: {name!r} has {array.shape[1]} columns. Give it one value for each step.")
    spread = [
        [name] if array.shape[1] == 1 else [f"{name}_{i}" for i in range(array.shape[1])]
        for name, array in zip(names, arrays, strict=True)
    ]
    columns = [column for array in arrays for column in array.T]
    episode, labels = (None, []) if settings.episode is None else _labels(arrays[-1][:, 0])
    return Table(
        settings,
        tuple(name for group in spread[:n] for name in group),
        tuple(name for group in spread[n:count] for name in group),
        np.hstack([_numbers(path, name, array) for name, array in zip(names[:count], arrays, strict=False)]),
        None if settings.time is None else _seconds(path, settings.time, arrays[count][:, 0]),
        episode,
        place,
        lambda row, column: cell_text(columns[column][row]).strip(),
        restarts,
        labels=labels,
    )
