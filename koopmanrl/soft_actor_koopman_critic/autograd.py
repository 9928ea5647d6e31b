"""The default critic, stated plainly in torch. It runs under `--cuda`, and the fast one is tested against it."""

import numpy as np
import torch
from torch import Tensor

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.learning.value_fit import ScaledValue
from koopmanrl.learning.world import World
from koopmanrl.models.dynamics import Tape
from koopmanrl.policies.residual import LINEAR_LIMIT, ResidualPolicy, Weights, activation, squash
from koopmanrl.sac.adam import Parameters
from koopmanrl.soft_actor_koopman_critic.actor import SATURATED, SATURATION_PRICE


class AutogradCritic:
    """A row is a sample here, and dictionaries read states and actions in their original units."""

    def __init__(
        self, world: World, policy: ResidualPolicy, parameters: Parameters, steps: int, batch: int, device: str = "cuda"
    ) -> None:
        self._world, self._policy, self._parameters, self._device = world, policy, parameters, device
        self.tape = Tape(world.dynamics, steps, batch, keep=False)  # for its noise

    def _tensor(self, array: object) -> Tensor:
        return torch.tensor(np.array(array, self._world.dtype), device=self._device)

    def _features(self, dictionary: Dictionary, z: Tensor, units: Standardiser) -> Tensor:
        """Of the points whose coordinates in `units` are z."""
        parts = []
        for part in dictionary.split():
            assert isinstance(part, Monomials | Gaussians | Fourier) and part.scale is not None
            v = z * self._tensor(units.scale / part.scale) + self._tensor(part.scaled(units.centre))
            if isinstance(part, Monomials):
                parts.append((v[:, None] ** self._tensor(part.exponents(v.shape[1]))).prod(dim=2))
            elif isinstance(part, Gaussians):
                squares = ((v[:, None] - self._tensor(part.centres)) ** 2).sum(dim=2)
                parts.append(torch.exp(-squares / (2 * self._tensor(part.width) ** 2)))
            else:
                angle = torch.cat([k * v for k in range(1, part.order + 1)], dim=1)
                parts += [angle.sin(), angle.cos()]
        return torch.cat(parts, dim=1)

    def _form(self, matrix: Array, *parts: Tensor) -> Tensor:
        v = torch.cat([torch.ones_like(parts[0][:, :1]), *parts], dim=1)
        return (v @ self._tensor(matrix) * v).sum(dim=1)

    def _act(self, flat: Tensor, z: Tensor, noise: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
        """The action, and what its entropy and saturation add to the cost."""
        world, policy = self._world, self._policy
        (w1, b1, w2, b2, w3, b3), linear, log_std = Weights.of(flat, world.n, policy.hidden_size, world.m)
        e = z - self._tensor(world.states(policy.units.centre))

        def f(points: Tensor) -> Tensor:
            return activation(activation(points @ w1.T + b1) @ w2.T + b2) @ w3.T

        law = (self._tensor(policy.bias) - e @ self._tensor(policy.gain).T).clamp(-LINEAR_LIMIT, LINEAR_LIMIT)
        y = law + self._tensor(policy.reach) * (f(e) - f(0 * e) + e @ linear.T + b3 + log_std.exp() * noise)
        entropy = (log_std - 9 / 8 * torch.log1p(y**8)).sum(dim=1)
        return squash(y), SATURATION_PRICE * ((y.abs() - SATURATED).relu() ** 2).sum(dim=1) - alpha * entropy

    def _step(self, z: Tensor, a: Tensor, noise: Tensor) -> Tensor:
        world, dynamics = self._world, self._world.dynamics
        heads = self._features(world.tensor.state_dictionary, z, world.states) @ self._tensor(dynamics.matrix).T
        psi, heads = (
            self._features(world.tensor.action_dictionary, a, world.actions),
            heads.reshape(len(z), -1, world.n),
        )
        z = z + (psi[:, :, None] * heads[:, : psi.shape[1]]).sum(dim=1)
        if dynamics.noisy:
            z = z + torch.maximum(heads[:, -1], self._tensor(dynamics.floor)).sqrt() * noise
        return z.clamp(*self._tensor(dynamics.limits))

    def __call__(self, value: ScaledValue, z: Array, weight: Array, noise: Array, alpha: float) -> float:
        world, objective = self._world, self._world.objective
        flat, state, share = (
            self._tensor(self._parameters.values).requires_grad_(),
            self._tensor(z.T),
            self._tensor(weight),
        )
        loss = torch.zeros((), dtype=flat.dtype, device=self._device)
        for action_noise, state_noise in zip(self._tensor(noise), self._tensor(self.tape.noise), strict=True):
            action, cost = self._act(flat, state, action_noise.T, alpha)
            cost = cost + self._form(objective.matrix, state, action)
            if world.cost.bumps is not None:
                cost = (
                    cost
                    + self._features(world.cost.bumps, state, world.states)
                    @ self._tensor(world.cost.weights)
                    / objective.scale
                )
            state = self._step(state, action, state_noise.T)
            alive: Tensor | float = 1.0
            if objective.hazard is not None:
                alive = torch.sigmoid(-self._form(objective.hazard, state))
                cost = cost + objective.offset + (1 - alive) * objective.ending
            loss, share = loss + share @ cost, share * alive * world.discount
        loss = loss + share @ self._features(value.value.dictionary, state, world.states) @ self._tensor(value.weights)
        self._parameters.gradient[:] = torch.autograd.grad(loss, flat)[0].numpy(force=True)
        return loss.item()
