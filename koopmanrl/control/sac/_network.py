"""A ReLU network with its backward pass written out, in buffers that are allocated once."""

import numpy as np

from koopmanrl._core.arrays import Array
from koopmanrl.control._compiled import kernel
from koopmanrl.control._layers import Layers


class Network:
    """Two hidden layers over flat `values` and `gradient`. The backward passes refer to the latest `forward`."""

    def __init__(self, values: Array, gradient: Array, inputs: int, hidden: int, outputs: int, rows: int) -> None:
        self.layers, self._gradient = (Layers.of(flat, inputs, hidden, outputs) for flat in (values, gradient))
        self._buffers = np.zeros((4, rows * hidden), values.dtype)
        self._hidden, self._peak = hidden, np.zeros(hidden, values.dtype)

    def _buffer(self, index: int, rows: int, columns: int) -> Array:
        return self._buffers[index, : rows * columns].reshape(rows, columns)

    def forward(self, x: Array) -> Array:
        """(rows, inputs) -> (rows, outputs)."""
        w1, b1, w2, b2, w3, b3 = self.layers
        self._x, self._h1, self._h2 = x, self._buffer(0, len(x), self._hidden), self._buffer(1, len(x), self._hidden)
        _first_layer(x, np.ascontiguousarray(w1.T), b1, self._h1)
        np.matmul(self._h1, w2.T, out=self._h2)
        output = np.empty((len(x), len(b3)), x.dtype)
        _last_layer(self._h2, b2, w3, b3, output, self._peak)
        return output

    def _through_hidden(self, d_output: Array, rows: Array) -> tuple[Array, Array, Array]:
        """The live second-layer units, and the gradients before both ReLUs, for the given rows of the batch."""
        # A unit that is off for the whole batch passes no gradient. Most are, after a little training.
        live = np.flatnonzero(self._peak)
        d2, d1 = self._buffer(2, len(rows), len(live)), self._buffer(3, len(rows), self._hidden)
        _through_last_layer(d_output, self.layers.w3.take(live, axis=1), self._h2, rows, live.astype(np.uint32), d2)
        np.matmul(d2, self.layers.w2[live], out=d1)
        _through_relu(d1, self._h1, rows)
        return live, d2, d1

    def backward(self, d_output: Array) -> None:
        """Fill `gradient`, given that of the output (rows, outputs)."""
        live, d2, d1 = self._through_hidden(d_output, np.arange(len(d_output)))
        w1, b1, w2, b2, w3, b3 = self._gradient
        ones = np.ones(len(d_output), d_output.dtype)
        w3[:], b3[:] = d_output.T @ self._h2, ones @ d_output
        w2[:], b2[:] = 0, 0
        w2[live], b2[live] = d2.T @ self._h1, ones @ d2
        w1[:], b1[:] = (self._x.T @ d1).T, ones @ d1

    def input_gradient(self, rows: Array, first_input: int) -> Array:
        """The gradient of a single output with respect to the inputs from `first_input` on, at some rows of the batch."""
        _, _, d1 = self._through_hidden(np.ones((len(rows), 1), self._x.dtype), rows)
        return np.asarray(d1 @ np.ascontiguousarray(self.layers.w1[:, first_input:]))


# Each kernel works a row at a time, so that all its passes over the row hit the nearest cache.


@kernel
def _first_layer(x: Array, weights: Array, bias: Array, hidden: Array) -> None:
    zero = hidden.dtype.type(0)
    for i in range(x.shape[0]):
        row = hidden[i]
        for j in range(len(row)):
            row[j] = bias[j]
        for k in range(x.shape[1]):
            value = x[i, k]
            for j in range(len(row)):
                row[j] += value * weights[k, j]
        for j in range(len(row)):
            row[j] = zero if row[j] < zero else row[j]


@kernel
def _last_layer(hidden: Array, hidden_bias: Array, weights: Array, bias: Array, output: Array, peak: Array) -> None:
    """Finish the second hidden layer in place, note each unit's largest value, and apply the output layer."""
    zero = hidden.dtype.type(0)
    for j in range(len(peak)):
        peak[j] = zero
    for i in range(hidden.shape[0]):
        row = hidden[i]
        for j in range(len(row)):
            value = row[j] + hidden_bias[j]
            row[j] = zero if value < zero else value
            peak[j] = value if value > peak[j] else peak[j]
        for k in range(len(bias)):
            total = bias[k]
            for j in range(len(row)):
                total += row[j] * weights[k, j]
            output[i, k] = total


@kernel
def _through_last_layer(d_output: Array, weights: Array, hidden: Array, rows: Array, live: Array, d2: Array) -> None:
    zero = d2.dtype.type(0)
    active = np.empty(len(live), d2.dtype)
    for i in range(len(rows)):
        row, source = d2[i], hidden[rows[i]]
        for j in range(len(row)):
            active[j] = source[live[j]]
        for j in range(len(row)):
            row[j] = zero
        for k in range(d_output.shape[1]):
            value = d_output[i, k]
            for j in range(len(row)):
                row[j] += value * weights[k, j]
        for j in range(len(row)):
            row[j] = row[j] if active[j] > zero else zero


@kernel
def _through_relu(gradient: Array, hidden: Array, rows: Array) -> None:
    zero = gradient.dtype.type(0)
    for i in range(len(rows)):
        row, source = gradient[i], hidden[rows[i]]
        for j in range(len(row)):
            row[j] = row[j] if source[j] > zero else zero
