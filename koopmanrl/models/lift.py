"""Dictionaries in the form that rollouts want: batch last, into a given buffer, and with a backward pass."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.dictionaries import monomial_recurrence


class Lift:
    """Monomials, then perhaps Gaussians or harmonics, of points that are already in the monomials' units."""

    def __init__(self, dictionary: Dictionary, n: int, dtype: np.dtype) -> None:
        monomials, *others = dictionary.split()
        assert isinstance(monomials, Monomials) and len(others) <= 1
        self.size, self._split = dictionary.size(n), monomials.size(n)
        self._recurrence = monomial_recurrence(n, monomials.order)
        self._bumps = self._waves = None
        for other in others:
            if isinstance(other, Gaussians):
                self._bumps = Bumps(other, dtype)
            else:
                assert isinstance(other, Fourier) and monomials.scale is not None and other.scale is not None
                rates = np.diag(monomials.scale / other.scale)
                self._waves = np.vstack([k * rates for k in range(1, other.order + 1)]).astype(dtype)

    def __call__(self, z: Array, features: Array | None = None) -> Array:
        """(n, batch) -> (size, batch)."""
        features = np.empty((self.size, z.shape[1]), z.dtype) if features is None else features
        _monomials(z, *self._recurrence, features)
        if self._bumps:
            self._bumps(z, features[self._split :])
        elif self._waves is not None:
            angle = self._waves @ z
            np.sin(angle, out=features[self._split : -len(angle)])
            np.cos(angle, out=features[-len(angle) :])
        return features

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        """Add to `d_z` what `d_features` passes back. `d_features` is used up."""
        _monomials_backward(z, *self._recurrence, features, d_features, d_z)
        rest, d_rest = features[self._split :], d_features[self._split :]
        if self._bumps:
            d_z += self._bumps.backward(z, rest, d_rest)
        elif self._waves is not None:
            half = len(self._waves)
            d_z += self._waves.T @ (d_rest[:half] * rest[half:] - d_rest[half:] * rest[:half])


class Bumps:
    """Fitted Gaussians, of points that are already in their units."""

    def __init__(self, gaussians: Gaussians, dtype: np.dtype) -> None:
        assert gaussians.centres is not None and gaussians.width is not None
        sharpness = np.ones(gaussians.count) / gaussians.width**2
        self._centres, self._sharpness = np.ascontiguousarray(gaussians.centres, dtype), sharpness.astype(dtype)
        self._moments = np.vstack([gaussians.centres.T * sharpness, sharpness]).astype(dtype)
        self._series = np.array([1 / 720, -1 / 120, 1 / 24, -1 / 6, 1 / 2, -1, 1, 1 / 128, 0.375], dtype)

    def __call__(self, z: Array, out: Array) -> Array:
        _gaussians(z, self._centres, self._sharpness, self._series, out)
        return out

    def backward(self, z: Array, values: Array, d_values: Array) -> Array:
        moments = self._moments @ (values * d_values)
        return np.asarray(moments[:-1] - moments[-1] * z)


@kernel
def _monomials(z: Array, parent: Array, variable: Array, features: Array) -> None:
    for b in range(z.shape[1]):
        features[0, b] = 1
    for i in range(1, len(parent)):
        p, v = parent[i], variable[i]
        for b in range(z.shape[1]):
            features[i, b] = features[p, b] * z[v, b]


@kernel
def _monomials_backward(
    z: Array, parent: Array, variable: Array, features: Array, d_features: Array, d_z: Array
) -> None:
    for i in range(len(parent) - 1, 0, -1):
        p, v = parent[i], variable[i]
        for b in range(z.shape[1]):
            d_z[v, b] += d_features[i, b] * features[p, b]
        for b in range(z.shape[1]):
            d_features[p, b] += d_features[i, b] * z[v, b]


@kernel
def _gaussians(z: Array, centres: Array, sharpness: Array, series: Array, out: Array) -> None:
    """exp(−d) as the 64th power of a short series for exp(−d/64), which vectorises where the library's exp does not.

    It is exact to about 1e-6, and flat beyond d = 24.
    """
    s6, s5, s4, s3, s2, s1, s0, limit = (
        series[0],
        series[1],
        series[2],
        series[3],
        series[4],
        series[5],
        series[6],
        series[8],
    )
    for k in range(len(centres)):
        for b in range(z.shape[1]):
            out[k, b] = 0
        for i in range(len(z)):
            centre = centres[k, i]
            for b in range(z.shape[1]):
                out[k, b] += (z[i, b] - centre) * (z[i, b] - centre)
        factor = sharpness[k] * series[7]
        for b in range(z.shape[1]):
            d = out[k, b] * factor
            d = limit if d > limit else d
            value = s0 + d * (s1 + d * (s2 + d * (s3 + d * (s4 + d * (s5 + d * s6)))))
            for _ in range(6):
                value *= value
            out[k, b] = value
