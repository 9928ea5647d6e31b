"""What the built-in dictionaries share: a centre and a scale, and a gradient that is written once, batch last."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_floats
from koopmanrl.core.errors import InputError
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Lift


class Scaled(Dictionary):
    """Features of z = (x − centre)/scale."""

    def __init__(self, centre: ArrayLike | None, scale: ArrayLike | None) -> None:
        self.centre = None if centre is None else as_floats("centre", centre)
        self.scale = None if scale is None else as_floats("scale", scale)
        if self.scale is not None and (self.scale <= 0).any():
            raise InputError(f"scale must be positive, not {self.scale}.")

    def fit(self, x: Array) -> Dictionary:
        for name, value in (("centre", self.centre), ("scale", self.scale)):
            if value is not None and value.shape not in ((), x.shape[1:]):
                raise InputError(
                    f"{self!r} has a {name} of shape {value.shape}, but the data has {x.shape[1]} columns."
                )
        return self

    def input_units(self, n: int) -> Standardiser:
        centre = 0.0 if self.centre is None else self.centre
        scale = 1.0 if self.scale is None else self.scale
        return Standardiser(np.full(n, centre), np.full(n, scale))

    def _scaled(self, x: ArrayLike) -> Array:
        z = np.asarray(x, np.float64)
        return self._scaled_step(z if self.centre is None else z - self.centre)

    def _scaled_step(self, step: Array) -> Array:
        return step if self.scale is None else step / self.scale

    def vjp_by_lift(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        """`vjp` for a subclass whose `batch_last` has a backward pass of its own."""
        values, cotangent = np.broadcast_arrays(self(x), np.asarray(cotangent, np.float64))
        points = np.broadcast_to(self._scaled(x), (*values.shape[:-1], np.shape(x)[-1]))
        z, features, d_features = (part.reshape(-1, part.shape[-1]).T.copy() for part in (points, values, cotangent))
        d_z = np.zeros_like(z)
        self.batch_last(self.input_units(len(z)), z.dtype).backward(z, features, d_features, d_z)
        return self._scaled_step(d_z.T).reshape(points.shape)


class ScaledLift(Lift):
    """Takes points from the units that they come in to the dictionary's own, unless these are the same."""

    def __init__(self, dictionary: Scaled, units: Standardiser, dtype: np.dtype) -> None:
        super().__init__(dictionary, units)
        own = dictionary.input_units(len(units.scale))
        self._stretch = (units.scale / own.scale).astype(dtype)[:, None]
        self._shift = own(units.centre).astype(dtype)[:, None]
        self._same_units = bool((self._stretch == 1).all() and not self._shift.any())

    def _own(self, z: Array) -> Array:
        return z if self._same_units else z * self._stretch + self._shift


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
