"""Dictionaries: the features φ(x) of a state and ψ(u) of an action."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, as_floats, as_rows
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.centres import k_means, spacing


class Dictionary(ABC):
    """Maps points (..., n) to features (..., k). `a + b` puts two dictionaries side by side.

    A subclass defines `size` and `__call__`. Only the built-in dictionaries can be saved.
    """

    @abstractmethod
    def size(self, n: int) -> int:
        """The number of features of n variables."""

    @abstractmethod
    def __call__(self, x: ArrayLike) -> Array: ...

    def fit(self, x: Array) -> Dictionary:
        """This dictionary with whatever was left open chosen from the points x (rows, n). It is not changed itself."""
        return self

    def names(self, variables: Sequence[str]) -> list[str]:
        """A name for each feature."""
        return [f"{type(self).__name__.lower()}{i}" for i in range(self.size(len(variables)))]

    def __add__(self, other: Dictionary) -> Dictionary:
        if not isinstance(other, Dictionary):
            return NotImplemented
        return _Joined([*self.split(), *other.split()])

    def split(self) -> list[Dictionary]:
        return [self]

    def taylor(self, x: Array, step: Array) -> Array:
        """∇φ·Δ + ½·Δᵀ∇²φΔ for steps Δ (rows, n) from x. By central differences, unless a subclass knows better."""
        h = 1e-2
        ahead, behind = self(x + h * step), self(x - h * step)
        return (ahead - behind) / (2 * h) + (ahead - 2 * self(x) + behind) / (2 * h * h)

    def to_state(self) -> State:
        raise InputError(f"a {type(self).__name__} dictionary cannot be saved: files hold data, never code.")


class _BuiltIn(Dictionary):
    """Features of z = (x − centre)/scale."""

    _fields: ClassVar[tuple[str, ...]]  # the constructor's arguments, besides centre and scale

    def __init__(self, centre: ArrayLike | None, scale: ArrayLike | None) -> None:
        self.centre = None if centre is None else as_floats("centre", centre)
        self.scale = None if scale is None else as_floats("scale", scale)
        if self.scale is not None and (self.scale <= 0).any():
            raise InputError(f"scale must be positive, not {self.scale}.")

    def scaled(self, x: ArrayLike) -> Array:
        z = np.asarray(x, np.float64)
        return self._scaled_step(z if self.centre is None else z - self.centre)

    def _scaled_step(self, step: Array) -> Array:
        return step if self.scale is None else step / self.scale

    def _check_width(self, x: Array) -> None:
        for name, value in (("centre", self.centre), ("scale", self.scale)):
            if value is not None and value.shape not in ((), x.shape[1:]):
                raise InputError(
                    f"{self!r} has a {name} of shape {value.shape}, but the data has {x.shape[1]} columns."
                )

    def _standardised(self, x: Array) -> dict[str, Any]:
        """The centre and the scale, those of the data where none was given."""
        self._check_width(x)
        moments = Standardiser.fit(x)
        scale = np.where(np.ptp(x, axis=0) > 0, moments.scale, 1.0)
        return {
            "centre": moments.centre if self.centre is None else self.centre,
            "scale": scale if self.scale is None else self.scale,
        }

    def to_state(self) -> State:
        if _KINDS.get(type(self).__name__) is not type(self):
            return super().to_state()
        return {"kind": type(self).__name__} | {
            name: getattr(self, name) for name in (*self._fields, "centre", "scale")
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, self._fields[0])})"


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


@cache
def monomial_terms(n: int, order: int) -> tuple[tuple[int, ...], ...]:
    """The variables that each monomial multiplies: (), (0,), (1,), (0, 0), (0, 1) ..."""
    return tuple(term for degree in range(order + 1) for term in combinations_with_replacement(range(n), degree))


@cache
def monomial_recurrence(n: int, order: int) -> tuple[Array, Array]:
    """`parent` and `variable` such that monomial i > 0 is monomial parent[i] times variable[i]."""
    terms = monomial_terms(n, order)
    position = {term: index for index, term in enumerate(terms)}
    return np.array([position[term[:-1]] for term in terms]), np.array([term[-1] if term else 0 for term in terms])


class Monomials(_BuiltIn):
    """All monomials up to degree `order`, by degree, the constant first: 1, x, y, x², xy, y² ...

    With `centre` or `scale` they are monomials of (x − centre)/scale.
    """

    _fields = ("order",)

    def __init__(self, order: int, *, centre: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(centre, scale)
        self.order = _whole("order", order, 0)

    def size(self, n: int) -> int:
        return math.comb(n + self.order, n)

    def fit(self, x: Array) -> Dictionary:
        self._check_width(x)
        return self

    def exponents(self, n: int) -> Array:
        """The power of each variable in each monomial: (k, n)."""
        return np.array([[term.count(i) for i in range(n)] for term in monomial_terms(n, self.order)])

    def __call__(self, x: ArrayLike) -> Array:
        z = self.scaled(x)
        parent, variable = (part.tolist()[1:] for part in monomial_recurrence(z.shape[-1], self.order))
        if z.size == z.shape[-1]:  # one point: floats beat arrays
            point, values = z.ravel().tolist(), [1.0]
            for p, v in zip(parent, variable, strict=True):
                values.append(values[p] * point[v])
            return np.array(values, ndmin=z.ndim)
        # A feature is a contiguous row here, and a column of the transposed result.
        columns, features = np.ascontiguousarray(z.T), np.empty((len(parent) + 1, *z.T.shape[1:]))
        features[0] = 1
        for i, (p, v) in enumerate(zip(parent, variable, strict=True), 1):
            np.multiply(features[p], columns[v], out=features[i])
        return features.T

    def names(self, variables: Sequence[str]) -> list[str]:
        return [
            "*".join(
                name if power == 1 else f"{name}^{power}" for name, power in zip(variables, row, strict=True) if power
            )
            or "1"
            for row in self.exponents(len(variables))
        ]

    def taylor(self, x: Array, step: Array) -> Array:
        z, step, values = self.scaled(x), self._scaled_step(step), self(x)
        first, second = np.zeros_like(values), np.zeros_like(values)
        parent, variable = monomial_recurrence(x.shape[1], self.order)
        for i in range(1, len(parent)):
            p, v = parent[i], variable[i]
            first[:, i] = first[:, p] * z[:, v] + values[:, p] * step[:, v]
            second[:, i] = second[:, p] * z[:, v] + first[:, p] * step[:, v]
        return first + second


class Gaussians(_BuiltIn):
    """`count` bumps exp(−|z − cⱼ|²/(2·widthⱼ²)) of the standardised point z = (x − centre)/scale.

    What is not given comes from the data: the centres c (count, n) by k-means, and each width from the distance to the
    neighbouring centres.
    """

    _fields = ("count", "width", "centres")

    def __init__(
        self,
        count: int,
        width: ArrayLike | None = None,
        *,
        centres: ArrayLike | None = None,
        centre: ArrayLike | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(centre, scale)
        self.count = _whole("count", count, 1)
        self.centres = None if centres is None else as_rows("centres", centres, rows=self.count)
        self.width = None if width is None else as_floats("width", width)
        if self.width is not None and (self.width.shape not in ((), (count,)) or (self.width <= 0).any()):
            raise InputError(f"width must be one positive number, or one for each of the {count} Gaussians.")
        self._quadric: Array | None = None  # the exponents are [z, |z|², 1] times this: (n + 2, count)
        if self.centres is not None and self.width is not None:
            ones = np.ones(self.count)
            self._quadric = np.vstack([self.centres.T, -ones / 2, -(self.centres**2).sum(1) / 2]) / self.width**2

    def size(self, n: int) -> int:
        return self.count

    def fit(self, x: Array) -> Dictionary:
        if self.centres is not None:
            self._check_width(x)
            as_rows("centres", self.centres, columns=x.shape[1])
            width = spacing(self.centres) if self.width is None else self.width
            return Gaussians(self.count, width, centres=self.centres, centre=self.centre, scale=self.scale)
        units = self._standardised(x)
        centres = k_means(x, self.count, stream(0, "centres"), Standardiser(**units))
        return Gaussians(self.count, self.width, centres=centres, **units).fit(x)

    def __call__(self, x: ArrayLike) -> Array:
        if self._quadric is None:
            raise InputError(f"{self!r} has no centres yet: use dictionary.fit(x), or fit a tensor with it.")
        z = self.scaled(x)
        extended = np.empty((*z.shape[:-1], z.shape[-1] + 2))
        extended[..., :-2], extended[..., -2], extended[..., -1] = z, np.vecdot(z, z), 1
        exponent = extended @ self._quadric
        # Far tails would be denormal numbers, which slow every later product.
        return np.exp(np.maximum(exponent, -60.0, out=exponent), out=exponent)

    def taylor(self, x: Array, step: Array) -> Array:
        assert self.centres is not None and self.width is not None
        z, step = self.scaled(x), self._scaled_step(step)
        slope = (step @ self.centres.T - (z * step).sum(1, keepdims=True)) / self.width**2
        return self(x) * (slope + (slope**2 - (step**2).sum(1, keepdims=True) / self.width**2) / 2)


class Fourier(_BuiltIn):
    """sin(k·z) and cos(k·z) for k = 1 ... `order` and each variable of z = (x − centre)/scale.

    The period is 2π·scale, so angles in radians need no scale.
    """

    _fields = ("order",)

    def __init__(self, order: int, *, centre: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(centre, scale)
        self.order = _whole("order", order, 1)

    def size(self, n: int) -> int:
        return 2 * self.order * n

    def fit(self, x: Array) -> Dictionary:
        self._check_width(x)
        return self

    def _harmonics(self, z: Array) -> Array:
        return np.concatenate([k * z for k in range(1, self.order + 1)], axis=-1)

    def __call__(self, x: ArrayLike) -> Array:
        angle = self._harmonics(self.scaled(x))
        return np.concatenate([np.sin(angle), np.cos(angle)], axis=-1)

    def names(self, variables: Sequence[str]) -> list[str]:
        angles = [name if k == 1 else f"{k}*{name}" for k in range(1, self.order + 1) for name in variables]
        return [f"{function}({angle})" for function in ("sin", "cos") for angle in angles]

    def taylor(self, x: Array, step: Array) -> Array:
        angle, turn = self._harmonics(self.scaled(x)), self._harmonics(self._scaled_step(step))
        sin, cos = np.sin(angle), np.cos(angle)
        return np.hstack([cos * turn - sin * turn**2 / 2, -sin * turn - cos * turn**2 / 2])


class _Joined(Dictionary):
    def __init__(self, parts: list[Dictionary]) -> None:
        self.parts = parts

    def size(self, n: int) -> int:
        return sum(part.size(n) for part in self.parts)

    def __call__(self, x: ArrayLike) -> Array:
        return np.concatenate([part(x) for part in self.parts], axis=-1)

    def fit(self, x: Array) -> Dictionary:
        return _Joined([part.fit(x) for part in self.parts])

    def names(self, variables: Sequence[str]) -> list[str]:
        return [name for part in self.parts for name in part.names(variables)]

    def split(self) -> list[Dictionary]:
        return self.parts

    def taylor(self, x: Array, step: Array) -> Array:
        return np.hstack([part.taylor(x, step) for part in self.parts])

    def to_state(self) -> State:
        return {"kind": "Joined", "parts": [part.to_state() for part in self.parts]}

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


_KINDS: dict[str, type[_BuiltIn]] = {kind.__name__: kind for kind in (Monomials, Gaussians, Fourier)}


def dictionary_from_state(state: State) -> Dictionary:
    if state["kind"] == "Joined":
        return _Joined([dictionary_from_state(part) for part in state["parts"]])
    return _KINDS[state["kind"]](**{name: value for name, value in state.items() if name != "kind"})
