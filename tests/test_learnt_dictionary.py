"""The learnt dictionary."""

import numpy as np
import pytest

from koopmanrl import InputError
from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.transitions import ScaledTransitions, Transitions
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor, Learnt, Monomials
from koopmanrl.koopman_tensor.dictionaries import learnt
from koopmanrl.models.learnt import LearntDynamics
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation


def kinked(rows, seed):
    rng = np.random.default_rng(seed)
    x, u = rng.uniform(-2, 2, (rows, 3)), rng.uniform(-1, 1, (rows, 1))
    change = np.c_[np.abs(x[:, 0] - x[:, 1]), np.sin(2 * x[:, 2]) * u[:, 0], np.tanh(3 * x[:, 0])]
    return x, u, x + 0.1 * change


def test_it_predicts_what_monomials_cannot_and_is_stored(monkeypatch, tmp_path):
    monkeypatch.setattr(learnt, "_STEPS", 300)
    training, (x, u, x_next) = kinked(2000, 0), kinked(500, 1)
    tensors = [KoopmanTensor(phi, Monomials(1)).fit(*training) for phi in (Monomials(1) + Learnt(31, 48), Monomials(4))]
    ours, fixed = (np.std(tensor.predict(x, u) - x_next) for tensor in tensors)
    assert tensors[0].K.shape == tensors[1].K.shape and ours < fixed / 3
    tensors[0].save(tmp_path / "tensor")
    assert np.array_equal(KoopmanTensor.load(tmp_path / "tensor").predict(x, u), tensors[0].predict(x, u))


def test_an_untrained_one_says_what_to_do():
    with pytest.raises(InputError, match="fit a tensor with it"):
        Learnt()(np.zeros(3))
    with pytest.raises(InputError, match="both layers"):
        Learnt(first=np.zeros((128, 4)))


def test_it_is_the_network_that_it_was_copied_from_and_has_its_gradient():
    rng, units = np.random.default_rng(0), Standardiser(np.ones(3), np.array([1.0, 2, 3]))
    network = Network((3, 8, 5, 2), Activation(3.0), rng)
    network.weights.last[:] = rng.normal(size=(1, 2, 9))
    dictionary, last = learnt.features_of(network.weights, network.activation, units)
    x, cotangent = rng.normal(size=(7, 3)), rng.normal(size=(7, 9))
    assert np.allclose(dictionary(x) @ last.T, network(units(x))[0], atol=1e-5)
    assert np.allclose(dictionary.vjp(x, cotangent), Dictionary.vjp(dictionary, x, cotangent), atol=1e-5)


def test_least_squares_gives_the_tensor_even_of_untrained_features():
    rng, units = np.random.default_rng(0), Standardiser(np.zeros(2), np.ones(2))
    x, u = rng.normal(size=(2, 3000, 2))
    x_next, never = 0.9 * x[:, ::-1] + u * x[:, :1], np.zeros(3000, bool)
    data = ScaledTransitions.of(Transitions(x, u, x_next, u[:, 0], never, never), units)
    dynamics = LearntDynamics(2, 2, rng)
    dynamics.update(data, 0, np.ones(1), rng)
    assert np.std(dynamics.tensor(data).predict(x, u) - x_next) < 0.05 * np.std(x_next - x)
