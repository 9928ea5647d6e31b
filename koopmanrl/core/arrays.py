"""Checks on arrays, the standardiser, and gradients by differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from koopmanrl.core.errors import DivergedError, InputError

Array = NDArray[Any]


def as_floats(name: str, values: ArrayLike, finite: bool = True) -> Array:
    """A user's array as non-empty float64."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("it is complex")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of real numbers: {_ragged_row(values) or error}") from None
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}.")
    if finite and not np.isfinite(array).all():
        bad = ~np.isfinite(array)
        *batch, column = np.argwhere(np.atleast_2d(bad))[0].tolist()
        row = batch[0] if len(batch) == 1 else tuple(batch)
        raise InputError(f"{name} has {array[bad][0]} in row {row}, column {column}.")
    return array


def _ragged_row(values: Any) -> str | None:
    try:
        lengths = [len(row) for row in values]
    except TypeError:
        return None
    odd = (f"row {i} has {n} entries where row 0 has {lengths[0]}." for i, n in enumerate(lengths) if n != lengths[0])
    return next(odd, None)


def as_rows(name: str, values: ArrayLike, rows: int | None = None, columns: int | None = None) -> Array:
    """A user's samples as a finite (rows, columns) array."""
    array = as_floats(name, values)
    if array.ndim != 2:
        hint = f" For a single column, pass {name}[:, None]." if array.ndim == 1 else ""
        raise InputError(f"{name} must have shape (samples, columns), not {array.shape}.{hint}")
    if rows is not None and len(array) != rows:
        raise InputError(f"{name} has {len(array)} rows where {rows} are expected: a row is a sample.")
    return as_points(name, array, columns) if columns is not None else array


def as_points(name: str, values: ArrayLike, columns: int, finite: bool = True) -> Array:
    """A user's point or batch of points as a (..., columns) array."""
    array = as_floats(name, values, finite)
    if array.shape[-1:] != (columns,):
        raise InputError(f"{name} must have shape ({columns},) or (batch, {columns}), not {array.shape}.")
    return array


def require_finite(what: str, *values: ArrayLike) -> None:
    """For numbers of our own making, where NaN or inf means that a computation diverged."""
    if not all(np.isfinite(value).all() for value in values):
        raise DivergedError(f"{what} stopped being finite")


@dataclass(frozen=True)
class Standardiser:
    """v -> (v − centre)/scale, by column."""

    centre: Array
    scale: Array

    @classmethod
    def fit(cls, values: Array) -> "Standardiser":
        """The mean, and the standard deviation plus the machine epsilon of the dtype, over the first axis."""
        values = np.asarray(values)
        dtype = values.dtype if values.dtype.kind == "f" else np.dtype(np.float64)
        # Moments about the first sample are exactly zero on constant input. A power of two keeps squares in range.
        unit = np.exp2(np.frexp(np.abs(values).max(axis=0))[1] - 1.0)
        shifted = values / unit - values[0] / unit
        mean = (values[0] / unit + shifted.mean(axis=0)) * unit
        return cls(mean.astype(dtype), (shifted.std(axis=0) * unit + np.finfo(dtype).eps).astype(dtype))

    @classmethod
    def of_std(cls, values: Array) -> "Standardiser":
        """The mean and the standard deviation, however tiny. A constant column gets the scale 1."""
        centre = cls.fit(values).centre
        return cls(centre, np.where(np.ptp(values, axis=0) > 0, root_mean_square(values - centre), 1.0))

    @classmethod
    def of_box(cls, low: Array, high: Array) -> "Standardiser":
        """Maps the box onto [−1, 1]."""
        return cls((high + low) / 2, (high - low) / 2)

    def __call__(self, values: Array) -> Array:
        return (values - self.centre) / self.scale

    def undo(self, values: Array) -> Array:
        return values * self.scale + self.centre


def standardise(values: Array) -> Array:
    """(v − mean)/(std + ε) over the first axis, with ε the machine epsilon of v's dtype."""
    return Standardiser.fit(values)(values)


def clip(values: Array, low: Array | float, high: Array | float) -> Array:
    """On a few numbers, `np.clip` takes three times as long."""
    return np.minimum(np.maximum(values, low), high)


def as_unit(scale: Array) -> Array:
    """Something to divide by: 1 where the scale is zero."""
    return np.where(scale > 0, scale, 1.0)


def root_mean_square(values: Array) -> Array:
    """Over the first axis."""
    return np.sqrt(np.mean(values**2, axis=0))


def gradient_by_differences(
    function: Callable[[Array], Array], points: Array, steps: Array | float | None = None
) -> Array:
    """Of a function (..., n) -> (...), at each of the points. Without `steps`, no coordinate's scale may be tiny."""
    points = points.astype(np.float64)
    partials = []
    for axis in np.eye(points.shape[-1]):
        step = 1e-6 * np.maximum(1, np.abs(points @ axis)) if steps is None else np.sum(steps * axis)
        shift = np.multiply.outer(step, axis)
        partials.append((function(points + shift) - function(points - shift)) / (2 * step))
    return np.stack(partials, axis=-1)


def nearest_turn(angles: Array, near: Array | float, periods: Array | float) -> Array:
    """Moved by whole periods to within half a one of `near`. Where a period is 0, they stay as they are."""
    turns = np.round((angles - near) / np.where(np.greater(periods, 0), periods, np.inf))
    return np.asarray(angles - periods * turns)
