"""Dictionaries, and the step of a model on them, as parts of an ONNX graph."""

import numpy as np

from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.export.graph import Rows
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Learnt, Monomials
from koopmanrl.koopman_tensor.dictionaries.base import Joined
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.koopman_tensor.dictionaries.sigmoids import Sigmoids
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials
from koopmanrl.models.model import Model


def scaled(x: Rows, units: Standardiser) -> Rows:
    return (x - units.centre) / units.scale


def unscaled(z: Rows, units: Standardiser) -> Rows:
    return z * units.scale + units.centre


def sigmoid(v: Rows) -> Rows:
    return v / (v * v + 1).apply("Sqrt")


def _hardswish(v: Rows) -> Rows:
    return v * (v / 6 + 0.5).clip(0, 1)


def _with_one(z: Rows, n: int) -> Rows:
    return z.affine(np.eye(1 + n))


def lifted(dictionary: Dictionary, x: Rows, n: int) -> Rows:
    if type(dictionary) is Joined:
        return Rows.beside(*(lifted(part, x, n) for part in dictionary.parts))
    if type(dictionary) is Projected:
        return lifted(dictionary.inner, (x - dictionary.centre) @ dictionary.matrix.T, len(dictionary.matrix))
    z = scaled(x, dictionary.input_units(n))
    if type(dictionary) is Monomials or type(dictionary) is SparseMonomials:
        # Each is a product of so many columns of (1, z).
        degree = max(1, dictionary.order)
        first, *others = np.transpose([[*term, *[-1] * (degree - len(term))] for term in dictionary.terms(n)]) + 1
        factors = _with_one(z, n)
        product = factors[first]
        for columns in others:
            product *= factors[columns]
        return product
    if type(dictionary) is Fourier:
        angles = z @ np.kron(1 + np.arange(dictionary.order), np.eye(n))
        return angles.beside(angles + np.pi / 2).apply("Sin")
    if type(dictionary) is Gaussians:
        assert dictionary.centres is not None and dictionary.width is not None
        centres = dictionary.centres
        distances = (z * z) @ np.ones((n, 1)) - z @ (2 * centres.T) + np.square(centres).sum(axis=1)
        return (distances / (-2 * dictionary.width**2)).apply("Exp")
    if type(dictionary) is Sigmoids:
        return sigmoid(z.affine(dictionary.weights))
    if type(dictionary) is Learnt:
        assert dictionary.first is not None and dictionary.second is not None
        return _hardswish(_hardswish(z.affine(dictionary.first)).beside(_with_one(z, n)) @ dictionary.second.T)
    raise InputError(f"the dictionary {dictionary!r} cannot be exported.")


def model_step(model: Model, z: Rows, u: Rows) -> Rows:
    features, powers, width = model.readout.shape
    heads = lifted(model.tensor.state_dictionary, z, width) @ model.readout.reshape(features, -1)
    psi = lifted(model.tensor.action_dictionary, u, model.sizes[1])
    return (heads * psi[np.arange(powers).repeat(width)]) @ np.tile(np.eye(width), (powers, 1))
