"""The latent model's parameters, and its simulation with the Jacobian in them. All is in scaled units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel

_DIVERGED = 1e3
_FARTHEST_START = 10.0  # from the mean, in the units of the latent states
_LEAST_VARIANCE = 1e-6  # of a latent state that nothing moves yet


@dataclass(frozen=True)
class StateSpace:
    """(y′, s′) = Σ_c matrix[:, c]·φ_i(s)·ψ_j(u) over the `pairs` (i, j), with φ = (1, s, sigmoid(layer·(1, s))).

    A run begins at s = `start`. While measurements are known, each adds gain·(y − ŷ) to the latent state s.
    """

    matrix: Array  # (n + order, pairs)
    layer: Array  # (units, 1 + order)
    gain: Array  # (order, n)
    pairs: Array  # (pairs, 2). The first are (1, s) times the constant ψ₀.
    start: Array  # (order,)

    @property
    def order(self) -> int:
        return len(self.gain)

    @property
    def n(self) -> int:
        return self.gain.shape[1]

    @cached_property
    def parameters(self) -> Array:
        return np.concatenate([self.matrix, self.layer, self.gain], axis=None)

    def with_parameters(self, flat: Array) -> StateSpace:
        matrix, layer, gain = np.split(flat, np.cumsum([self.matrix.size, self.layer.size]))
        matrix = matrix.reshape(self.matrix.shape)
        return replace(self, matrix=matrix, layer=layer.reshape(self.layer.shape), gain=gain.reshape(self.gain.shape))

    @property
    def nonlinear(self) -> Array:
        """Which of the parameters a linear model lacks."""
        feature, of_action = self.pairs.T
        columns = (feature > self.order) | (feature * of_action > 0)
        return np.r_[np.tile(columns, len(self.matrix)), np.ones(self.layer.size, bool), np.zeros(self.gain.size, bool)]

    def simulate(self, past: Array, psi: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """From measurements (runs, h, n) and action features (runs, h − 1 + T, |ψ|), the next (y, s): (runs, T, ·).

        With `weights` (runs, T, n), also the Jacobian of the weighted y: (runs·T·n, parameters).
        """
        runs, history, n = past.shape
        paths = np.empty((runs, psi.shape[1] - history + 1, len(self.matrix)))
        size = 0 if weights is None else len(self.parameters)
        jacobian = np.empty((*paths.shape[:2], n, size))
        parts = map(np.ascontiguousarray, (self.matrix, self.layer, self.gain, self.pairs, self.start, past, psi))
        _simulate(*parts, paths if weights is None else weights, paths, jacobian)
        return paths, jacobian.reshape(paths[..., :n].size, size)

    def whitened(self, latent: Array) -> StateSpace:
        """The same model, in a basis in which these latent states (rows, order) are standardised and uncorrelated."""
        mean = latent.mean(axis=0)
        way = (mean - self.start) / _FARTHEST_START  # a state that only leaves its start would else be blown up
        root = np.linalg.cholesky(np.cov(latent.T) + np.outer(way, way) + _LEAST_VARIANCE * np.eye(self.order))
        change = np.block([[np.eye(1, 1 + self.order)], [mean[:, None], root]])  # to the old (1, s) from the new
        matrix = self.matrix.copy()
        feature, of_action = self.pairs.T
        for j in of_action[feature == 1]:
            columns = (of_action == j) & (feature <= self.order)
            matrix[:, columns] = matrix[:, columns] @ change
        matrix[self.n :, 0] -= mean
        matrix[self.n :] = np.linalg.solve(root, matrix[self.n :])
        gain, start = (np.linalg.solve(root, each) for each in (self.gain, self.start - mean))
        return StateSpace(matrix, self.layer @ change, gain, self.pairs, start)

    def with_units(self, layer: Array, actions: int) -> StateSpace:
        """With more sigmoids, and with all features times the first few action features. The new terms are zero."""
        layer = np.vstack([self.layer, layer])
        wanted = [[i, j] for j in range(1 + actions) for i in range(1 + self.order + len(layer))]
        pairs = self.pairs.tolist()
        pairs += [pair for pair in wanted if pair not in pairs]
        matrix = np.pad(self.matrix, ((0, 0), (0, len(pairs) - len(self.pairs))))
        return replace(self, matrix=matrix, layer=layer, pairs=np.array(pairs))


@kernel
def _simulate(
    matrix: Array,
    layer: Array,
    gain: Array,
    pairs: Array,
    start: Array,
    past: Array,
    psi: Array,
    weights: Array,
    paths: Array,
    jacobian: Array,
) -> None:
    """The sensitivities of z = (y, s) to the parameters are carried forward beside it."""
    order, n = gain.shape
    history = len(past[0])
    size = jacobian.shape[3]
    phi = np.ones(1 + order + len(layer))
    d_phi = np.empty_like(phi)
    slopes = np.empty(len(layer))
    terms = np.empty(len(pairs))
    following = np.empty((n + order, size))
    for run in range(len(past)):
        z = np.concatenate((np.zeros(n), start))
        sensitivities = np.zeros_like(following)
        for t in range(psi.shape[1]):
            for j in range(n if t < history else 0):
                innovation = past[run, t, j] - z[j]
                for i in range(order):
                    z[n + i] += gain[i, j] * innovation
                    if size:
                        sensitivities[n + i] -= gain[i, j] * sensitivities[j]
                        sensitivities[n + i, matrix.size + layer.size + i * n + j] += innovation
            for i in range(order):
                phi[1 + i] = z[n + i]
            for k in range(len(layer)):
                v = 0.0
                for i in range(1 + order):
                    v += layer[k, i] * phi[i]
                inverse = 1 / np.sqrt(1 + v * v)
                phi[1 + order + k] = v * inverse
                slopes[k] = inverse**3
            for c in range(len(pairs)):
                terms[c] = phi[pairs[c, 0]] * psi[run, t, pairs[c, 1]]
            for r in range(n + order):
                v = 0.0
                for c in range(len(pairs)):
                    v += matrix[r, c] * terms[c]
                z[r] = min(max(v, -_DIVERGED), _DIVERGED)
                if not size:
                    continue
                row = following[r]
                row[:] = 0
                d_phi[:] = 0
                for c in range(len(pairs)):
                    row[r * len(pairs) + c] = terms[c]
                    d_phi[pairs[c, 0]] += matrix[r, c] * psi[run, t, pairs[c, 1]]
                for k in range(len(layer)):
                    d_v = d_phi[1 + order + k] * slopes[k]
                    for i in range(1 + order):
                        row[matrix.size + k * (1 + order) + i] = d_v * phi[i]
                        d_phi[i] += d_v * layer[k, i]
                for i in range(order):
                    factor = d_phi[1 + i]
                    source = sensitivities[n + i]
                    for q in range(size):
                        row[q] += factor * source[q]
            sensitivities, following = following, sensitivities
            step = t - history + 1
            if step >= 0:
                for r in range(n + order):
                    paths[run, step, r] = z[r]
                for j in range(n):
                    for q in range(size):
                        jacobian[run, step, j, q] = weights[run, step, j] * sensitivities[j, q]
