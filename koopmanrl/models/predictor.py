"""A model as predictive control reads it: the next measured states and their slopes, in scaled units."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, clip
from koopmanrl.core.storage import State
from koopmanrl.models.model import Model

_FLOAT = np.dtype(np.float64)
_DIVERGED = 1e6
_STIFFNESS = 1e4  # of staying steady, against nearness to a target
_PULL = 1e-5  # towards the last row, which settles what the target leaves open
_ROUNDS = 30
_LONGEST_ROUND = 1.0
_CONVERGED = 1e-9


class Predictor:
    """A row of a run is its n states and then the model's inputs, in `units`. The first states are `measured`, and
    any others are latent.

    A step reads the model's z and its inputs, which lie `lags` rows back in the `columns`. Beyond the `box`
    (2, columns) that the data covers, it goes on in a straight line, so no forecast overflows and no gain turns over.
    """

    def __init__(self, model: Model, dead_time: Array, units: Standardiser, box: Array) -> None:
        """`model` has no dead time itself."""
        self.model = model
        self.dead_time = dead_time
        self.units = units
        self.box = box
        self.measured, inputs = model.sizes
        h = model.delays
        n = self.n = self.measured + model.latent_states
        self.width = self.n + inputs
        self.shown = np.r_[: self.measured, n : self.width]  # the columns that a log has
        input_lags = np.r_[1:h, 0][:, None] + dead_time
        self.lags = np.r_[np.repeat(np.arange(h), n), input_lags.ravel()]
        self.columns = np.r_[np.tile(np.arange(n), h), np.tile(np.arange(n, self.width), h)]
        self._low, self._high = box[:, self.columns, None]
        self._spread = np.eye(self.width)[self.columns]  # from a steady row to what a step reads
        of_z, of_inputs = (
            Standardiser(units.centre[part], units.scale[part]) for part in np.split(self.columns, [-inputs])
        )
        self._phi = model.tensor.state_dictionary.batch_last(of_z, _FLOAT)
        self._psi = model.tensor.action_dictionary.batch_last(of_inputs, _FLOAT)
        self._take(self.weights_of(model.readout))

    @classmethod
    def of(cls, model: Model, units: Standardiser, box: Array) -> Predictor:
        """From a model that may have a dead time, and the `units` and the `box` of its log's columns."""
        n, inputs = model.sizes
        latent = [n] * model.latent_states  # which have units of their own, and need no box
        units = Standardiser(np.insert(units.centre, latent, 0), np.insert(units.scale, latent, 1))
        box = np.insert(box, latent, np.outer([-_DIVERGED, _DIVERGED], np.ones(len(latent))), axis=1)
        return cls(replace(model.prompt or model, noise=None), np.array(model.dead_time or [0] * inputs), units, box)

    def weights_of(self, readout: Array) -> Array:
        weights = readout[:, :, : self.n].transpose(2, 0, 1).copy()
        weights[:, 0, 0] -= self.units.centre[: self.n]
        return weights / self.units.scale[: self.n, None, None]

    def _take(self, weights: Array) -> None:
        self.weights = weights  # (n, |φ|, |ψ|)
        self._linear: tuple[Array, Array] | None = None
        if self._phi.size + self._psi.size == 2 + len(self.lags) and not self.weights[:, 1:, 1:].any():
            self._linear = self.tangents(np.zeros((len(self.lags), 1)))

    @property
    def linear(self) -> bool:
        return self._linear is not None

    def tangents(self, points: Array) -> tuple[Array, Array]:
        """Offsets (n, batch) and slopes (n, reads, batch) of the step at points (reads, batch).

        Those of a linear model have a batch of one.
        """
        if self._linear:
            return self._linear
        points = clip(points, self._low, self._high)
        inputs = self.width - self.n
        z = points[:-inputs]
        u = points[-inputs:]
        phi = self._phi(z)
        psi = self._psi(u)
        slopes = np.zeros((self.n, *points.shape))
        d_phi = self.weights @ psi
        d_psi = self.weights.swapaxes(1, 2) @ phi
        values = np.vecdot(d_psi.mT, psi.T)
        for i in range(self.n):
            self._phi.backward(z, phi, d_phi[i], slopes[i, :-inputs])
            self._psi.backward(u, psi, d_psi[i], slopes[i, -inputs:])
        return values - np.vecdot(slopes.mT, points.T), slopes

    def with_weights(self, weights: Array) -> Predictor:
        """Another plant on the same dictionaries. It is for simulation: `model` stays this one's."""
        other = copy(self)
        Predictor._take(other, weights)
        return other

    def with_curves_continued(self, share: float) -> Predictor:
        """Another plant, whose curves in the inputs go on beyond the box, by this share of its width."""
        box = self.box + share * np.ptp(self.box, axis=0) * (np.arange(self.width) >= self.n) * [[-1], [1]]
        return Predictor(self.model, self.dead_time, self.units, box).with_weights(self.weights)

    def step(self, points: Array) -> Array:
        """(reads, batch) -> (n, batch)."""
        offsets, slopes = self.tangents(np.ascontiguousarray(points))
        return offsets + (slopes * points).sum(axis=1)

    def jacobian_at(self, row: Array) -> Array:
        """(n, reads), having stayed at this row."""
        return self.tangents(row[self.columns, None])[1][..., 0]

    def taps_at(self, row: Array) -> Array:
        """(lags, n, columns): the same slopes, by how many rows lie between a cause and the state that it moves."""
        taps = np.zeros((self.lags.max() + 2, self.n, self.width))
        taps[self.lags + 1, :, self.columns] = self.jacobian_at(row).T
        return taps

    def steady_jacobian(self, row: Array) -> Array:
        """(n, columns): of the change that one step makes to a steady row."""
        return self.jacobian_at(row) @ self._spread - np.eye(self.n, self.width)

    def nearest_steady_state(self, target: Array, weights: Array, limits: Array, bias: Array | float = 0.0) -> Array:
        """The steady row within the `limits` (2, columns) whose states are nearest to the target."""
        from scipy.optimize import lsq_linear

        low, high = limits
        row = np.zeros(self.width).clip(*limits)
        free = low < high
        nearness = np.sqrt(weights / (weights.max() or 1))[:, None] * np.eye(self.n, self.width)
        for _ in range(_ROUNDS):  # of Gauss–Newton
            change = self.step(row[self.columns, None])[:, 0] + bias - row[: self.n]
            slopes = self.steady_jacobian(row)
            stiffness = _STIFFNESS / (np.linalg.norm(slopes, axis=1) + _CONVERGED)
            matrix = np.vstack([stiffness[:, None] * slopes, nearness, _PULL * np.eye(self.width)])
            wanted = np.r_[-stiffness * change, nearness[:, : self.n] @ (target - row[: self.n]), np.zeros(self.width)]
            bounds = (low - row)[free], (high - row)[free]
            move = lsq_linear(matrix[:, free], wanted, bounds, method="bvls").x
            # Slopes change only within the box, so only there must a step be short.
            within = np.abs((row[free] + move).clip(*self.box[:, free]) - row[free].clip(*self.box[:, free])).max()
            row[free] += move if self.linear else move / max(1.0, within / _LONGEST_ROUND)
            if np.abs(move).max() < _CONVERGED * (1 + np.abs(row).max()):
                break
        return row.clip(low, high)

    def to_state(self) -> State:
        return {"model": self.model.to_state(), "dead_time": self.dead_time, "units": vars(self.units), "box": self.box}

    @classmethod
    def from_state(cls, state: State) -> Predictor:
        return cls(Model.from_state(state["model"]), state["dead_time"], Standardiser(**state["units"]), state["box"])


def step_responses(taps: Array, m: int, steps: int) -> Array:
    """(plants, steps, n, m): from a stack of `taps_at`, to a unit step in each of the first m inputs."""
    _, lags, n, _ = taps.shape
    taps = taps[:, ::-1, :, : n + m]
    rows = np.zeros((len(taps), lags + steps, n + m, m))
    rows[:, lags:, n:] = np.eye(m)
    for t in range(lags, lags + steps):
        states = np.einsum("klij,kljm->kim", taps, rows[:, t - lags + 1 : t + 1])
        rows[:, t, :n] = states.clip(-_DIVERGED, _DIVERGED)
    return rows[:, lags:, :n]
