"""The default actor inside the model, batch last, with its backward pass written out."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.policies.residual import LINEAR_LIMIT, ResidualPolicy, Weights, activation

# Deep in saturation no gradient reaches the actor, and it would never come back. So going there has a price.
SATURATED = 1.5
SATURATION_PRICE = 0.01
_ONE = np.float32(1)  # a plain 1 would turn float32 arithmetic into float64


class Actor:
    """Reads the flat `parameters` as they are at each `begin`, and remembers `slots` steps for the backward pass.

    Biases ride in the products, on a row of ones under each layer's input. The network's input is the first block of
    rows of one array and its second hidden layer the last, so that one product gives the whole correction.
    """

    def __init__(self, env: ModelEnv, policy: ResidualPolicy, parameters: Array, slots: int, batch: int) -> None:
        n = env.n
        m = env.m
        hidden = policy.hidden_size
        dtype = env.dtype
        self._sizes = (n, hidden, m)
        self.weights = Weights.of(parameters, n, hidden, m)
        self._rest = env.states(policy.units.centre)[:, None].astype(dtype)
        self._feedback = np.column_stack([-policy.gain, policy.bias])
        self._reach = policy.reach[:, None]

        def room(rows: int, fill: float = 0) -> Array:
            return np.full((slots, rows, batch), fill, dtype)

        self._outer = room(n + 1 + hidden, 1)  # (e, 1, h₂)
        self._inner = room(hidden + 1, 1)  # (h₁, 1)
        self._slope1 = room(hidden)
        self._slope2 = room(hidden)
        self._heads = room(2 * m)
        self._noise = room(m)
        self._limit = dtype.type(LINEAR_LIMIT)
        self._base = room(m)  # 1 + y⁸
        self.begin()

    def begin(self, noise: Array | None = None) -> None:
        """Take up the current parameters, and standard normal `noise` (slots, m, batch) to sample with."""
        (w1, b1, w2, b2, w3, b3), linear, log_std = self.weights
        dtype = self._outer.dtype
        self._first = np.column_stack([w1, b1]).astype(dtype)
        self._second = np.column_stack([w2, b2]).astype(dtype)
        self._h1, self._s1 = _at_rest(b1)
        self._h2, self._s2 = _at_rest(w2 @ self._h1 + b2)
        correction = self._reach * np.column_stack([linear, b3 - w3 @ self._h2, w3])
        self._last = np.vstack([np.pad(self._feedback, ((0, 0), (0, len(b2)))), correction]).astype(dtype)
        self._noise[:] = 0 if noise is None else self._reach * np.exp(log_std)[:, None] * noise

    def __call__(self, z: Array, a: Array, t: int) -> None:
        n = self._sizes[0]
        slot = t % len(self._outer)
        outer = self._outer[slot]
        inner = self._inner[slot]
        np.subtract(z, self._rest, out=outer[:n])
        _activate(np.matmul(self._first, outer[: n + 1], out=self._slope1[slot]), inner)
        _activate(np.matmul(self._second, inner, out=self._slope2[slot]), outer[n + 1 :])
        _squash(
            np.matmul(self._last, outer, out=self._heads[slot]), self._noise[slot], self._limit, a, self._base[slot]
        )

    def penalty(self, alpha: float) -> Array:
        """(slots, batch): −α times each action's entropy, up to a constant, plus the price of deep saturation."""
        entropy = self.weights.log_std.sum() - 1.125 * np.log(self._base).sum(axis=1)
        excess = np.maximum(np.abs(self._heads[:, self._sizes[2] :]) - SATURATED, 0)
        return SATURATION_PRICE * (excess * excess).sum(axis=1) - alpha * entropy

    def backward(self, t: int, d_a: Array, share: Array, alpha: float, d_z: Array) -> None:
        """Add to `d_z` what passes back through step t, whose penalty counts with `share`.

        The step's slopes and heads become their gradients.
        """
        n = self._sizes[0]
        numbers = np.array([LINEAR_LIMIT, 9 * alpha, SATURATED, 2 * SATURATION_PRICE], d_a.dtype)
        _squash_backward(self._heads[t], self._base[t], d_a, share, numbers)
        d_outer = self._last.T @ self._heads[t]
        self._slope2[t] *= d_outer[n + 1 :]
        self._slope1[t] *= self._second[:, :-1].T @ self._slope2[t]
        d_z += d_outer[:n]
        d_z += self._first[:, :n].T @ self._slope1[t]

    def gradient(self, flat: Array, d_entropy: float) -> None:
        """Fill `flat`, once `backward` has run on every step. `d_entropy` is the sum of theirs."""
        n, _, m = self._sizes
        (w1, b1, w2, b2, w3, b3), linear, log_std = Weights.of(flat, *self._sizes)

        def total(gradients: Array, inputs: Array) -> Array:
            return (gradients @ inputs.transpose(0, 2, 1)).sum(axis=0)

        first = total(self._slope1, self._outer[:, : n + 1])
        second = total(self._slope2, self._inner)
        last = self._reach * total(self._heads[:, m:], self._outer)
        linear[:] = last[:, :n]
        b3[:] = last[:, n]
        # The share of −f(0).
        d2 = -(b3 @ self.weights.layers.w3) * self._s2
        w3[:] = last[:, n + 1 :] - np.outer(b3, self._h2)
        w2[:] = second[:, :-1] + np.outer(d2, self._h1)
        b2[:] = second[:, -1] + d2
        w1[:] = first[:, :-1]
        b1[:] = first[:, -1] + (d2 @ self.weights.layers.w2) * self._s1
        log_std[:] = (self._heads[:, m:] * self._noise).sum(axis=(0, 2)) + d_entropy


def _at_rest(v: Array) -> tuple[Array, Array]:
    return activation(v), (v * v + 1) ** -1.5


@kernel
def _activate(v: Array, out: Array) -> None:
    """out = activation(v), and v becomes its slope."""
    for i in range(len(v)):
        for b in range(v.shape[1]):
            shrink = _ONE / np.sqrt(v[i, b] * v[i, b] + _ONE)
            out[i, b] = v[i, b] * shrink
            v[i, b] = shrink * shrink * shrink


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
def _squash_backward(heads: Array, base: Array, d_a: Array, share: Array, numbers: Array) -> None:
    m = len(d_a)
    limit = numbers[0]
    entropy = numbers[1]
    saturated = numbers[2]
    price = numbers[3]
    for i in range(m):
        for b in range(len(share)):
            y = heads[m + i, b]
            root = np.sqrt(np.sqrt(np.sqrt(base[i, b])))
            d_y = (d_a[i, b] / root + share[b] * entropy * y * (y * y * y) * (y * y * y)) / base[i, b]
            d_y += share[b] * price * (y - min(max(y, -saturated), saturated))
            heads[i, b] = d_y * (abs(heads[i, b]) < limit)
            heads[m + i, b] = d_y
