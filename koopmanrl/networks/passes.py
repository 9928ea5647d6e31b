"""A network inside rollouts: batch last, with its backward pass written out, since autograd's overhead would be most
of their time."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import lazy_kernel
from koopmanrl.networks.network import Weights

ALL = slice(None)
_SIXTH, _HALF, _ZERO, _ONE, _THREE = (np.float32(number) for number in (1 / 6, 0.5, 0, 1, 3))


class Passes:
    """Room for `slots` batches. Fill `inputs` (slots, n, batch), and pass any slice of the slots forward and back."""

    def __init__(self, weights: Weights, slots: int, batch: int) -> None:
        self._weights, dtype = weights, weights.first.dtype
        width, count, n = len(weights.first), len(weights.second), weights.first.shape[1] - 1
        self._width, self._end = width, width + 1 + n
        # The rows are (h₁, 1, z, h₂), so that each layer's input is one block.
        self._rows = np.ones((slots, self._end + count, batch), dtype)
        self._slopes = np.empty((slots, width, batch), dtype), np.empty((slots, count, batch), dtype)
        self.inputs, self.features = self._rows[:, width + 1 : self._end], self._rows[:, width:]

    def lift(self, slots: slice = ALL) -> Array:
        """h₂."""
        rows, (inner, outer), end = self._rows[slots], self._slopes, self._end
        _activate(np.matmul(self._weights.first, rows[:, self._width : end], out=inner[slots]), rows, 0)
        _activate(np.matmul(self._weights.second, rows[:, :end], out=outer[slots]), rows, end)
        return rows[:, end:]

    def lift_backward(self, d_hidden: Array, slots: slice = ALL) -> Array:
        """The gradient at the inputs. The slots' slopes become the gradients at their layers, so this works once."""
        inner, outer, width = self._slopes[0][slots], self._slopes[1][slots], self._width
        outer *= d_hidden
        below = self._weights.second.T @ outer
        inner *= below[:, :width]
        return np.asarray(self._weights.first[:, 1:].T @ inner + below[:, width + 1 :])

    def forward(self, slots: slice = ALL) -> Array:
        """The outputs (slots, outputs, batch)."""
        self.lift(slots)
        return np.asarray(self._weights.last @ self.features[slots])

    def backward(self, d_outputs: Array, slots: slice = ALL) -> Array:
        last, linear = self._weights.last, self._end - self._width
        d_features = last.T * d_outputs if len(last) == 1 else last.T @ d_outputs
        return np.asarray(self.lift_backward(d_features[:, linear:], slots) + d_features[:, 1:linear])

    def gradient(self, d_outputs: Array, rescaled: bool = False) -> Weights:
        """Of the weights, over as many slots as `d_outputs` has, once `backward` has run on them.

        With one output, `backward` may have been given ones: then say that the gradient is to be `rescaled`.
        """
        used, width, end = slice(len(d_outputs)), self._width, self._end
        rows, inner, outer = self._rows[used].swapaxes(1, 2), self._slopes[0][used], self._slopes[1][used]
        if rescaled:
            inner *= d_outputs
            outer *= d_outputs
        products = (inner @ rows[..., width:end], outer @ rows[..., :end], d_outputs @ rows[..., width:])
        return Weights(*(product.sum(axis=0) for product in products))


@lazy_kernel
def _activate(v: Array, rows: Array, start: int) -> None:
    """The rows from `start` on become hardswish(v), and v becomes its slope."""
    for slot in range(len(v)):
        for unit in range(v.shape[1]):
            source, target = v[slot, unit], rows[slot, start + unit]
            for b in range(len(source)):
                value = source[b]
                gate = min(max(value * _SIXTH + _HALF, _ZERO), _ONE)
                target[b] = value * gate
                source[b] = gate + (value * _SIXTH if abs(value) < _THREE else _ZERO)
