"""The controlled Koopman tensor and its dictionaries."""

from koopmanrl.koopman_tensor.dictionaries import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.least_squares import ols
from koopmanrl.koopman_tensor.tensor import KoopmanTensor

__all__ = ["Dictionary", "Fourier", "Gaussians", "KoopmanTensor", "Monomials", "ols"]
