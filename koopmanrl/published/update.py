"""One SAC update with its gradients derived by hand. `autograd.py` is the plain statement of the same update."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.policies.gaussian import LOG_STD_HALF_RANGE, log_std
from koopmanrl.published.model import Batch, SacModel
from koopmanrl.published.network import Network, workspaces

_LOG_DENSITY_CONSTANT = -0.5 * math.log(2 * math.pi) - 2 * math.log(2)


class _Sample(NamedTuple):
    action: Array
    log_density: Array
    squashed: Array  # the action in [−1, 1]
    deviation: Array  # σ·ε
    std_head: Array  # tanh of the network's output for σ


@dataclass
class _LinearValue:
    """wᵀφ, in the place of a `Network`."""

    values: Array
    gradient: Array

    def forward(self, features: Array) -> Array:
        self._features = features
        return (features @ self.values)[:, None]

    def backward(self, d_output: Array) -> None:
        self.gradient[:] = d_output[:, 0] @ self._features


class FastUpdate:
    """Changes the model's arrays in place."""

    def __init__(self, model: SacModel) -> None:
        self._model = model
        self._settings = settings = model.settings
        actor_work, *critic_work = workspaces(3, settings.batch_size, settings.hidden_size, model.target.dtype)

        def networks(name: str, values: Array) -> list[Any]:
            gradient = model.groups[name].gradient
            if name not in model.shapes:
                return [_LinearValue(values, gradient)]
            count = len(model.shapes[name])
            work = [actor_work] if name == "actor" else critic_work
            return list(map(Network, np.split(values, count), np.split(gradient, count), model.shapes[name], work))

        self._networks = {
            name: networks(name, group.values) for name, group in model.groups.items() if name != "log_alpha"
        }
        (self._actor,) = self._networks["actor"]
        self._critics = self._networks["critics"]
        self._targets = networks(model.followed, model.target)

    def store(self) -> None:
        """The model is always up to date."""

    def __call__(self, batch: Batch, noise: Array) -> dict[str, float]:
        """`noise` is (1 + 2·actor updates, rows, m), standard normal. Returns the losses."""
        model = self._model
        losses = {}
        if model.kind == "critics":
            future = self._soft_value(self._targets, batch.then, self._actor.forward(batch.then), noise[0])
            if len(noise) > 1:
                heads = self._actor.forward(batch.x)
        else:
            heads = self._actor.forward(batch.x)
            soft_value = self._soft_value(self._critics, batch.x, heads, noise[0])
            losses["vf_loss"] = self._regress("value", batch.now, soft_value)
            future = self._targets[0].forward(batch.then)[:, 0]
        target = batch.reward + model.gamma * batch.alive * future
        losses["qf_loss"] = self._regress("critics", np.hstack([batch.x, batch.u]), target)
        # One forward pass of the actor serves every sample until its parameters change.
        for index in range(1, len(noise), 2):
            losses["actor_loss"] = self._improve_actor(batch.x, self._sample(heads, noise[index]))
            if self._settings.autotune or index + 2 < len(noise):
                heads = self._actor.forward(batch.x)
            if self._settings.autotune:
                losses["alpha_loss"] = self._tune_alpha(self._sample(heads, noise[index + 1]))
        model.target += self._settings.tau * (model.groups[model.followed].values - model.target)
        return losses | {"alpha": self._alpha}

    @property
    def _alpha(self) -> float:
        if self._settings.autotune:
            return float(np.exp(self._model.groups["log_alpha"].values[0]))
        return self._settings.alpha

    def _step(self, group: str) -> None:
        self._model.groups[group].step(self._model.rates[group])

    def _sample(self, heads: Array, noise: Array) -> _Sample:
        m = noise.shape[1]
        actions = self._model.actions
        std_head = np.tanh(heads[:, m:])
        log_sigma = log_std(std_head)
        deviation = np.exp(log_sigma) * noise
        z = heads[:, :m] + deviation
        squashed = np.tanh(z)
        size = np.abs(z)
        # log(1 − tanh² z) = 2·(log 2 − |z| − log(1 + exp(−2|z|))), which stays finite where tanh rounds to 1.
        terms = 2 * (size + np.log1p(np.exp(-2 * size))) - noise * noise / 2 - log_sigma - np.log(actions.scale)
        log_density = (terms + _LOG_DENSITY_CONSTANT).sum(axis=1)
        return _Sample(actions.undo(squashed), log_density, squashed, deviation, std_head)

    def _soft_value(self, critics: list[Network], x: Array, heads: Array, noise: Array) -> Array:
        """min Q(x, a) − α·log π(a | x), for one draw of a."""
        sample = self._sample(heads, noise)
        return np.minimum(*_q_values(critics, x, sample.action)) - self._alpha * sample.log_density

    def _regress(self, group: str, inputs: Array, target: Array) -> float:
        """One step on the mean squared error of each of the group's networks. Returns the mean of those errors."""
        networks = self._networks[group]
        loss = 0.0
        for network in networks:
            error = network.forward(inputs)[:, 0] - target
            network.backward(2 / len(error) * error[:, None])
            loss += float(error @ error) / len(error)
        self._step(group)
        return loss / len(networks)

    def _improve_actor(self, x: Array, sample: _Sample) -> float:
        first, second = _q_values(self._critics, x, sample.action)
        # The minimum passes each row's gradient to one critic only.
        d_action = np.empty_like(sample.action)
        lower = first <= second
        for critic, rows in zip(self._critics, map(np.flatnonzero, (lower, ~lower)), strict=True):
            d_action[rows] = critic.input_gradient(rows, x.shape[1])
        alpha = self._alpha
        d_mean = 2 * alpha * sample.squashed - d_action * self._model.actions.scale * (1 - sample.squashed**2)
        d_std_head = (d_mean * sample.deviation - alpha) * LOG_STD_HALF_RANGE * (1 - sample.std_head**2)
        self._actor.backward(np.hstack([d_mean, d_std_head]) / len(x))
        self._step("actor")
        return float((alpha * sample.log_density - np.minimum(first, second)).mean())

    def _tune_alpha(self, sample: _Sample) -> float:
        log_alpha = self._model.groups["log_alpha"]
        log_alpha.gradient[0] = sample.action.shape[1] - sample.log_density.mean()
        loss = float(log_alpha.values[0] * log_alpha.gradient[0])
        self._step("log_alpha")
        return loss


def _q_values(critics: list[Network], x: Array, u: Array) -> list[Array]:
    inputs = np.hstack([x, u])
    return [critic.forward(inputs)[:, 0] for critic in critics]
