"""A model as predictive control reads it: the next measured states and their slopes, in scaled units."""

from __future__ import annotations

from copy import copy

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.storage import State
from koopmanrl.models.model import Model
from koopmanrl.models.resting import steady_state

_FLOAT = np.dtype(np.float64)


class Predictor:
    """A row of a run is its n states and then the model's inputs, in `units`.

    A step reads the model's z and its inputs, which lie `lags` rows back in the `columns`. Beyond the `box`
    (2, columns) that the data covers, it goes on in a straight line, so no forecast overflows and no gain turns over.
    """

    def __init__(self, model: Model, dead_time: Array, units: Standardiser, box: Array) -> None:
        """`model` has no dead time itself."""
        self.model, self.dead_time, self.units, self.box = model, dead_time, units, box
        (self.n, inputs), h = model.sizes, model.history
        n, self.width = self.n, self.n + inputs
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
        self.weights = model.readout[:, :, :n].transpose(2, 0, 1).copy()  # (n, |φ|, |ψ|)
        self.weights[:, 0, 0] -= units.centre[:n]
        self.weights /= units.scale[:n, None, None]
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
        points, inputs = np.minimum(np.maximum(points, self._low), self._high), self.width - self.n
        z, u = points[:-inputs], points[-inputs:]
        phi, psi, slopes = self._phi(z), self._psi(u), np.zeros((self.n, *points.shape))
        d_phi, d_psi = self.weights @ psi, self.weights.swapaxes(1, 2) @ phi
        values = (d_psi * psi).sum(axis=1)
        for i in range(self.n):
            self._phi.backward(z, phi, d_phi[i], slopes[i, :-inputs])
            self._psi.backward(u, psi, d_psi[i], slopes[i, -inputs:])
        return values - (slopes * points).sum(axis=1), slopes

    def linearised(self, row: Array) -> Predictor:
        """About having stayed at this row."""
        other = copy(self)
        vars(other).update(_linear=self.tangents(row[self.columns, None]))
        return other

    def step(self, points: Array) -> Array:
        """(reads, batch) -> (n, batch)."""
        offsets, slopes = self.tangents(np.ascontiguousarray(points))
        return np.asarray(offsets + (slopes * points).sum(axis=1))

    def slopes_at(self, row: Array) -> Array:
        """(n, reads), having stayed at this row."""
        return self.tangents(row[self.columns, None])[1][..., 0]

    def steady_slopes(self, row: Array) -> Array:
        """(n, columns): of the change that one step makes to a steady row."""
        return np.asarray(self.slopes_at(row) @ self._spread - np.eye(self.n, self.width))

    def nearest_rest(self, target: Array, weights: Array, limits: Array, bias: Array | float = 0.0) -> Array:
        """The steady row within the `limits` (2, columns) whose states are nearest to the target."""

        def change(rows: Array) -> Array:
            return np.asarray(self.step(rows.T[self.columns]).T + bias - rows[:, : self.n])

        return steady_state(change, lambda rows: (rows[:, : self.n] - target) ** 2 @ weights, *limits)

    def to_state(self) -> State:
        return {"model": self.model.to_state(), "dead_time": self.dead_time, "units": vars(self.units), "box": self.box}

    @classmethod
    def from_state(cls, state: State) -> Predictor:
        return cls(Model.from_state(state["model"]), state["dead_time"], Standardiser(**state["units"]), state["box"])
