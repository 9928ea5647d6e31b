"""Gaussian bumps."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_floats, as_rows
from koopmanrl.core.compiled import kernel
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Lift, Printed
from koopmanrl.koopman_tensor.dictionaries.centres import k_means, spacing
from koopmanrl.koopman_tensor.dictionaries.scaled import Scaled, ScaledLift, whole_number
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, shifted, variable

_LEAST_EXPONENT = -60.0  # farther tails would be denormal numbers, which slow every later product
# In rollouts exp(−d) is the 64th power of a short series for exp(−d/64), which vectorises where the library's exp does
# not. It is exact to about 1e-6, and flat beyond d = 24.
_SERIES = (1, -1, 1 / 2, -1 / 6, 1 / 24, -1 / 120, 1 / 720)
_SQUARINGS = 6
_FLAT = 24


class Gaussians(Scaled):
    """`count` bumps exp(−|z − cⱼ|²/(2·widthⱼ²)) of the standardised point z = (x − centre)/scale.

    What is not given comes from the data: the centres c (count, n) by k-means, and each width from the distance to the
    neighbouring centres.
    """

    def __init__(
        self,
        count: int,
        width: ArrayLike | None = None,
        *,
        centres: ArrayLike | None = None,
        centre: ArrayLike | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(centre, scale)
        self.count = whole_number("count", count, 1)
        self.centres = None if centres is None else as_rows("centres", centres, rows=self.count)
        self.width = None if width is None else as_floats("width", width)
        if self.width is not None and (self.width.shape not in ((), (count,)) or (self.width <= 0).any()):
            raise InputError(f"width must be one positive number, or one for each of the {count} Gaussians.")
        self._quadric: Array | None = None  # the exponents are [z, |z|², 1] times this: (n + 2, count)
        if self.centres is not None and self.width is not None:
            ones = np.ones(self.count)
            self._quadric = np.vstack([self.centres.T, -ones / 2, -(self.centres**2).sum(1) / 2]) / self.width**2

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.count})"

    def size(self, n: int) -> int:
        return self.count

    def fit(self, x: Array) -> Dictionary:
        super().fit(x)
        centre = self.centre
        scale = self.scale
        centres = self.centres
        if centres is None:
            moments = Standardiser.fit(x)
            centre = moments.centre if centre is None else centre
            scale = np.where(np.ptp(x, axis=0) > 0, moments.scale, 1.0) if scale is None else scale
            centres = k_means(x, self.count, stream(0, "centres"), Standardiser(centre, scale))
        as_rows("centres", centres, columns=x.shape[1])
        width = spacing(centres) if self.width is None else self.width
        return Gaussians(self.count, width, centres=centres, centre=centre, scale=scale)

    def __call__(self, x: ArrayLike) -> Array:
        if self._quadric is None:
            raise InputError(f"{self!r} has no centres yet: use dictionary.fit(x), or fit a tensor with it.")
        z = self._scaled(x)
        extended = np.empty((*z.shape[:-1], len(self._quadric)))
        extended[..., :-2] = z
        extended[..., -2] = np.vecdot(z, z)
        extended[..., -1] = 1
        exponent = extended @ self._quadric
        return np.exp(np.maximum(exponent, _LEAST_EXPONENT, out=exponent), out=exponent)

    vjp = Scaled.vjp_by_lift

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        return _GaussianLift(self, units, dtype)

    def for_print(self, variables: Sequence[str], spare: Iterator[Symbol], centred: bool) -> Printed:
        assert self.centres is not None and self.width is not None
        units = self.input_units(len(variables))
        symbols = list(islice(spare, self.count))
        definitions = []
        for symbol, centre, width in zip(symbols, self.centres, np.full(self.count, self.width), strict=True):
            offsets = map(shifted, map(variable, variables), units.undo(centre))
            squares = (
                f"({offset.text}/{size:.8g})^2" for offset, size in zip(offsets, width * units.scale, strict=True)
            )
            definitions.append(f"{symbol.text} = exp(-({' + '.join(squares)})/2)")
        return Printed(symbols, self, definitions=definitions)


class _GaussianLift(ScaledLift):
    def __init__(self, gaussians: Gaussians, units: Standardiser, dtype: np.dtype) -> None:
        super().__init__(gaussians, units, dtype)
        assert gaussians.centres is not None and gaussians.width is not None
        sharpness = np.ones(gaussians.count) / gaussians.width**2
        self._centres = np.ascontiguousarray(gaussians.centres, dtype)
        self._factors = (sharpness / 2 / 2**_SQUARINGS).astype(dtype)
        self._moments = np.vstack([gaussians.centres.T * sharpness, sharpness]).astype(dtype)
        self._numbers = tuple(map(dtype.type, _SERIES)), dtype.type(_FLAT / 2**_SQUARINGS)

    def forward(self, z: Array, features: Array) -> None:
        _forward(self._own(z), self._centres, self._factors, *self._numbers, features)

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        moments = self._moments @ (features * d_features)
        d_z += self._stretch * (moments[:-1] - moments[-1] * self._own(z))


@kernel
def _forward(z: Array, centres: Array, factors: Array, series: tuple[float, ...], flat: float, out: Array) -> None:
    """Short passes over a row are faster than a long one, in which each operation waits for the one before."""
    s0, s1, s2, s3, s4, s5, s6 = series
    row = np.empty(z.shape[1], out.dtype)
    for k in range(len(centres)):
        centre = centres[k, 0]
        for b in range(len(row)):
            offset = z[0, b] - centre
            row[b] = offset * offset
        for i in range(1, len(z)):
            centre = centres[k, i]
            for b in range(len(row)):
                offset = z[i, b] - centre
                row[b] += offset * offset
        factor = factors[k]
        for b in range(len(row)):
            d = row[b] * factor
            d = flat if d > flat else d
            row[b] = s0 + d * (s1 + d * (s2 + d * (s3 + d * (s4 + d * (s5 + d * s6)))))
        for b in range(len(row)):
            value = row[b]
            for _ in range(_SQUARINGS):
                value *= value
            out[k, b] = value
