"""A log that is already in memory: a DataFrame, a dict of arrays, or an array."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.array_tables import table_of_arrays, wanted_arrays
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table, numbered


@dataclass(frozen=True)
class MemoryLog:
    label: str  # what messages call it
    header: list[str]
    columns: list[Any]

    def __str__(self) -> str:
        return self.label

    def read(self, settings: LogSettings) -> Iterator[Table]:
        settings, arrays = wanted_arrays(self, self.header, self._array, settings)
        yield table_of_arrays(self, arrays, settings)

    def as_npz(self, settings: LogSettings) -> bytes:
        """A file that reads as this log does."""
        _, arrays = wanted_arrays(self, self.header, self._array, settings)
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array.astype(str) if array.dtype.hasobject else array)
        return content.getvalue()

    def matches(self, npz: bytes, settings: LogSettings) -> bool:
        """Whether it has the columns of that file."""
        ours, theirs = (zipfile.ZipFile(io.BytesIO(each)) for each in (self.as_npz(settings), npz))
        return all(name in ours.namelist() and ours.read(name) == theirs.read(name) for name in theirs.namelist())

    def _array(self, name: str) -> Array:
        column = self.columns[self.header.index(name)]
        try:
            if str(getattr(column, "dtype", "")).startswith("period"):
                column = column.array.to_timestamp()
            if isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
                column = np.ma.filled(column.astype(float), np.nan)
            array = np.asarray(column)
            if array.dtype.hasobject and array.size and np.ndim(array.flat[0]):  # a vector in each cell
                array = np.array(array.tolist())
            elif array.dtype.hasobject:  # text, whose empty cells a DataFrame holds as NaN
                array = array.astype(str)
                array[np.isin(array, ("nan", "None"))] = ""
        except (ValueError, TypeError):
            raise InputError(f"{self}: {name!r} is not one array. Give every row the same number of entries.") from None
        if not 1 <= array.ndim <= 3 or not array.size:
            raise InputError(f"{self}: {name!r} has shape {array.shape}. Give it a row for each step.")
        return array.T if array.ndim == 2 and len(array) == 1 else array


def _as_log(table: Any, label: str) -> str | MemoryLog:
    """A DataFrame is known by what it can do, so that no library of them is imported."""
    if isinstance(table, str | os.PathLike):
        return os.fspath(table)
    names: Any
    if isinstance(table, np.ndarray) and table.dtype.names:
        names = table.dtype.names
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        return MemoryLog(label, numbered(table.shape[1]), list(table.T))
    elif hasattr(table, "columns") and hasattr(table, "items"):
        pairs = [*table.items(), *_index_columns(table)]
        return MemoryLog(label, [str(name) for name, _ in pairs], [column for _, column in pairs])
    elif isinstance(table, Mapping):
        names = table
    elif hasattr(table, "columns"):
        names = getattr(table, "column_names", table.columns)
    else:
        raise InputError(
            f"{label} must be a path, a DataFrame, a dict of arrays or an array with a column for each signal, "
            f"not this {type(table).__name__}."
        )
    return MemoryLog(label, list(map(str, names)), [table[name] for name in names])


def _index_columns(frame: Any) -> list[tuple[Any, Any]]:
    """The named levels of a pandas index, or a nameless index that may hold the time."""
    index = frame.index
    if index.names == [None] and index.dtype.kind in "mMO" and "time" not in frame:
        return [("time", index)]
    return [(name, index.get_level_values(name)) for name in index.names if name is not None and name not in frame]


def as_logs(given: Any) -> list[str | MemoryLog]:
    """From one log or a list of them, each a path or a table."""
    if isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.dtype.kind == "U"):
        return [_as_log(each, f"table {number}") for number, each in enumerate(given, 1)]
    return [_as_log(given, "the table")]
