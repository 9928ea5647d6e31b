"""The hand-derived SAC step against plain autograd."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from koopmanrl.baselines.reinforce import autograd_score_gradient, discounted_returns, score_gradient
from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.layers import initial_parameters
from koopmanrl.published.adam import Parameters
from koopmanrl.published.autograd import AutogradUpdate
from koopmanrl.published.model import Batch, SacModel
from koopmanrl.published.sakc import PublishedSakc
from koopmanrl.published.settings import ValueSacSettings
from koopmanrl.published.sparse_product import sparse_product
from koopmanrl.published.update import FastUpdate
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings

LOW, HIGH, FEATURES = np.array([-2.0, 0.0]), np.array([1.0, 5.0]), 6


def new_model(kind, **settings):
    settings = ValueSacSettings(**{"hidden_size": 16, "batch_size": 32, "dtype": "float64", "v_lr": 2e-3} | settings)
    return SacModel(settings, kind, 3, Standardiser.of_box(LOW, HIGH), FEATURES, np.random.default_rng(0))


def steps(model, count):
    rng, rows, dtype = np.random.default_rng(1), model.settings.batch_size, model.settings.dtype
    for step in range(count):
        x, u = rng.normal(size=(rows, 3)), rng.uniform(LOW, HIGH, (rows, 2))
        now, then = rng.normal(size=(2, rows, FEATURES)) if model.kind == "koopman" else (x, x + 0.1 * u[:, :1])
        batch = Batch(*(part.astype(dtype) for part in (x, u, -(x**2).sum(1), rng.random(rows) > 0.2, now, then)))
        yield batch, rng.standard_normal((1 if step % 2 else 5, rows, 2), dtype)


@pytest.mark.parametrize("kind", ["koopman", "network", "critics"])
@pytest.mark.parametrize("autotune", [True, False])
def test_parameters_after_many_steps(kind, autotune):
    fast, plain = new_model(kind, autotune=autotune), new_model(kind, autotune=autotune)
    ours, theirs = FastUpdate(fast), AutogradUpdate(plain, "cpu")
    for number, (batch, noise) in enumerate(steps(fast, 100)):
        assert ours(batch, noise) == pytest.approx(theirs(batch, noise), rel=1e-8, abs=1e-10)
        if number == 50:  # as on resuming
            theirs.store()
            theirs = AutogradUpdate(plain, "cpu")
    theirs.store()
    for name, group in fast.groups.items():
        assert np.abs(group.values - plain.groups[name].values).max() < 1e-9
    assert np.abs(fast.target - plain.target).max() < 1e-9


@pytest.mark.parametrize("kind", ["koopman", "network", "critics"])
def test_gradients_at_the_published_size(kind):
    fast = new_model(kind, hidden_size=256, batch_size=256, dtype="float32", q_lr=1e-9, policy_lr=1e-9)
    ours, theirs = FastUpdate(fast), AutogradUpdate(copy.deepcopy(fast), "cpu")
    batch, noise = next(steps(fast, 1))
    ours(batch, noise), theirs(batch, noise)
    for name, group in fast.groups.items():
        expected = theirs._groups[name].grad.numpy()
        assert np.linalg.norm(group.gradient - expected) < 1e-3 * np.linalg.norm(expected)


def test_sakc_follows_the_paper():
    """A transcription with torch's own layers and distributions, which shares no code with the product."""
    model = new_model("koopman")
    update = FastUpdate(model)

    def network(flat, inputs, outputs):
        layers = nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, outputs))
        nn.utils.vector_to_parameters(torch.tensor(flat), layers.double().parameters())
        return layers

    actor = network(model.groups["actor"].values, 3, 4)
    critics = nn.ModuleList(network(half, 5, 1) for half in np.split(model.groups["critics"].values, 2))
    w, log_alpha = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (FEATURES, 1))
    groups = {
        "value": [w],
        "critics": [*critics.parameters()],
        "actor": [*actor.parameters()],
        "log_alpha": [log_alpha],
    }
    adams = {
        name: torch.optim.Adam(group, lr)
        for (name, group), lr in zip(groups.items(), (2e-3, 1e-3, 3e-4, 1e-3), strict=True)
    }
    w_bar, scale, middle = w.detach().clone(), torch.tensor(HIGH - LOW) / 2, torch.tensor(HIGH + LOW) / 2

    def minimise(name, loss):
        adams[name].zero_grad()
        loss.mean().backward()
        adams[name].step()

    def q(x, u):
        return torch.stack([critic(torch.cat([x, u], 1))[:, 0] for critic in critics])

    def sample(x, noise):
        mean, raw = actor(x).chunk(2, 1)
        normal = torch.distributions.Normal(mean, (-5 + 3.5 * (raw.tanh() + 1)).exp())
        z = normal.loc + normal.scale * noise
        return middle + scale * z.tanh(), (normal.log_prob(z) - (scale / z.cosh() ** 2).log()).sum(1)

    for batch, noise in steps(model, 40):
        update(batch, noise)
        (x, u, reward, alive, phi, k_phi), noise = map(torch.tensor, batch), iter(torch.tensor(noise))
        a, log_pi = sample(x, next(noise))
        minimise("value", (phi @ w - (q(x, a).min(0).values - log_alpha.exp() * log_pi).detach()) ** 2)
        minimise("critics", ((q(x, u) - (reward + 0.99 * alive * (k_phi @ w_bar))) ** 2).sum(0))
        for draw in noise:
            a, log_pi = sample(x, draw)
            minimise("actor", log_alpha.exp().detach() * log_pi - q(x, a).min(0).values)
            minimise("log_alpha", -log_alpha * (sample(x, next(noise))[1].detach() - 2))
        w_bar = 0.005 * w.detach() + 0.995 * w_bar
    for name, group in groups.items():
        assert np.abs(nn.utils.parameters_to_vector(group).detach().numpy() - model.groups[name].values).max() < 1e-9
    assert np.abs(w_bar.numpy() - model.target).max() < 1e-9


