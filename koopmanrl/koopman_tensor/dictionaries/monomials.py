"""Monomials up to a degree."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.compiled import kernel
from koopmanrl.koopman_tensor.dictionaries import symbols
from koopmanrl.koopman_tensor.dictionaries.algebra import expansion, monomial_terms, recurrence_of
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Lift, Printed
from koopmanrl.koopman_tensor.dictionaries.scaled import Scaled, ScaledLift, whole_number
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol

_UNPRINTED_CENTRE = 1e-6  # of the scale


class Monomials(Scaled):
    """All monomials up to degree `order`, by degree, the constant first: 1, x, y, x², xy, y² ...

    With `centre` or `scale` they are monomials of (x − centre)/scale.
    """

    def __init__(self, order: int, *, centre: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(centre, scale)
        self.order = whole_number("order", order, 0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.order})"

    def size(self, n: int) -> int:
        return math.comb(n + self.order, n)

    def exponents(self, n: int) -> Array:
        """The power of each variable in each monomial: (k, n)."""
        return np.array([[term.count(i) for i in range(n)] for term in self.terms(n)])

    def terms(self, n: int) -> tuple[tuple[int, ...], ...]:
        """The variables that each monomial multiplies."""
        return monomial_terms(n, self.order)

    def recurrence(self, n: int) -> tuple[Array, Array]:
        return recurrence_of(self.terms(n))

    def __call__(self, x: ArrayLike) -> Array:
        z = self._scaled(x)
        parent, variable = (part.tolist()[1:] for part in self.recurrence(z.shape[-1]))
        if z.size == z.shape[-1]:  # one point: floats beat arrays
            point = z.ravel().tolist()
            values = [1.0]
            for p, v in zip(parent, variable, strict=True):
                values.append(values[p] * point[v])
            return np.array(values, ndmin=z.ndim)
        # A feature is a contiguous row here, and a column of the transposed result.
        columns = np.ascontiguousarray(z.T)
        features = np.empty((len(parent) + 1, *columns.shape[1:]))
        features[0] = 1
        for i, (p, v) in enumerate(zip(parent, variable, strict=True), 1):
            np.multiply(features[p], columns[v], out=features[i])
        return features.T

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        if self.order == 1:  # the commonest case, which need not wait for the compiler
            return self._scaled_step(np.zeros(np.shape(x)) + np.asarray(cotangent)[..., 1:])
        return self.vjp_by_lift(x, cotangent)

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        return _MonomialLift(self, units, dtype)

    def taylor_change(self, x: Array, step: Array) -> Array:
        """By the product rule. Differences would lose digits on large states and short steps."""
        z = self._scaled(x)
        step = self._scaled_step(step)
        values = self(x)
        first = np.zeros_like(values)
        second = np.zeros_like(values)
        parent, variable = self.recurrence(x.shape[1])
        for i in range(1, len(parent)):
            p = parent[i]
            v = variable[i]
            first[:, i] = first[:, p] * z[:, v] + values[:, p] * step[:, v]
            second[:, i] = second[:, p] * z[:, v] + first[:, p] * step[:, v]
        return first + second

    def for_print(self, variables: Sequence[str], spare: Iterator[Symbol], centred: bool) -> Printed:
        units = self.input_units(len(variables))
        origin = np.where(centred & (np.abs(units.centre) > _UNPRINTED_CENTRE * units.scale), units.centre, 0.0)
        change = expansion(Standardiser(units.centre - origin, units.scale), self.order)
        return Printed(self._symbols(variables, origin), Monomials(self.order, centre=origin), change)

    def _symbols(self, variables: Sequence[str], origin: Array) -> list[Symbol]:
        """The monomials of x − origin."""
        factors = list(map(symbols.shifted, map(symbols.variable, variables), origin))
        return [
            reduce(Symbol.times, (symbols.power(factors[i], term.count(i)) for i in sorted(set(term))), symbols.ONE)
            for term in self.terms(len(variables))
        ]


def leading_order(dictionary: Dictionary) -> int:
    """The degree of the monomials that a dictionary starts with. From 1 on, its first features are 1 and the point."""
    first = dictionary.joined_parts()[0]
    return first.order if type(first) is Monomials else 0


def with_linear_part(dictionary: Dictionary) -> Dictionary:
    """The dictionary led by 1 and the point itself, from which a controller reads the next state."""
    return dictionary if leading_order(dictionary) else Monomials(1) + dictionary


class _MonomialLift(ScaledLift):
    def __init__(self, monomials: Monomials, units: Standardiser, dtype: np.dtype) -> None:
        super().__init__(monomials, units, dtype)
        self._recurrence = monomials.recurrence(len(units.scale))

    def forward(self, z: Array, features: Array) -> None:
        _forward(self._own(z), *self._recurrence, features)

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        _backward(self._own(z), self._stretch, *self._recurrence, features, d_features, d_z)


@kernel
def _forward(z: Array, parent: Array, variable: Array, features: Array) -> None:
    for b in range(z.shape[1]):
        features[0, b] = 1
    for i in range(1, len(parent)):
        p = parent[i]
        v = variable[i]
        for b in range(z.shape[1]):
            features[i, b] = features[p, b] * z[v, b]


@kernel
def _backward(
    z: Array, stretch: Array, parent: Array, variable: Array, features: Array, d_features: Array, d_z: Array
) -> None:
    for i in range(len(parent) - 1, 0, -1):
        p = parent[i]
        v = variable[i]
        factor = stretch[v, 0]
        for b in range(z.shape[1]):
            d_z[v, b] += factor * d_features[i, b] * features[p, b]
        for b in range(z.shape[1]):
            d_features[p, b] += d_features[i, b] * z[v, b]
