"""Logs that are named arrays, such as NPZ files. An array of width k stands for the k columns name_0, name_1 ..."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.cells import Labels, Parser, reading
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.roles import SAMPLED, with_roles
from koopmanrl.data.logs.settings import LogSettings, column_names
from koopmanrl.data.logs.table import Table, cell_text, check_size, find_columns, matches

_TEXT = "OUS"  # kinds of dtype


def read_npz(path: Path, settings: LogSettings) -> Iterator[Table]:
    try:
        with zipfile.ZipFile(path) as archive:
            header = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            if not header:
                raise InputError(f"{path} is an archive, not a log. Unpack it, and pass the logs.")
            settings, arrays = wanted_arrays(path, header, partial(_member, path, archive), settings)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or is not an NPZ file ({error}). Save it again.") from None
    yield table_of_arrays(path, arrays, settings)


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> Array:
    """Its type and size are checked before it is unpacked."""
    with archive.open(f"{name}.npy") as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if dtype.hasobject or dtype.names or not 1 <= len(shape) <= 3 or 0 in shape:
            raise InputError(
                f"{path}: {name!r} has shape {shape} and type {dtype}. "
                "Save it as plain numbers, with a row for each step."
            )
        rows = math.prod(shape[:-1] or shape)
        check_size(path, rows, math.prod(shape) // rows)
        member.seek(0)
        return npy.read_array(member)


def _step_axes(state: Array) -> tuple[int, ...]:
    """(episodes, steps) if the first state has three axes, and else (rows,)."""
    return state.shape[: 2 if state.ndim == 3 else 1]


def wanted_arrays(
    source: object, header: Sequence[str], array: Callable[[str], Array], settings: LogSettings
) -> tuple[LogSettings, dict[str, Array]]:
    """The settings `with_roles`, and the array of each of their columns, by its name in the header."""
    state = matches(settings.state[0], header)
    axes = _step_axes(array(header[state[0]])) if state else ()

    def first_cells(position: int) -> Array:
        with suppress(InputError):
            cells = array(header[position])
            if cells.shape in (axes, (*axes, 1)) or not axes:
                return cells.flat[:SAMPLED]
        return np.zeros(0)

    settings = with_roles(settings, header, first_cells)
    return settings, {header[i]: array(header[i]) for i in find_columns(str(source), header, settings)}


def table_of_arrays(source: object, arrays: dict[str, Array], settings: LogSettings, counted_from: int = 0) -> Table:
    """From what `wanted_arrays` gives. Messages count rows as the source's own program does."""
    state = next(iter(arrays.values()))
    axes = _step_axes(state)
    rows = math.prod(axes)
    check_size(source, rows, sum(array.size for array in arrays.values()) // rows)
    labels = Labels()
    written: list[Array] = []
    cells = []
    names = {}
    for name, array in zip(column_names(settings), arrays.values(), strict=True):
        if name in settings.action and array.shape[: len(axes)] == (*axes[:-1], axes[-1] - 1):  # no last action
            array = np.insert(_numbers(source, name, array, reading), axes[-1] - 1, np.nan, axis=len(axes) - 1)
        if axes not in (array.shape, array.shape[:-1]):
            raise InputError(
                f"{source}: {name!r} has shape {array.shape} and {settings.state[0]!r} has {state.shape}. "
                "Give every array a row for each step."
            )
        array = array.reshape(rows, -1)
        width = array.shape[1]
        if name in (settings.time, settings.episode) and width > 1:
            raise InputError(f"{source}: {name!r} has {width} columns. Give it one value for each step.")
        names[name] = [f"{name}_{i}" for i in range(width)] if width > 1 else [name]
        written.extend(array.T)
        if name == settings.time:
            cells.append(_seconds(source, name, array))
        elif name != settings.episode:
            cells.append(_numbers(source, name, array, reading))
        elif array.dtype.kind in _TEXT:
            cells.append(_numbers(source, name, array, cache(labels)))
        else:  # a float may not tell large labels apart, so they are ranked
            cells.append(np.where(array == array, np.searchsorted(np.unique(array), array), np.nan))

    def place(row: int) -> str:
        index = ", ".join(str(i + counted_from) for i in np.unravel_index(row, axes))
        return f"{source}, {'row' if counted_from else 'index'} {index}"

    states, actions = (
        tuple(each for name in group for each in names[name]) for group in (settings.state, settings.action)
    )
    return Table(
        source,
        replace(settings, state=states, action=actions),
        np.hstack(cells),
        place,
        lambda row, column: cell_text(written[column][row]),
        restarts=np.arange(0, rows, axes[-1]),
        labels=labels.names,
    )


def _seconds(source: object, name: str, array: Array) -> Array:
    if array.dtype.kind in "mM":
        array = array.astype(np.promote_types(array.dtype, f"{array.dtype.kind}8[s]"))  # a month has no one length
        return (array - np.fmin.reduce(array)) / np.timedelta64(1, "s")
    stamps = list(map(cell_text, array.flat[:SAMPLED])) if array.dtype.kind in _TEXT else []
    return _numbers(source, name, array, Clock.of(stamps, name))


def _numbers(source: object, name: str, array: Array, parse: Parser) -> Array:
    if array.dtype.kind in _TEXT:
        return np.fromiter((parse(cell_text(cell), ".") for cell in array.flat), float).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source}: column {name!r} holds {array.dtype}. Save it as real numbers.")
    return np.asarray(array, float)
