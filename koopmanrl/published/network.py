"""A ReLU network with its backward pass written out, in buffers that are allocated once."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.policies.layers import Layers, Shape
from koopmanrl.published.sparse_product import aligned, sparse_product


def workspaces(count: int, rows: int, hidden: int, dtype: np.dtype) -> list[list[Array]]:
    """For each of `count` networks, room for two layers' activations, and for their gradients, which all share."""
    gradients, *activations = aligned(2 * (1 + count) * rows * hidden, dtype).reshape(-1, 2, rows, hidden)
    return [[*each, *gradients] for each in activations]


class Network:
    """Two hidden layers over flat `values` and `gradient`. The backward passes refer to the latest `forward`.

    `work` is one of the `workspaces`. Networks that share one keep more of their work in the cache.
    """

    def __init__(self, values: Array, gradient: Array, shape: Shape, work: list[Array]) -> None:
        self._layers = Layers.of(values, *shape)
        self._gradient = Layers.of(gradient, *shape)
        self._h1, self._h2, self._d1, self._d2 = work
        self._all_rows = np.arange(len(self._h1))

    def forward(self, x: Array) -> Array:
        """(rows, inputs) -> (rows, outputs)."""
        w1, b1, w2, b2, w3, b3 = self._layers
        self._x = x
        output = np.empty((len(x), len(b3)), x.dtype)
        _first_layer(x, np.ascontiguousarray(w1.T), b1, self._h1)
        sparse_product(self._h1, w2.T, self._h2)
        _last_layer(self._h2, b2, w3, b3, output)
        return output

    def _through_hidden(self, d_output: Array, rows: Array) -> tuple[Array, Array]:
        """The gradients before both ReLUs, for the given rows of the batch."""
        d1 = self._d1[: len(rows)]
        d2 = self._d2[: len(rows)]
        _through_last_layer(d_output, self._layers.w3, self._h2, rows, d2)
        sparse_product(d2, self._layers.w2, d1)
        _through_relu(d1, self._h1, rows)
        return d1, d2

    def backward(self, d_output: Array) -> None:
        """Fill `gradient`, given that of the output (rows, outputs)."""
        d1, d2 = self._through_hidden(d_output, self._all_rows)
        w1, b1, w2, b2, w3, b3 = self._gradient
        ones = np.ones(len(d_output), d_output.dtype)
        w1[:] = _thin_product(self._x, d1).T
        b1[:] = ones @ d1
        sparse_product(d2.T, self._h1, w2)
        b2[:] = ones @ d2
        w3[:] = _thin_product(d_output, self._h2)
        b3[:] = ones @ d_output

    def input_gradient(self, rows: Array, first_input: int) -> Array:
        """The gradient of a single output with respect to the inputs from `first_input` on, at some rows."""
        d1, _ = self._through_hidden(np.ones((len(rows), 1), self._x.dtype), rows)
        return np.asarray(d1 @ np.ascontiguousarray(self._layers.w1[:, first_input:]))


# Each kernel works a row at a time, so that all its passes over the row hit the nearest cache.


@kernel
def _first_layer(x: Array, weights: Array, bias: Array, hidden: Array) -> None:
    zero = hidden.dtype.type(0)
    width = len(bias)
    for i in range(len(x)):
        for j in range(width):
            hidden[i, j] = bias[j]
        for k in range(x.shape[1]):
            value = x[i, k]
            for j in range(width):
                hidden[i, j] += value * weights[k, j]
        for j in range(width):
            hidden[i, j] = zero if hidden[i, j] < zero else hidden[i, j]


@kernel
def _last_layer(hidden: Array, hidden_bias: Array, weights: Array, bias: Array, output: Array) -> None:
    """Finish the second hidden layer in place, and apply the output layer."""
    zero = hidden.dtype.type(0)
    width = len(hidden_bias)
    for i in range(len(hidden)):
        for j in range(width):
            value = hidden[i, j] + hidden_bias[j]
            hidden[i, j] = zero if value < zero else value
        for k in range(len(bias)):
            total = bias[k]
            for j in range(width):
                total += hidden[i, j] * weights[k, j]
            output[i, k] = total


@kernel
def _through_last_layer(d_output: Array, weights: Array, hidden: Array, rows: Array, d2: Array) -> None:
    zero = d2.dtype.type(0)
    width = d2.shape[1]
    for i in range(len(rows)):
        row = rows[i]
        for j in range(width):
            d2[i, j] = zero
        for k in range(d_output.shape[1]):
            value = d_output[i, k]
            for j in range(width):
                d2[i, j] += value * weights[k, j] * (hidden[row, j] > zero)


@kernel
def _through_relu(gradient: Array, hidden: Array, rows: Array) -> None:
    zero = gradient.dtype.type(0)
    for i in range(len(rows)):
        row = rows[i]
        for j in range(gradient.shape[1]):
            gradient[i, j] *= hidden[row, j] > zero


@kernel
def _thin_product(thin: Array, wide: Array) -> Array:
    """thinᵀ @ wide, where BLAS would spend longer on packing than on the product."""
    total = np.zeros((thin.shape[1], wide.shape[1]), wide.dtype)
    for i in range(len(thin)):
        for k in range(thin.shape[1]):
            value = thin[i, k]
            for j in range(wide.shape[1]):
                total[k, j] += value * wide[i, j]
    return total
