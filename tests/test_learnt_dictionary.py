"""The learnt dictionary, and the network behind it."""

import numpy as np
import pytest

from koopmanrl import InputError
from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor, Learnt, Monomials
from koopmanrl.koopman_tensor.dictionaries import learnt
from koopmanrl.models.constraints import nudged_off_constraints
from koopmanrl.models.learnt import learnt_tensor
from koopmanrl.networks.fitting import Examples, fit_network
from koopmanrl.networks.network import Network, Weights
from koopmanrl.networks.passes import Passes
from koopmanrl.trials.hinges import Hinges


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


def test_its_gradient_is_the_true_one():
    rng = np.random.default_rng(0)
    dictionary = learnt.features_of(Network(3, (8, 5), 1, rng), Standardiser(np.ones(3), np.array([1.0, 2, 3])))
    x, cotangent = rng.normal(size=(7, 3)), rng.normal(size=(7, 9))
    assert np.allclose(dictionary.vjp(x, cotangent), Dictionary.vjp(dictionary, x, cotangent), atol=1e-5)


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_written_out_passes_match_differences(outputs):
    rng = np.random.default_rng(outputs)
    weights = Weights(*(rng.normal(size=shape) for shape in ((6, 4), (5, 10), (outputs, 9))))
    z, cotangent = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, outputs, 4))

    def run(weights):
        passes = Passes(weights, 2, 4)
        passes.inputs[:] = z
        return (passes.forward() * cotangent).sum(), passes

    passes, moves = run(weights)[1], [1e-6 * rng.normal(size=part.shape) for part in weights]
    passes.backward(np.ones_like(cotangent) if outputs == 1 else cotangent)
    change = sum(map(np.vdot, passes.gradient(cotangent, rescaled=outputs == 1), moves))
    assert run(Weights(*map(np.add, weights, moves)))[0] - run(weights)[0] == pytest.approx(change, rel=1e-3)


def test_least_squares_gives_the_tensor_even_of_untrained_features():
    rng, units = np.random.default_rng(0), Standardiser(np.zeros(2), np.ones(2))
    x, u = rng.normal(size=(2, 3000, 2))
    x_next = 0.9 * x[:, ::-1] + u * x[:, :1]
    examples, size = learnt.step_examples(x, u, x_next)
    tensor = learnt_tensor(Network(2, (8, 4), 6, rng), examples, size, np.ones(3000), units, units)
    assert np.std(tensor.predict(x, u) - x_next) < 0.05 * np.std(x_next - x)


def test_nudged_rows_begin_off_the_circle_and_end_halfway_back():
    rng = np.random.default_rng(0)
    angle, speed = rng.uniform(-3, 3, (2, 1000))
    x, x_next = (np.c_[np.cos(a), np.sin(a), speed, np.zeros(1000)] for a in (angle, angle + 0.1 * speed))
    data = Transitions(x, x[:, :1], x_next, speed, speed > 9, speed < 9)
    nudged = nudged_off_constraints(data, rng)
    before, after = (np.hypot(*each[:, :2].T) - 1 for each in (nudged.x, nudged.x_next))
    assert before.std() > 0.05 and np.allclose(after, before / 2) and np.allclose(nudged.x[:, 2:], x[:, 2:])
    free = Transitions(rng.normal(size=x.shape), *list(vars(data).values())[1:])
    assert nudged_off_constraints(free, rng) is free


def test_hinges_find_a_stop_and_stay_there_when_the_units_change():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    x[:, 1] = np.minimum(x[:, 1], 1.2)
    first, hinges, seen = np.zeros((8, 3)), Hinges(), []
    for units in (Standardiser(np.zeros(2), np.ones(2)), Standardiser(np.ones(2), np.full(2, 1.1))):
        hinges.aim(first, units(x), units)
        seen.append(Monomials(1)(units(x)) @ first.T)
    assert hinges.state()["stops"] == [[1, 1]] and np.allclose(*seen)
    assert np.allclose(seen[0][:, 0], 30 * (x[:, 1] - 1.2) + 2)


def test_a_logistic_fit_finds_the_true_chances():
    rng = np.random.default_rng(0)
    z, network = rng.normal(size=(4000, 1)), Network(1, (4, 4), 1, rng)
    fit_network(network, Examples(z, rng.random(z.shape) < 1 / (1 + np.exp(-2 * z)), "logistic"), 200, 0.0, rng)
    assert network(np.array([[-0.5], [0.5]]))[:, 0] == pytest.approx([-1, 1], abs=0.25)
