"""A log that is already in memory: a DataFrame, a dict of arrays, or an array."""

import io
import os
import zipfile
from collections.abc import Mapping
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

    @classmethod
    def of(cls, table: Any, label: str) -> "MemoryLog":
        """A DataFrame is known by what it can do, so that no library of them is imported."""
        if isinstance(table, np.ndarray) and table.dtype.names:
            pairs = [(name, table[name]) for name in table.dtype.names]
        elif isinstance(table, np.ndarray) and table.ndim == 2:
            pairs = list(zip(numbered(table.shape[1]), table.T, strict=True))
        elif hasattr(table, "columns") and hasattr(table, "items"):  # pandas, whose index may hold the time
            levels = [name for name in table.index.names if name is not None and name not in table.columns]
            pairs = [*table.items(), *((name, table.index.get_level_values(name)) for name in levels)]
            if table.index.names == [None] and table.index.dtype.kind in "mMO" and "time" not in table.columns:
                pairs.append(("time", table.index))
        elif isinstance(table, Mapping) or hasattr(table, "columns"):
            names = list(table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns))
            pairs = [(name, table[name]) for name in names]
        else:
            raise InputError(
                f"{label} must be a path, a DataFrame, a dict of arrays or an array with a column for each signal, "
                f"not this {type(table).__name__}."
            )
        return cls(label, [str(name) for name, _ in pairs], [column for _, column in pairs])

    def table(self, settings: LogSettings) -> Table:
        settings, arrays = wanted_arrays(self, self.header, self._array, settings)
        return table_of_arrays(self, list(arrays.values()), settings)

    def as_npz(self, settings: LogSettings) -> bytes:
        """A file that reads as this log does."""
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, array in wanted_arrays(self, self.header, self._array, settings)[1].items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array.astype(str) if array.dtype.hasobject else array)
        return content.getvalue()

    def matches(self, npz: bytes, settings: LogSettings) -> bool:
        """Whether it has the columns of that file."""
        ours, theirs = (zipfile.ZipFile(io.BytesIO(each)) for each in (self.as_npz(settings), npz))
        return all(name in ours.namelist() and ours.read(name) == theirs.read(name) for name in theirs.namelist())

    def _array(self, index: int) -> Array:
        place = f"{self}: {self.header[index]!r}"
        try:
            column = self.columns[index]
            if str(getattr(column, "dtype", "")).startswith("period"):
                column = column.array.to_timestamp()
            array = np.asarray(column.astype(float).filled(np.nan) if np.ma.is_masked(column) else column)
            if array.dtype.hasobject and array.size and np.ndim(array.flat[0]):  # a vector in each cell
                array = np.array(array.tolist())
            elif array.dtype.hasobject:  # text, whose empty cells a DataFrame holds as NaN
                array = np.where(np.isin(text := array.astype(str), ("nan", "None")), "", text)
        except (ValueError, TypeError):
            raise InputError(f"{place} is not one array. Give every row the same number of entries.") from None
        if not 1 <= array.ndim <= 3 or not array.size:
            raise InputError(f"{place} has shape {array.shape}. Give it a row for each step.")
        return array.T if array.ndim == 2 and len(array) == 1 else array


def as_logs(given: Any) -> list[str | MemoryLog]:
    """From one log or a list of them, each a path or a table."""
    if not isinstance(given, list | tuple) and not (isinstance(given, np.ndarray) and given.dtype.kind == "U"):
        return [os.fspath(given) if isinstance(given, str | os.PathLike) else MemoryLog.of(given, "the table")]
    return [
        os.fspath(each) if isinstance(each, str | os.PathLike) else MemoryLog.of(each, f"table {number}")
        for number, each in enumerate(given, 1)
    ]
