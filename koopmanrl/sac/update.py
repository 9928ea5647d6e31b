"""One SAC update with its gradients derived by hand. `autograd.py` is the plain statement of the same update."""

import math
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.policies.gaussian import LOG_STD_HALF_RANGE, log_std
from koopmanrl.sac.model import Batch, SacModel
from koopmanrl.sac.network import Network, buffers

LOG_DENSITY_CONSTANT = -0.5 * math.log(2 * math.pi) - 2 * math.log(2)


class _Sample(NamedTuple):
    action: Array
    log_density: Array
    squashed: Array  # the action in [−1, 1]
    deviation: Array  # σ·ε
    spread: Array  # tanh of the network's output for σ


class FastUpdate:
    """Changes the model's arrays in place."""

    def __init__(self, model: SacModel) -> None:
        self._model, self._settings, rows = model, model.settings, model.settings.batch_size

        work = buffers(8, rows, model.settings.hidden_size, model.target.dtype)
        actor_work, critic_work = work[:2] + work[6:], [work[2:4] + work[6:], work[4:]]

        def networks(values: Array, gradient: Array, shape: tuple[int, int, int], count: int) -> list[Network]:
            parts = zip(np.split(values, count), np.split(gradient, count), critic_work, strict=False)
            return [Network(part, its_gradient, shape, its_work) for part, its_gradient, its_work in parts]

        actor, critics = model.groups["actor"], model.groups["critics"]
        self._actor = Network(actor.values, actor.gradient, model.actor_shape, actor_work)
        self._critics = networks(critics.values, critics.gradient, model.critic_shape, 2)
        if model.kind == "critics":
            self._targets = networks(model.target, critics.gradient, model.critic_shape, 2)
        elif model.kind == "network":
            value = model.groups["value"]
            (self._value,) = networks(value.values, value.gradient, model.value_shape, 1)
            self._targets = networks(model.target, value.gradient, model.value_shape, 1)

    def store(self) -> None:
        """The model is always up to date."""

    def __call__(self, batch: Batch, noise: Array) -> dict[str, float]:
        """`noise` is (1 + 2·actor updates, rows, m), standard normal. Returns the losses."""
        model, losses = self._model, {}
        if model.kind == "critics":
            sample = self._sample(self._actor.forward(batch.then), noise[0])
            future = np.minimum(*_both(self._targets, batch.then, sample.action)) - self._alpha * sample.log_density
            heads = self._actor.forward(batch.x) if len(noise) > 1 else None
        else:
            heads = self._actor.forward(batch.x)
            losses["vf_loss"] = self._fit_value(batch, self._sample(heads, noise[0]))
            future = (
                batch.then @ model.target if model.kind == "koopman" else self._targets[0].forward(batch.then)[:, 0]
            )
        losses["qf_loss"] = self._fit_critics(batch, batch.reward + model.gamma * batch.alive * future)
        # One forward pass of the actor serves every sample until its parameters change.
        for index in range(1, len(noise), 2):
            assert heads is not None
            losses["actor_loss"] = self._improve_actor(batch.x, self._sample(heads, noise[index]))
            if self._settings.autotune or index + 2 < len(noise):
                heads = self._actor.forward(batch.x)
            if self._settings.autotune:
                losses["alpha_loss"] = self._tune_alpha(self._sample(heads, noise[index + 1]))
        model.target += self._settings.tau * (model.groups[model.followed].values - model.target)
        return losses | {"alpha": self._alpha}

    @property
    def _alpha(self) -> float:
        return (
            float(np.exp(self._model.groups["log_alpha"].values[0]))
            if self._settings.autotune
            else self._settings.alpha
        )

    def _step(self, group: str) -> None:
        self._model.groups[group].step(self._model.rates[group])

    def _sample(self, heads: Array, noise: Array) -> _Sample:
        m, actions = noise.shape[1], self._model.actions
        spread = np.tanh(heads[:, m:])
        log_sigma = log_std(spread)
        deviation = np.exp(log_sigma) * noise
        z = heads[:, :m] + deviation
        squashed, size = np.tanh(z), np.abs(z)
        # log(1 − tanh² z) = 2·(log 2 − |z| − log(1 + exp(−2|z|))), which stays finite where tanh rounds to 1.
        terms = 2 * (size + np.log1p(np.exp(-2 * size))) - noise * noise / 2 - log_sigma - np.log(actions.scale)
        return _Sample(actions.undo(squashed), (terms + LOG_DENSITY_CONSTANT).sum(axis=1), squashed, deviation, spread)

    def _fit_value(self, batch: Batch, sample: _Sample) -> float:
        target = np.minimum(*_both(self._critics, batch.x, sample.action)) - self._alpha * sample.log_density
        value = self._model.groups["value"]
        if self._model.kind == "koopman":
            error = batch.now @ value.values - target
            value.gradient[:] = (2 / len(error) * error) @ batch.now
        else:
            error = self._value.forward(batch.now)[:, 0] - target
            self._value.backward(2 / len(error) * error[:, None])
        self._step("value")
        return float(error @ error) / len(error)

    def _fit_critics(self, batch: Batch, target: Array) -> float:
        inputs, loss = np.concatenate([batch.x, batch.u], axis=1), 0.0
        for critic in self._critics:
            error = critic.forward(inputs)[:, 0] - target
            critic.backward(2 / len(error) * error[:, None])
            loss += float(error @ error) / len(error)
        self._step("critics")
        return loss / 2

    def _improve_actor(self, x: Array, sample: _Sample) -> float:
        first, second = _both(self._critics, x, sample.action)
        # The minimum passes each row's gradient to one critic only.
        slope, lower = np.empty_like(sample.action), first <= second
        for critic, rows in zip(self._critics, (np.flatnonzero(lower), np.flatnonzero(~lower)), strict=True):
            slope[rows] = critic.input_gradient(rows, x.shape[1])
        alpha, squashed = self._alpha, sample.squashed
        d_mean = 2 * alpha * squashed - slope * self._model.actions.scale * (1 - squashed * squashed)
        d_spread = (d_mean * sample.deviation - alpha) * LOG_STD_HALF_RANGE * (1 - sample.spread * sample.spread)
        self._actor.backward(np.concatenate([d_mean, d_spread], axis=1) / len(x))
        self._step("actor")
        return float((alpha * sample.log_density - np.minimum(first, second)).mean())

    def _tune_alpha(self, sample: _Sample) -> float:
        log_alpha = self._model.groups["log_alpha"]
        log_alpha.gradient[0] = sample.action.shape[1] - sample.log_density.mean()
        loss = float(log_alpha.values[0] * log_alpha.gradient[0])
        self._step("log_alpha")
        return loss


def _both(critics: list[Network], x: Array, u: Array) -> list[Array]:
    inputs = np.concatenate([x, u], axis=1)
    return [critic.forward(inputs)[:, 0] for critic in critics]
