"""The written-out passes against autograd, the losses against differences, and the optimiser."""

import numpy as np
import pytest
import torch

from koopmanrl.core.arrays import gradient_by_differences
from koopmanrl.networks import fitting
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation, Passes, Weights
from koopmanrl.networks.soap import Soap
from koopmanrl.tasks.reward_model import logistic_gradient


def by_torch(first, second, last, z, activation):
    def unit(v):
        if activation.normalised:
            v = v / v.square().mean(dim=1, keepdim=True).sqrt()
        return torch.nn.functional.hardswish(activation.sharpness * v) / activation.sharpness

    linear = torch.cat([torch.ones_like(z[:, :1]), z], 1)
    return last @ torch.cat([linear, unit(second @ torch.cat([unit(first @ linear), linear], 1))], 1)


@pytest.mark.parametrize("activation", [Activation(1.5), Activation(4.0, normalised=True)])
@pytest.mark.parametrize("outputs", [1, 2])
def test_the_passes_match_autograd(activation, outputs):
    rng = np.random.default_rng(outputs)
    weights = Weights(*(rng.normal(size=(2, *shape)) for shape in ((6, 4), (5, 10), (outputs, 9))))
    z, cotangent = rng.normal(size=(3, 7)), rng.normal(size=(2, outputs, 7))
    leaves = [torch.tensor(part, requires_grad=True) for part in (*weights, np.array([z, z]))]
    expected = by_torch(*leaves, activation)
    expected.backward(torch.tensor(cotangent))

    passes = Passes(weights, activation, 7)
    assert np.allclose(passes.forward(z[:2], z[2:]), expected.detach(), atol=1e-5)
    for ours, leaf in zip([*passes.weight_gradient(cotangent), passes.input_gradient(cotangent)], leaves, strict=True):
        assert np.allclose(ours, leaf.grad, atol=1e-5)


@pytest.mark.parametrize(
    ("gradient", "loss"),
    [
        (fitting.robust_gradient, lambda y, t: 2 * np.sqrt(np.mean((y - t) ** 2, axis=-1) + fitting.ROBUST_FLOOR**2)),
        (fitting.huber_gradient, lambda y, t: np.where(abs(y - t) < 1, (y - t) ** 2 / 2, abs(y - t) - 0.5).sum(-1)),
        (logistic_gradient, lambda y, t: (np.logaddexp(0, y) - t * y).sum(-1)),
    ],
)
def test_the_gradients_of_the_losses(gradient, loss):
    outputs, targets = np.random.default_rng(0).normal(size=(2, 20, 2))
    expected = gradient_by_differences(lambda y: loss(y, targets), outputs)
    assert np.allclose(gradient(outputs.T, targets.T).T, expected, atol=1e-6)


def test_a_logistic_fit_finds_the_true_chances():
    rng = np.random.default_rng(0)
    z, network = rng.normal(size=(4000, 1)), Network((1, 4, 4, 1), Activation(), rng)
    examples = fitting.Examples(z, rng.random(z.shape) < 1 / (1 + np.exp(-2 * z)), logistic_gradient)
    fitting.fit_network(network, examples, np.linspace(0.03, 0, 300), 0.0, rng)
    assert network(np.array([[-0.5], [0.5]]))[0, :, 0] == pytest.approx([-1, 1], abs=0.25)


def test_soap_is_not_slowed_by_correlated_inputs_as_adam_is():
    rng = np.random.default_rng(0)
    mixing, optimum = np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.geomspace(0.01, 1, 8), rng.normal(size=(1, 8, 8))

    def distance(preconditioned):
        weights, optimiser = np.zeros_like(optimum), Soap(optimum.shape, preconditioned)
        for rate in np.linspace(0.1, 0, 1000):
            x = mixing @ rng.normal(size=(8, 16))
            weights -= optimiser.step(((weights - optimum) @ x @ x.T).astype(np.float32), rate)
        return np.linalg.norm(weights - optimum)

    assert distance(True) < distance(False) / 1.5
