"""One SAC update, stated plainly in torch. It runs under `--cuda`, and the fast update is tested against it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, mse_loss, relu, softplus

from koopmanrl.core.arrays import Array
from koopmanrl.policies.gaussian import log_std
from koopmanrl.policies.layers import Layers
from koopmanrl.published.model import Batch, SacModel


def network(flat: Tensor, shape: tuple[int, int, int], x: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3 = Layers.of(flat, *shape)
    return linear(relu(linear(relu(linear(x, w1, b1)), w2, b2)), w3, b3)


def gaussian(flat: Tensor, shape: tuple[int, int, int], x: Tensor) -> torch.distributions.Normal:
    """The actor's distribution before squashing."""
    mean, spread = network(flat, shape, x).chunk(2, dim=1)
    return torch.distributions.Normal(mean, log_std(spread.tanh()).exp(), validate_args=False)


class AutogradUpdate:
    """Keeps its own copy of the model on `device`. The actor is copied back at every change, the rest by `store`."""

    def __init__(self, model: SacModel, device: str) -> None:
        self._model = model
        self._settings = model.settings
        self._device = device
        self._centre, self._scale, self._target = map(self._tensor, (*vars(model.actions).values(), model.target))
        self._groups = {name: self._tensor(group.values).requires_grad_() for name, group in model.groups.items()}
        self._adams = {name: torch.optim.Adam([flat], lr=model.rates[name]) for name, flat in self._groups.items()}
        for name, group in model.groups.items():
            self._adams[name].state[self._groups[name]] = {
                "step": torch.tensor(float(group.steps), dtype=torch.float64),
                "exp_avg": self._tensor(group.mean),
                "exp_avg_sq": self._tensor(group.square),
            }

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self._device)

    def store(self) -> None:
        """Bring the model up to date."""
        for name, flat in self._groups.items():
            adam = self._adams[name].state[flat]
            group = self._model.groups[name]
            for array, tensor in (
                (group.values, flat),
                (group.mean, adam["exp_avg"]),
                (group.square, adam["exp_avg_sq"]),
            ):
                array[:] = tensor.numpy(force=True)
            group.steps = int(adam["step"])
        self._model.target[:] = self._target.numpy(force=True)

    def __call__(self, batch: Batch, noise: Array) -> dict[str, float]:
        x, u, reward, alive, now, then = map(self._tensor, batch)
        draws = self._tensor(noise)
        groups = self._groups
        losses = {}

        if self._model.kind != "critics":
            with torch.no_grad():
                soft_value = self._soft_value(groups["critics"], x, draws[0])
            losses["vf_loss"] = self._descend("value", mse_loss(self._value(groups["value"], now), soft_value))

        with torch.no_grad():
            by_critics = self._model.kind == "critics"
            future = self._soft_value(self._target, then, draws[0]) if by_critics else self._value(self._target, then)
            target = reward + self._model.gamma * alive * future
        first, second = self._twins(groups["critics"], x, u)
        losses["qf_loss"] = self._descend("critics", mse_loss(first, target) + mse_loss(second, target)) / 2

        for index in range(1, len(draws), 2):
            losses["actor_loss"] = self._descend("actor", -self._soft_value(groups["critics"], x, draws[index]).mean())
            if self._settings.autotune:
                log_density = self._sample(x, draws[index + 1])[1].detach()
                losses["alpha_loss"] = self._descend(
                    "log_alpha", -(groups["log_alpha"] * (log_density - u.shape[1])).mean()
                )
        if len(draws) > 1:
            self._model.groups["actor"].values[:] = groups["actor"].numpy(force=True)

        self._target.lerp_(groups[self._model.followed].detach(), self._settings.tau)
        return losses | {"alpha": float(self._alpha)}

    @property
    def _alpha(self) -> Tensor | float:
        return self._groups["log_alpha"].detach().exp() if self._settings.autotune else self._settings.alpha

    def _descend(self, group: str, loss: Tensor) -> float:
        (self._groups[group].grad,) = torch.autograd.grad(loss, self._groups[group])
        self._adams[group].step()
        return loss.item()

    def _sample(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        normal = gaussian(self._groups["actor"], self._model.shapes["actor"][0], x)
        z = normal.loc + normal.scale * noise
        log_slope = self._scale.log() + 2 * (np.log(2) - z - softplus(-2 * z, threshold=50))
        return self._centre + self._scale * z.tanh(), (normal.log_prob(z) - log_slope).sum(dim=1)

    def _twins(self, flat: Tensor, x: Tensor, u: Tensor) -> list[Tensor]:
        return [
            network(half, self._model.shapes["critics"][0], torch.cat([x, u], dim=1))[:, 0] for half in flat.chunk(2)
        ]

    def _soft_value(self, critics: Tensor, x: Tensor, noise: Tensor) -> Tensor:
        action, log_density = self._sample(x, noise)
        return torch.minimum(*self._twins(critics, x, action)) - self._alpha * log_density

    def _value(self, flat: Tensor, features: Tensor) -> Tensor:
        return (
            features @ flat
            if self._model.kind == "koopman"
            else network(flat, self._model.shapes["value"][0], features)[:, 0]
        )
