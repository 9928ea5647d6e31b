"""The controlled Koopman tensor and its dictionaries."""

from koopmanrl.koopman_tensor._dictionaries import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor._least_squares import ols
from koopmanrl.koopman_tensor._tensor import KoopmanTensor

__all__ = ["Dictionary", "Fourier", "Gaussians", "KoopmanTensor", "Monomials", "ols"]
