"""Sines and cosines of each variable."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.koopman_tensor.dictionaries.base import Lift, Printed
from koopmanrl.koopman_tensor.dictionaries.scaled import Scaled, ScaledLift, whole_number
from koopmanrl.koopman_tensor.dictionaries.symbols import ONE, Symbol, number, shifted, variable


class Fourier(Scaled):
    """sin(k·z) and cos(k·z) for k = 1 ... `order` and each variable of z = (x − centre)/scale.

    The period is 2π·scale, so angles in radians need no scale.
    """

    def __init__(self, order: int, *, centre: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(centre, scale)
        self.order = whole_number("order", order, 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.order})"

    def size(self, n: int) -> int:
        return 2 * self.order * n

    def __call__(self, x: ArrayLike) -> Array:
        z = self._scaled(x)
        sines = [np.sin(z)]
        cosines = [np.cos(z)]
        for _ in range(1, self.order):  # adding angles is several times quicker than another sine
            sin = sines[-1]
            cos = cosines[-1]
            sines.append(sin * cosines[0] + cos * sines[0])
            cosines.append(cos * cosines[0] - sin * sines[0])
        return np.concatenate([*sines, *cosines], axis=-1)

    vjp = Scaled.vjp_by_lift

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        return _FourierLift(self, units, dtype)

    def for_print(self, variables: Sequence[str], spare: Iterator[Symbol], centred: bool) -> Printed:
        units = self.input_units(len(variables))
        angles = []
        for k in range(1, self.order + 1):
            for name, centre, rate in zip(variables, units.centre, k / units.scale, strict=True):
                factor = ONE if rate == 1 else number(rate)
                angles.append(factor.times(shifted(variable(name), centre)))
        symbols = [Symbol(f"{f}({angle.text})", rf"\{f}({angle.latex})") for f in ("sin", "cos") for angle in angles]
        return Printed(symbols, self)


class _FourierLift(ScaledLift):
    def __init__(self, fourier: Fourier, units: Standardiser, dtype: np.dtype) -> None:
        super().__init__(fourier, units, dtype)
        identity = np.eye(len(units.scale), dtype=dtype)
        self._harmonics = np.vstack([k * identity for k in range(1, fourier.order + 1)])

    def forward(self, z: Array, features: Array) -> None:
        angle = self._harmonics @ self._own(z)
        np.sin(angle, out=features[: len(angle)])
        np.cos(angle, out=features[len(angle) :])

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        half = len(self._harmonics)
        d_angle = d_features[:half] * features[half:] - d_features[half:] * features[:half]
        d_z += self._stretch * (self._harmonics.T @ d_angle)
