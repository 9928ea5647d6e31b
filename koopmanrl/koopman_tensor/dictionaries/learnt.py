"""Features that are trained to predict steps."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_rows, as_unit, clip, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Lift
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials
from koopmanrl.koopman_tensor.dictionaries.scaled import Scaled, ScaledLift, whole_number
from koopmanrl.networks.fitting import Examples, fit_network, robust_gradient
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation, Passes, Weights

SMOOTH = Activation(1.5)  # within most of the data a unit is a parabola, so products of states are exact
# Of a training by itself.
_STEPS = 1500
_RATE = 0.01
_DECAY = 0.03


class Learnt(Scaled):
    """`count` features of z = (x − centre)/scale: the second hidden layer of a network whose first has `width` units.

    A tensor's `fit` trains them, unless the two layers are given, so that with 1 and z beside them they predict the
    step, bilinearly with (1, u). Use them as `Monomials(1) + Learnt()`.
    """

    def __init__(
        self,
        count: int = 64,
        width: int = 128,
        *,
        first: ArrayLike | None = None,
        second: ArrayLike | None = None,
        centre: ArrayLike | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(centre, scale)
        self.count = whole_number("count", count, 1)
        self.width = whole_number("width", width, 1)
        self.first = self.second = None
        if first is not None and second is not None:
            self.first = as_rows("first", first, self.width)
            self.second = as_rows("second", second, self.count, sum(self.first.shape))
        elif first is not None or second is not None:
            raise InputError("give both layers, first and second, or neither.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.count})"

    def size(self, n: int) -> int:
        return self.count

    def _layers(self) -> tuple[Array, Array]:
        if self.first is None or self.second is None:
            raise InputError(
                f"{self!r} is not trained yet: fit a tensor with it, and take that tensor's state_dictionary. "
                "An agent trains its own under trials=True, if it is given no state_dictionary."
            )
        return self.first, self.second

    def fit(self, x: Array) -> Dictionary:
        if (n := self._layers()[0].shape[1] - 1) != x.shape[1]:
            raise InputError(f"{self!r} was trained on {n} columns, but the data has {x.shape[1]}.")
        return super().fit(x)

    def fit_steps(self, x: Array, u: Array, x_next: Array) -> Dictionary:
        if self.first is not None:
            return self
        super().fit(x)
        moments = Standardiser.of_std(x)
        rng = stream(0, "learnt dictionary")
        units = Standardiser(
            moments.centre if self.centre is None else self.centre, moments.scale if self.scale is None else self.scale
        )
        examples = step_examples(units(x), Standardiser.of_std(u)(u), units(x_next))[0]
        network = Network((x.shape[1], self.width, self.count, x.shape[1] * (1 + u.shape[1])), SMOOTH, rng)
        fit_network(network, examples, _RATE * np.linspace(2.05, 0.05, _STEPS).clip(max=1), _DECAY, rng)
        return features_of(network.weights, SMOOTH, units)[0].joined_parts()[1]

    def __call__(self, x: ArrayLike) -> Array:
        first, second = self._layers()
        z = self._scaled(x)
        inner = _hardswish(z @ first[:, 1:].T + first[:, 0])
        return _hardswish(inner @ second[:, : self.width].T + second[:, self.width] + z @ second[:, self.width + 1 :].T)

    vjp = Scaled.vjp_by_lift

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        first, second = (layer.astype(dtype)[None] for layer in self._layers())
        return _LearntLift(self, units, Weights(first, second, np.empty(0)))


def _hardswish(v: Array) -> Array:
    return v * clip(v / 6 + 0.5, 0, 1)


def features_of(weights: Weights, activation: Activation, units: Standardiser) -> tuple[Dictionary, Array]:
    """A copy of a lone network that reads states in these units: its features, and its last layer on those."""
    assert not activation.normalised
    first, second, last = (layer[0].astype(np.float64) for layer in weights)
    # A dictionary's units are plain hardswish, so they give `sharpness` times the network's.
    first *= activation.sharpness
    second[:, len(first) :] *= activation.sharpness
    last[:, first.shape[1] :] /= activation.sharpness
    learnt = Learnt(len(second), len(first), first=first, second=second, **vars(units))
    return Monomials(1, **vars(units)) + learnt, last


def step_examples(z: Array, a: Array, z_next: Array, new: int = 0) -> tuple[Examples, Array]:
    """What the features are trained on, and the size of each state's step, which is the unit of the targets."""
    size = root_mean_square(z_next - z)
    targets = (z_next - z) / as_unit(size)
    return Examples(z, targets, robust_gradient, np.c_[np.ones(len(a), a.dtype), a], new), size


class _LearntLift(ScaledLift):
    """Remembers its last forward pass, for one backward pass."""

    def __init__(self, learnt: Learnt, units: Standardiser, weights: Weights) -> None:
        super().__init__(learnt, units, weights.first.dtype)
        self._weights = weights
        self._passes: dict[int, Passes] = {}  # by batch size
        self._remembered: Array | None = None

    def forward(self, z: Array, features: Array) -> None:
        if (batch := z.shape[1]) not in self._passes:
            self._passes = {batch: Passes(self._weights, Activation(), batch)}
        features[:] = self._passes[batch].lift(self._own(z))[0, 1 + len(z) :]
        self._remembered = features

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        if self._remembered is None or not np.may_share_memory(self._remembered, features):
            self.forward(z, np.empty_like(features))
        self._remembered = None
        d_all = np.concatenate([np.zeros((1 + len(z), z.shape[1]), d_features.dtype), d_features])
        d_z += self._stretch * self._passes[z.shape[1]].lift_gradient(d_all[None])[0]
