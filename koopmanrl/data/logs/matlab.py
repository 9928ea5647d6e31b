"""MATLAB logs: vectors either way up, matrices, their columns as `data(:,2)`, and fields of structs as `run.y`."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.array_tables import table_of_arrays, wanted_arrays
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.table import Table, numbered

_SAVE_AGAIN = "In MATLAB or Octave, load it and save it again with save('log.mat', '-v7')."
_OBJECTS = (
    "It also holds an object, such as a table or a timeseries, that only MATLAB can read. Save its numbers as a "
    "struct, as with run = table2struct(T, 'ToScalar', true)."
)
_WIDEST = 1000  # columns of a matrix that can be named one by one


def read_matlab(path: Path, settings: LogSettings) -> Iterator[Table]:
    variables = dict(_leaves(_content(path), ""))
    signals = {name: value for name, value in variables.items() if _is_signal(value)}
    named = signals | _single_columns(signals)
    spelled = {_spelling(name): array for name, array in named.items()}
    named |= {name: spelled[_spelling(name)] for name in column_names(settings) if _spelling(name) in spelled}
    try:
        settings, arrays = wanted_arrays(path, list(named), lambda name: _upright(named[name]), settings)
    except InputError as error:
        for name in column_names(settings):
            if name in variables and name not in signals:
                raise InputError(f"{path}: {name!r} is not a vector or a matrix with an entry for each step.") from None
        objects = any(isinstance(value, scipy.io.matlab.MatlabOpaque) for value in variables.values())
        raise InputError(f"{error} {_OBJECTS}" if objects else str(error)) from None
    if next(iter(arrays.values())).ndim == 3:  # the first axis counts episodes
        arrays = {name: named[name] for name in arrays}
    yield table_of_arrays(path, arrays, settings, counted_from=1)


def _spelling(name: str) -> str:
    """SciPy gives a cell of structs as an array of them, and either as its content if it has only one."""
    return name.translate(str.maketrans("{}", "()", " ")).replace("(1)", "")


def _content(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            content = scipy.io.loadmat(file, simplify_cells=True)
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB v7.3 file, which is HDF5 and cannot be read. {_SAVE_AGAIN}") from None
    except Exception as error:  # SciPy's reader has no error class of its own for a damaged file
        raise InputError(f"{path} is damaged, or is not a binary MATLAB file ({error}). {_SAVE_AGAIN}") from None
    return {name: value for name, value in content.items() if not name.startswith("__")}


def _leaves(node: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _leaves(value, f"{name}.{key}" if name else key)
    elif isinstance(node, list):  # an array of structs
        for number, value in enumerate(node, 1):
            yield from _leaves(value, f"{name}({number})")
    elif type(node) is np.ndarray and node.dtype == object and node.size and np.ndim(node.flat[0]):  # of cells
        for number, value in enumerate(node.ravel("F"), 1):
            yield from _leaves(value, f"{name}{{{number}}}")
    else:
        yield name, node


def _is_signal(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.names and value.ndim <= 3 and value.size > 1


def _upright(array: Array) -> Array:
    """A log has more steps than signals."""
    return array.T if array.ndim == 2 and len(array) < array.shape[1] else array


def _single_columns(signals: dict[str, Array]) -> dict[str, Array]:
    """As MATLAB indexes them. Those of a file's only matrix go by their numbers too, as in a file with no header."""
    matrices = {name: array for name, array in signals.items() if array.ndim == 2 and min(array.shape) <= _WIDEST}
    columns: dict[str, Array] = {}
    for name, matrix in matrices.items():
        upright = _upright(matrix)
        for number, column in zip(numbered(upright.shape[1]), upright.T, strict=True):
            columns[f"{name}(:,{number})" if upright is matrix else f"{name}({number},:)"] = column
            if len(matrices) == 1:
                columns[number] = column
    return columns
