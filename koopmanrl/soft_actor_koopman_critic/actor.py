"""The default actor inside the model, batch last, with its backward pass written out."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.networks.passes import Activation, Passes, Weights
from koopmanrl.policies.residual import LINEAR_LIMIT, ResidualPolicy

BOUNDED = Activation(bounded=True)
_ONE = np.float32(1)  # a plain 1 would turn float32 arithmetic into float64
_NINE = np.float32(9)  # squash′(y) = (1 + y⁸)^(−9/8)


class Actor:
    """It remembers so many `steps` for the backward pass. Each is a member of one `Passes`, with the same weights."""

    def __init__(self, env: ModelEnv, policy: ResidualPolicy, steps: int, batch: int) -> None:
        self._weights = Weights(*(np.zeros((1, *part.shape), env.dtype) for part in policy.layers))
        repeated = Weights(*(np.broadcast_to(part, (steps, *part.shape[1:])) for part in self._weights))
        self._passes = Passes(repeated, BOUNDED, batch)
        self._steps = [self._passes.member(t) for t in range(steps)]
        self._at_equilibrium = Passes(self._weights, BOUNDED, 1)
        self._equilibrium = env.states(policy.centre)[:, None].astype(env.dtype)
        self._heads = np.zeros((steps, 2 * env.m, batch), env.dtype)  # the linear feedback, and the correction
        self._noise, self._base = np.zeros((2, steps, env.m, batch), env.dtype)
        self._limit = env.dtype.type(LINEAR_LIMIT)
        self.begin(policy, 0.0)

    def begin(self, policy: ResidualPolicy, noise: Array | float) -> None:
        """Take up the policy's weights, and standard normal `noise` (steps, m, batch) to sample with."""
        self._policy = policy
        self._weights.first[:] = policy.first
        self._weights.second[:] = policy.second
        self._weights.last[:] = policy.reach[:, None] * policy.last
        feedback = np.c_[policy.bias, -policy.gain, np.zeros((len(policy.gain), len(policy.second)))]
        self._readout = np.vstack([feedback, policy.readout], dtype=self._heads.dtype)
        self._noise[:] = (policy.reach * np.exp(policy.log_std))[:, None] * noise

    def __call__(self, z: Array, a: Array, t: int) -> None:
        t %= len(self._steps)
        heads = np.matmul(self._readout, self._steps[t].lift(z - self._equilibrium)[0], out=self._heads[t])
        _squash(heads, self._noise[t], self._limit, a, self._base[t])

    def entropy(self) -> Array:
        """(steps, batch): of each action, up to a constant."""
        return self._policy.log_std.sum() - 1.125 * np.log(self._base).sum(axis=1)

    def backward(self, t: int, d_a: Array, price: Array, d_z: Array) -> None:
        """Add to `d_z` what passes back through step t, where entropy lowers the loss at this `price` (batch,).

        The step's heads become their gradients.
        """
        _squash_backward(self._heads[t], self._base[t], d_a, price, self._limit)
        d_z += self._steps[t].lift_gradient(self._readout.T @ self._heads[t : t + 1])[0]

    def gradient(self) -> tuple[Weights, Array]:
        """In the policy's layers, and through the noise in its log σ, once `backward` has run on every step."""
        n = len(self._equilibrium)
        d_y = self._heads[:, len(self._policy.gain) :]
        along = self._passes.gradient_after_backward(d_y)
        # The share of −h(0), in which the last bias has no part.
        self._at_equilibrium.lift(np.zeros((n, 1)))
        offset = self._at_equilibrium.weight_gradient(d_y.sum(axis=(0, 2))[None, :, None])
        offset.last[..., 0] = 0
        gradient = Weights(*(each.sum(axis=0) - at_zero for each, at_zero in zip(along, offset, strict=True)))
        gradient.last[:] *= self._policy.reach[:, None]
        return gradient, (d_y * self._noise).sum(axis=(0, 2))


@kernel
def _squash(heads: Array, noise: Array, limit: float, a: Array, base: Array) -> None:
    """The heads are the linear feedback and the correction. The latter becomes their sum y, and `base` 1 + y⁸."""
    m = len(a)
    far = limit * np.float32(800)
    for i in range(m):
        for b in range(a.shape[1]):
            y = min(max(heads[i, b], -limit), limit) + heads[m + i, b] + noise[i, b]
            y = far if y > far else -far if y < -far else y
            heads[m + i, b] = y
            base[i, b] = _ONE + (y * y * y * y) * (y * y * y * y)
            a[i, b] = y / np.sqrt(np.sqrt(np.sqrt(base[i, b])))


@kernel
def _squash_backward(heads: Array, base: Array, d_a: Array, price: Array, limit: float) -> None:
    m = len(d_a)
    for i in range(m):
        for b in range(len(price)):
            y = heads[m + i, b]
            root = np.sqrt(np.sqrt(np.sqrt(base[i, b])))
            d_y = (d_a[i, b] / root + _NINE * price[b] * y * (y * y * y) * (y * y * y)) / base[i, b]
            heads[i, b] = d_y * (abs(heads[i, b]) < limit)
            heads[m + i, b] = d_y
