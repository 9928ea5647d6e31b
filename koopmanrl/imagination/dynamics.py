"""A model's step as rollouts want it: in scaled units, batch last, with its noise, and with a backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.compiled import kernel
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.model import Model
from koopmanrl.models.region import require_defined

_NO_VARIANCE = 1e-30  # in place of zero, whose root has no gradient

# Writes the actions (m, batch) for the states (n, batch) at a step of a rollout.
Act = Callable[[Array, Array, int], None]


class Tape:
    """Room for imagined steps (steps, rows, batch), and for what their backward pass needs."""

    def __init__(self, dynamics: "Dynamics", steps: int, batch: int) -> None:
        self.states = np.zeros((steps + 1, dynamics.n, batch), dynamics.dtype)
        self.actions = np.zeros((steps, dynamics.m, batch), dynamics.dtype)
        self.noise = np.zeros((steps, dynamics.n * dynamics.noisy, batch), dynamics.dtype)
        self.scratch: list[Any] = []  # the dynamics' own, for each step or for all


class Dynamics:
    """z′ = clamp(f(z, a) + ε), for any model f, where ε is a resampled residual. `limits` (2, n) are scaled too."""

    def __init__(
        self, model: DynamicsModel, states: Standardiser, actions: Standardiser, limits: Array, dtype: np.dtype
    ) -> None:
        self.n = len(states.scale)
        self.m = len(actions.scale)
        self.dtype = dtype
        self.limits = np.ascontiguousarray(limits, dtype)
        self._model = model
        self._states = states
        self._actions = actions
        self.noisy = model.noise is not None
        if model.noise:
            samples = model.noise.samples  # delayed coordinates have none
            self._samples = np.pad(samples, ((0, 0), (0, self.n - samples.shape[1]))).astype(dtype)

    def rollout(self, act: Act, z: Array, steps: int, rng: np.random.Generator, copies: int = 1) -> Tape:
        """Imagine `steps` steps from z (n, batch). The batch's `copies` equal parts meet the same noise."""
        tape = self.tape(steps, z.shape[1])
        tape.states[0] = z
        self.draw_noise(tape, rng, copies)
        for t in range(steps):
            act(tape.states[t], tape.actions[t], t)
            self.step(tape, t)
        return tape

    def tape(self, steps: int, batch: int, backward: bool = False) -> Tape:
        return Tape(self, steps, batch)

    def draw_noise(self, tape: Tape, rng: np.random.Generator, copies: int = 1) -> None:
        """Fill the tape's noise. Each of the `copies` equal parts of the batch gets the same."""
        if self.noisy:
            steps, _, batch = tape.noise.shape
            picks = rng.integers(len(self._samples), size=(steps, batch // copies))
            tape.noise[:] = np.tile(self._samples.take(picks, axis=0).transpose(0, 2, 1), copies)

    def step(self, tape: Tape, t: int) -> None:
        """Fill the state t + 1 from the state and the action t."""
        x_next = self._model.step(self._states.undo(tape.states[t].T), self._actions.undo(tape.actions[t].T))
        if self.noisy:
            x_next = x_next + tape.noise[t].T
        tape.states[t + 1] = self._states(x_next).clip(*self.limits).T

    def backward(self, tape: Tape, t: int, d_z: Array, d_a: Array) -> None:
        """Turn `d_z` from the gradient at the state t + 1 into that at the state t, and add the action's to `d_a`."""
        z_next = tape.states[t + 1].T
        cotangent = d_z.T * ((z_next > self.limits[0]) & (z_next < self.limits[1])) / self._states.scale
        x = self._states.undo(tape.states[t].T)
        d_x, d_u = self._model.step_vjp(x, self._actions.undo(tape.actions[t].T), cotangent)
        d_z[:] = (d_x * self._states.scale).T
        d_a += (d_u * self._actions.scale).T


class TensorDynamics(Dynamics):
    """The same for a tensor, but quicker: z′ = clamp(z + Σ_k ψ_k(a)·Θ_k·φ(z) + √variance(z)·ε)."""

    def __init__(
        self, model: DynamicsModel, states: Standardiser, actions: Standardiser, limits: Array, dtype: np.dtype
    ) -> None:
        assert isinstance(model, Model)
        super().__init__(model, states, actions, limits, dtype)
        tensor = model.tensor
        noise = model.noise
        require_defined(tensor.state_dictionary, states.undo(limits))
        self._new_lift = partial(tensor.state_dictionary.batch_last, states, dtype)
        self.phi = self._new_lift()
        self.psi = tensor.action_dictionary.batch_last(actions, dtype)
        # Blocks of n rows: Θ for each action feature, and then the variance.
        blocks = model.readout.transpose(1, 2, 0).copy()
        blocks[0] -= tensor.decoder
        blocks /= states.scale[:, None]
        self._floor = np.full(self.n, _NO_VARIANCE, dtype)
        if noise is not None:
            monomials, measured = noise.coefficients.shape  # delayed coordinates only pass their values on
            variance = np.zeros_like(blocks[:1])
            unit = states.scale[:measured] ** 2
            variance[0, :measured, :monomials] = (noise.coefficients / unit).T
            blocks = np.concatenate([blocks, variance])
            self._floor[:measured] += noise.floor / unit
        self.matrix = blocks.reshape(-1, self.phi.size).astype(dtype)

    def tape(self, steps: int, batch: int, backward: bool = False) -> Tape:
        tape = Tape(self, steps, batch)
        for _ in range(steps if backward else 1):
            room = (np.zeros((rows, batch), self.dtype) for rows in (self.phi.size, self.psi.size, len(self.matrix)))
            tape.scratch.append((self._new_lift() if backward else self.phi, *room))
        return tape

    def step(self, tape: Tape, t: int) -> None:
        lift, phi, psi, heads = tape.scratch[t % len(tape.scratch)]
        z = tape.states[t]
        np.matmul(self.matrix, lift(z, phi), out=heads)
        _advance(z, heads, self.psi(tape.actions[t], psi), tape.noise[t], self._floor, self.limits, tape.states[t + 1])

    def backward(self, tape: Tape, t: int, d_z: Array, d_a: Array) -> None:
        lift, phi, psi, heads = tape.scratch[t]
        d_heads = np.empty_like(heads)
        d_psi = np.zeros(psi.shape, self.dtype)
        _advance_backward(tape.states[t + 1], heads, psi, tape.noise[t], self._floor, self.limits, d_z, d_heads, d_psi)
        lift.backward(tape.states[t], phi, self.matrix.T @ d_heads, d_z)
        self.psi.backward(tape.actions[t], psi, d_psi, d_a)


@kernel
def _advance(z: Array, heads: Array, psi: Array, noise: Array, floor: Array, limits: Array, out: Array) -> None:
    n, batch = z.shape
    for i in range(n):
        low = limits[0, i]
        high = limits[1, i]
        least = floor[i]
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
        low = limits[0, i]
        high = limits[1, i]
        least = floor[i]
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