def test_the_replay_holds_the_tensors_prediction_and_a_time_limit_is_no_termination():
    env = gym.make("LinearSystem-v0")
    learner = PublishedSakc(
        SakcSettings(num_paths=10, total_timesteps=450, learning_starts=449, dtype="float64"), Simulator(env)
    )
    while learner.done < learner.total:
        learner.advance()
    batch, phi = learner._replay.sample(2000, np.random.default_rng(0)), learner.fitted_tensor().state_dictionary
    assert batch.alive.all() and np.allclose(batch.now, phi(batch.x))
    assert np.allclose(batch.then, phi(env.unwrapped.dynamics(batch.x, batch.u)))


@given(
    st.integers(0, 300),
    st.sampled_from([40, 64, 192]),
    st.sampled_from([64, 128]),
    st.floats(0, 1),
    *[st.booleans()] * 2,
)
def test_the_sparse_product(rows, inner, columns, density, turn_left, turn_right):
    rng = np.random.default_rng(rows)
    left = (rng.normal(size=(rows, inner)) * (rng.random((rows, inner)) < density)).astype(np.float32)
    right, out = rng.normal(size=(inner, columns)).astype(np.float32), np.full((rows, columns), np.nan, np.float32)
    sparse_product(
        np.asfortranarray(left) if turn_left else left, np.asfortranarray(right) if turn_right else right, out
    )
    assert np.allclose(out, left.astype(float) @ right, atol=1e-4)


def test_reinforce():
    assert discounted_returns([1.0, 2.0, 4.0], 0.5).tolist() == [3.0, 4.0, 4.0]
    rng, shape = np.random.default_rng(0), (3, 16, 4)
    ours = Parameters.of(initial_parameters(*shape, rng))
    theirs, arrays = copy.deepcopy(ours), (rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.normal(size=20))
    loss = autograd_score_gradient(theirs, shape, *arrays, device="cpu")
    assert score_gradient(ours, shape, *arrays) == pytest.approx(loss)
    assert np.allclose(ours.gradient, theirs.gradient)
