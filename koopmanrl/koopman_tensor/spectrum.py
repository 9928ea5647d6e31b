"""The spectrum of Kᵘ, with the residuals of residual DMD, which tell true eigenfunctions from spurious ones."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, as_points, as_unit, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary


@dataclass(frozen=True, eq=False)
class Spectrum:
    """What `KoopmanTensor.spectrum` returns. The slowest to decay come first, and all but the residuals are complex.

    Attributes:
        eigenvalues: λ, of shape (k,). For a generator they are rates.
        residuals: For each eigenfunction g, the RMS of g(x′) − λ·g(x) over that of g(x), on the given transitions.
            What the tensor attributes to actions other than `at` is taken out of g(x′). For a generator it is a rate.
        modes: Of shape (n, k), such that x ≈ modes @ eigenfunctions(x).
        coefficients: Of shape (|φ|, k), such that the eigenfunctions are φ(x) @ coefficients. Each has an RMS of 1.
    """

    eigenvalues: Array
    residuals: Array
    modes: Array = field(repr=False)
    coefficients: Array = field(repr=False)
    dictionary: Dictionary

    def eigenfunctions(self, x: ArrayLike) -> Array:
        """Their values at points: (..., n) -> (..., k)."""
        return np.asarray(self.dictionary(as_points("x", x, len(self.modes))) @ self.coefficients)


def spectrum_of(operator: Array, phi: Dictionary, x: Array, errors: Array, generator: bool) -> Spectrum:
    """`errors` (rows, |φ|) are those of the predicted features, one step after the states x."""
    if not (np.isfinite(operator).all() and np.isfinite(errors).all()):
        raise InputError("the features overflow at these states or actions. Stay within the range of the data.")
    values, vectors = (part.astype(complex) for part in np.linalg.eig(operator.T))
    order = np.lexsort([-values.imag, -(values.real if generator else np.abs(values))])
    vectors = vectors[:, order]

    # Each gets unit size, and is real and positive where it is largest.
    features = phi(x)
    functions = features @ vectors
    peaks = functions[np.abs(functions).argmax(axis=0), np.arange(len(values))]
    vectors /= np.exp(1j * np.angle(peaks)) * as_unit(root_mean_square(np.abs(functions)))
    # The right eigenvectors would give the modes too, but delays and integrators make Kᵘ defective.
    modes = np.linalg.lstsq(features @ vectors, x)[0].T
    return Spectrum(values[order], root_mean_square(np.abs(errors @ vectors)), modes, vectors, phi)
