"""A network's forward and backward passes. They are written out, since autograd's overhead would be most of their time.

Arrays are (members, rows, batch): the members of an ensemble go through together.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel

_ZERO, _HALF, _ONE, _TINY = (np.float32(number) for number in (0, 0.5, 1, 1e-6))  # plain ones would make float64


class Weights(NamedTuple):
    """h₁ = s(first·(1, z)), h₂ = s(second·(h₁, 1, z)), and the outputs are last·(1, z, h₂)."""

    first: Array
    second: Array
    last: Array


class Activation(NamedTuple):
    """s(v) = hardswish(sharpness·v)/sharpness, which is a parabola about zero and a ReLU beyond, and needs no exp."""

    sharpness: float = 1.0
    normalised: bool = False  # whether v is first divided by its root mean square over the layer (RMSNorm)
    bounded: bool = False  # s(v) = v/√(v² + 1) instead, which is shaped like tanh


class Passes:
    """Room for one batch. The weights are read as they are at each pass."""

    def __init__(self, weights: Weights, activation: Activation, batch: int) -> None:
        members, width, inputs = weights.first.shape
        count = weights.second.shape[1]
        dtype = weights.first.dtype
        self._weights = weights
        self._activation = (dtype.type(activation.sharpness / 6), activation.normalised, activation.bounded)
        self._width = width
        self._end = width + inputs
        # The rows are (h₁, 1, z, h₂), so that each layer's input is one block.
        self._rows = np.ones((members, self._end + count, batch), dtype)
        self._sums = [np.empty((members, units, batch), dtype) for units in (width, count)]
        self._d_sums = [np.empty_like(each) for each in self._sums]
        self._scales = np.ones((2, members, batch), dtype)
        self.features = self._rows[:, width:]

    def member(self, index: int) -> "Passes":
        """One of them by itself, in the same room."""
        one = copy(self)
        part = slice(index, index + 1)
        vars(one).update(
            _weights=Weights(*(layer[part] for layer in self._weights)),
            _rows=self._rows[part],
            _sums=[each[part] for each in self._sums],
            _d_sums=[each[part] for each in self._d_sums],
            features=self.features[part],
        )
        return one

    def lift(self, *inputs: Array) -> Array:
        """The features (1, z, h₂), where z is the inputs (rows, batch) on top of one another."""
        rows = self._rows
        start = self._width + 1
        for block in inputs:
            rows[:, start : start + len(block)] = block
            start += len(block)
        np.matmul(self._weights.first, rows[:, self._width : self._end], out=self._sums[0])
        _activate(self._sums[0], self._scales[0], rows, 0, *self._activation)
        np.matmul(self._weights.second, rows[:, : self._end], out=self._sums[1])
        _activate(self._sums[1], self._scales[1], rows, self._end, *self._activation)
        return self.features

    def forward(self, *inputs: Array) -> Array:
        return self._weights.last @ self.lift(*inputs)

    def weight_gradient(self, d_outputs: Array) -> Weights:
        """Of the last forward pass, summed over the batch."""
        self._backward(self._d_features(d_outputs))
        return self.gradient_after_backward(d_outputs)

    def gradient_after_backward(self, d_outputs: Array) -> Weights:
        """The same, where `lift_gradient` has made the backward pass already."""
        rows = self._rows.mT
        return Weights(
            self._d_sums[0] @ rows[..., self._width : self._end],
            self._d_sums[1] @ rows[..., : self._end],
            d_outputs @ rows[..., self._width :],
        )

    def input_gradient(self, d_outputs: Array) -> Array:
        return self.lift_gradient(self._d_features(d_outputs))

    def lift_gradient(self, d_features: Array) -> Array:
        """The gradient at z, of the last `lift`."""
        skipped = self._backward(d_features)[:, self._width + 1 :] + d_features[:, 1 : self._end - self._width]
        return self._weights.first[..., 1:].mT @ self._d_sums[0] + skipped

    def _d_features(self, d_outputs: Array) -> Array:
        last = self._weights.last
        return last.mT * d_outputs if last.shape[1] == 1 else last.mT @ d_outputs

    def _backward(self, d_features: Array) -> Array:
        """The gradient at the second layer's input."""
        linear = self._end - self._width
        _activate_backward(self._sums[1], self._scales[1], d_features, linear, self._d_sums[1], *self._activation)
        below = self._weights.second.mT @ self._d_sums[1]
        _activate_backward(self._sums[0], self._scales[0], below, 0, self._d_sums[0], *self._activation)
        return below


@kernel
def _activate(
    sums: Array, scales: Array, rows: Array, start: int, steepness: float, normalised: bool, bounded: bool
) -> None:
    """The rows from `start` on become s(sums). The sums are normalised in place, by the `scales`."""
    members, units, batch = sums.shape
    for member in range(members):
        scale = scales[member]
        if normalised:
            scale[:] = _TINY
            for unit in range(units):
                v = sums[member, unit]
                for b in range(batch):
                    scale[b] += v[b] * v[b]
            for b in range(batch):
                scale[b] = np.sqrt(np.float32(units) / scale[b])
        for unit in range(units):
            v = sums[member, unit]
            h = rows[member, start + unit]
            if bounded:
                for b in range(batch):
                    h[b] = v[b] / np.sqrt(v[b] * v[b] + _ONE)
                continue
            for b in range(batch):
                value = v[b] * scale[b]
                v[b] = value
                h[b] = value * min(max(value * steepness + _HALF, _ZERO), _ONE)


@kernel
def _activate_backward(
    sums: Array,
    scales: Array,
    d_rows: Array,
    start: int,
    d_sums: Array,
    steepness: float,
    normalised: bool,
    bounded: bool,
) -> None:
    members, units, batch = sums.shape
    for member in range(members):
        radial = np.zeros_like(scales[member])
        for unit in range(units):
            v = sums[member, unit]
            d_h = d_rows[member, start + unit]
            d_v = d_sums[member, unit]
            if bounded:
                for b in range(batch):
                    square = v[b] * v[b] + _ONE
                    d_v[b] = d_h[b] / (square * np.sqrt(square))
                continue
            for b in range(batch):
                bend = v[b] * steepness
                d_v[b] = d_h[b] * (bend + bend + _HALF if abs(bend) < _HALF else _ONE if bend > 0 else _ZERO)
                radial[b] += d_v[b] * v[b]
        if normalised:
            radial /= np.float32(units)
            scale = scales[member]
            for unit in range(units):
                v = sums[member, unit]
                d_v = d_sums[member, unit]
                for b in range(batch):
                    d_v[b] = (d_v[b] - v[b] * radial[b]) * scale[b]
