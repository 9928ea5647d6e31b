"""A model's step as rollouts want it: in scaled units, batch last, with its noise, and with a backward pass."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.compiled import kernel
from koopmanrl.models.model import Model

_NO_VARIANCE = 1e-30  # in place of zero, whose root has no slope


class Tape:
    """Room for `steps` imagined steps, and for what their backward pass needs."""

    def __init__(self, dynamics: "Dynamics", steps: int, batch: int, keep: bool, backward: bool = True) -> None:
        """With `keep`, every step's features stay; and unless `backward` is off, all that its gradient needs."""

        def room(count: int, rows: int) -> Array:
            return np.zeros((count, rows, batch), dynamics.dtype)

        self.states, self.actions = room(steps + 1, dynamics.n), room(steps, dynamics.m)
        self.noise = room(steps, dynamics.n if dynamics.noisy else 0)
        slots = steps if keep else 1
        self.phi, self.psi = room(slots, dynamics.phi.size), room(slots, dynamics.psi.size)
        self.heads = room(slots, len(dynamics.matrix))
        self.lifts = [dynamics.phi.twin() if keep and backward else dynamics.phi for _ in range(slots)]


class Dynamics:
    """z′ = clamp(z + Σ_k ψ_k(a)·Θ_k·φ(z) + √variance(z)·ε), where ε is a resampled residual."""

    def __init__(
        self, model: Model, states: Standardiser, actions: Standardiser, limits: Array, dtype: np.dtype
    ) -> None:
        """`limits` (2, n) are in the scaled units."""
        tensor, noise = model.tensor, model.noise
        self.n, self.m, self.dtype, self.noisy = len(states.scale), len(actions.scale), dtype, noise is not None
        self.phi = tensor.state_dictionary.batch_last(states, dtype)
        self.psi = tensor.action_dictionary.batch_last(actions, dtype)
        self.limits = np.ascontiguousarray(limits, dtype)
        # Blocks of n rows: Θ for each action feature, and then the variance.
        blocks = model.readout.transpose(1, 2, 0).copy()
        blocks[0] -= tensor.decoder
        blocks /= states.scale[:, None]
        self._floor = np.full(self.n, _NO_VARIANCE, dtype)
        if noise is not None:
            monomials, measured = noise.coefficients.shape  # delayed coordinates only pass their values on
            variance, unit = np.zeros_like(blocks[:1]), states.scale[:measured] ** 2
            variance[0, :measured, :monomials] = (noise.coefficients / unit).T
            blocks = np.concatenate([blocks, variance])
            self._floor[:measured] += noise.floor / unit
            self._samples = np.pad(noise.samples, ((0, 0), (0, self.n - measured))).astype(dtype)
        self.matrix = blocks.reshape(-1, self.phi.size).astype(dtype)

    def draw_noise(self, tape: Tape, rng: np.random.Generator, copies: int = 1) -> None:
        """Fill the tape's noise. Each of the `copies` equal parts of the batch gets the same."""
        if self.noisy:
            steps, _, batch = tape.noise.shape
            picks = rng.integers(len(self._samples), size=(steps, batch // copies))
            tape.noise[:] = np.tile(self._samples.take(picks, axis=0).transpose(0, 2, 1), copies)

    def step(self, tape: Tape, t: int) -> None:
        """Fill the state t + 1 from the state and the action t."""
        slot, z = t % len(tape.phi), tape.states[t]
        heads = np.matmul(self.matrix, tape.lifts[slot](z, tape.phi[slot]), out=tape.heads[slot])
        psi = self.psi(tape.actions[t], tape.psi[slot])
        _advance(z, heads, psi, tape.noise[t], self._floor, self.limits, tape.states[t + 1])

    def backward(self, tape: Tape, t: int, d_z: Array, d_a: Array) -> None:
        """Turn `d_z` from the gradient at the state t + 1 into that at the state t, and add the action's to `d_a`."""
        heads, psi = tape.heads[t], tape.psi[t]
        d_heads, d_psi = np.empty_like(heads), np.zeros(psi.shape, self.dtype)
        _advance_backward(tape.states[t + 1], heads, psi, tape.noise[t], self._floor, self.limits, d_z, d_heads, d_psi)
        tape.lifts[t].backward(tape.states[t], tape.phi[t], self.matrix.T @ d_heads, d_z)
        self.psi.backward(tape.actions[t], psi, d_psi, d_a)


@kernel
def _advance(z: Array, heads: Array, psi: Array, noise: Array, floor: Array, limits: Array, out: Array) -> None:
    n, batch = z.shape
    for i in range(n):
        low, high, least = limits[0, i], limits[1, i], floor[i]
        for b in range(batch):
            out[i, b] = heads[i, b]
        for k in range(1, len(psi)):
            for b in range(batch):
                out[i, b] += heads[k * n + i, b] * psi[k, b]
        if len(noise):
            for b in range(batch):
                out[i, b] += np.sqrt(max(heads[len(psi) * n + i, b], least)) * noise[i, b]
        for b in range(batch):
            value = z[i, b] + out[i, b]
            out[i, b] = low if value < low else high if value > high else value


@kernel
def _advance_backward(
    out: Array,
    heads: Array,
    psi: Array,
    noise: Array,
    floor: Array,
    limits: Array,
    d_z: Array,
    d_heads: Array,
    d_psi: Array,
) -> None:
    n, batch = out.shape
    for i in range(n):
        low, high, least = limits[0, i], limits[1, i], floor[i]
        for b in range(batch):
            d_z[i, b] *= (out[i, b] > low) & (out[i, b] < high)
        for k in range(len(psi)):
            for b in range(batch):
                d_heads[k * n + i, b] = d_z[i, b] * psi[k, b]
                d_psi[k, b] += d_z[i, b] * heads[k * n + i, b]
        if len(noise):
            for b in range(batch):
                variance = heads[len(psi) * n + i, b]
                root = np.sqrt(max(variance, least))
                d_heads[len(psi) * n + i, b] = d_z[i, b] * noise[i, b] * (variance > least) / (root + root)
