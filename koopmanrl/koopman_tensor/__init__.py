"""The controlled Koopman tensor and its dictionaries."""

from koopmanrl.koopman_tensor.dictionaries.base import Dictionary
from koopmanrl.koopman_tensor.dictionaries.fourier import Fourier
from koopmanrl.koopman_tensor.dictionaries.gaussians import Gaussians
from koopmanrl.koopman_tensor.dictionaries.indicators import Indicators
from koopmanrl.koopman_tensor.dictionaries.learnt import Learnt
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials
from koopmanrl.koopman_tensor.least_squares import ols
from koopmanrl.koopman_tensor.spectrum import Spectrum
from koopmanrl.koopman_tensor.tensor import KoopmanTensor

__all__ = [
    "Dictionary",
    "Fourier",
    "Gaussians",
    "Indicators",
    "KoopmanTensor",
    "Learnt",
    "Monomials",
    "Spectrum",
    "ols",
]
