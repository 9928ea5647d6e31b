"""What a dictionary is. Its values are all that a kind must give: the rest has a general, slower default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, Standardiser, gradient_by_differences
from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.module import FrozenModule, is_module
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, variable

_TAYLOR_STEP = 1e-2  # of a transition, for its central differences


class Dictionary(ABC):
    """Maps points (..., n) to features (..., k). `a + b` puts two dictionaries side by side.

    A subclass defines `size` and `__call__`, and `vjp` if it knows its gradient. Only the built-in dictionaries can be
    saved.
    """

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # A parent's shortcuts describe the parent's values, not these.
        if "__call__" in vars(cls):
            for name in {"vjp", "batch_last", "taylor_change", "for_print"} - vars(cls).keys():
                setattr(cls, name, getattr(Dictionary, name))

    @abstractmethod
    def size(self, n: int) -> int:
        """The number of features of n variables."""

    @abstractmethod
    def __call__(self, x: ArrayLike) -> Array:
        """The features of points: (..., n) -> (..., size)."""

    def fit(self, x: Array) -> Dictionary:
        """This dictionary with whatever was left open chosen from the points x (rows, n). It is not changed itself."""
        return self

    def fit_steps(self, x: Array, u: Array, x_next: Array) -> Dictionary:
        """Likewise, for what is chosen from whole transitions. A tensor calls this before `fit`."""
        return self

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        """The gradient of cotangent·φ(x): (..., n) and (..., k) -> (..., n). By default, from central differences."""
        return gradient_by_differences(lambda points: np.vecdot(self(points), cotangent), np.asarray(x))

    def __add__(self, other: Dictionary) -> Dictionary:
        if not isinstance(other := as_dictionary(other), Dictionary):
            return NotImplemented
        return Joined([*self.joined_parts(), *other.joined_parts()])

    def __repr__(self) -> str:
        return type(self).__name__

    def joined_parts(self) -> list[Dictionary]:
        return [self]

    def input_units(self, n: int) -> Standardiser:
        """The centre and the scale in which the first features read a point."""
        return Standardiser(np.zeros(n), np.ones(n))

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        """The form that rollouts use, for points that come in `units`."""
        return Lift(self, units)

    def taylor_change(self, x: Array, step: Array) -> Array:
        """∇φ·Δ + ½·Δᵀ∇²φΔ for steps Δ (rows, n) from x. By default, from central differences."""
        h = _TAYLOR_STEP
        ahead = self(x + h * step)
        behind = self(x - h * step)
        return (ahead - behind) / (2 * h) + (ahead - 2 * self(x) + behind) / (2 * h * h)

    def for_print(self, variables: Sequence[str], spare: Iterator[Symbol], centred: bool) -> Printed:
        """Symbols for the features. Those too long to write out take a `spare` one. Polynomials may stay `centred`."""
        name = type(self).__name__.lower()
        return Printed([variable(f"{name}{i}") for i in range(self.size(len(variables)))], self)

    def stored_arguments(self) -> State:
        """The constructor's arguments. By default, the attributes that are not private."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class ModuleFeatures(FrozenModule, Dictionary):
    pass


def as_dictionary(given: Any) -> Any:
    """A `torch.nn.Module` is wrapped, and anything else is left as it is."""
    return ModuleFeatures(given) if is_module(given) else given


def fitted_and_checked(dictionary: Dictionary, x: Array) -> Dictionary:
    """`dictionary.fit(x)`, once each of its parts is seen to keep its word."""
    fitted = dictionary.fit(x)
    points = x[:3]
    if not isinstance(fitted, Dictionary):
        raise InputError(f"the fit method of {dictionary!r} must return a dictionary, not {fitted!r}.")
    for part in fitted.joined_parts():
        with np.errstate(all="ignore"):
            shape = np.shape(part(points))
            promised = (len(points), part.size(x.shape[1]))
        if shape != promised:
            raise InputError(
                f"{part!r} must give features of shape {promised} for points of shape {points.shape}, as its size "
                f"says, but it gave {shape}."
            )
        agents_call_vjp = type(part).batch_last is Dictionary.batch_last and type(part).vjp is not Dictionary.vjp
        if agents_call_vjp and (shape := np.shape(part.vjp(points, np.ones(promised)))) != points.shape:
            raise InputError(f"the vjp of {part!r} must have the shape of the points, {points.shape}, not {shape}.")
    return fitted


@dataclass(frozen=True)
class Printed:
    symbols: list[Symbol]
    features: Dictionary  # what the symbols stand for
    change: Array | None = None  # the dictionary is change·features, where the two differ
    definitions: Sequence[str] = ()  # of the spare symbols that were taken


class Lift:
    """A dictionary of points z (n, batch) in given units, which writes into a buffer and has a backward pass.

    `forward` may keep something for `backward`, so a rollout with a backward pass takes one for each step.
    """

    def __init__(self, dictionary: Dictionary, units: Standardiser) -> None:
        self._dictionary = dictionary
        self._units = units
        self.size = dictionary.size(len(units.scale))

    def __call__(self, z: Array, features: Array | None = None) -> Array:
        """(n, batch) -> (size, batch)."""
        if features is None:
            features = np.empty((self.size, z.shape[1]), z.dtype)
        self.forward(z, features)
        return features

    def forward(self, z: Array, features: Array) -> None:
        features[:] = self._dictionary(self._units.undo(z.T)).T

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        """Add to `d_z` what `d_features` passes back. `d_features` may be overwritten."""
        dictionary = self._dictionary
        units = self._units
        cotangent = d_features.T.astype(np.float64)
        if type(dictionary).vjp is Dictionary.vjp:  # the same differences, but with steps that suit the data
            d_z += gradient_by_differences(lambda v: np.vecdot(dictionary(units.undo(v)), cotangent), z.T).T
        else:
            d_z += (dictionary.vjp(units.undo(z.T), cotangent) * units.scale).T


@dataclass(eq=False, repr=False)
class Joined(Dictionary):
    parts: list[Dictionary]

    def size(self, n: int) -> int:
        return sum(part.size(n) for part in self.parts)

    def __call__(self, x: ArrayLike) -> Array:
        return np.concatenate([part(x) for part in self.parts], axis=-1)

    def fit(self, x: Array) -> Dictionary:
        return Joined([part.fit(x) for part in self.parts])

    def fit_steps(self, x: Array, u: Array, x_next: Array) -> Dictionary:
        return Joined([part.fit_steps(x, u, x_next) for part in self.parts])

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        shares = self.shares(np.shape(x)[-1])
        return np.sum([part.vjp(x, np.asarray(cotangent)[..., share]) for part, share in shares], axis=0)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def shares(self, n: int) -> list[tuple[Dictionary, slice]]:
        """Each part, and where its features are."""
        edges = accumulate((part.size(n) for part in self.parts), initial=0)
        return list(zip(self.parts, starmap(slice, pairwise(edges)), strict=True))

    def joined_parts(self) -> list[Dictionary]:
        return self.parts

    def input_units(self, n: int) -> Standardiser:
        return self.parts[0].input_units(n)

    def batch_last(self, units: Standardiser, dtype: np.dtype) -> Lift:
        return _JoinedLift(self, units, dtype)

    def taylor_change(self, x: Array, step: Array) -> Array:
        return np.hstack([part.taylor_change(x, step) for part in self.parts])


class _JoinedLift(Lift):
    def __init__(self, joined: Joined, units: Standardiser, dtype: np.dtype) -> None:
        super().__init__(joined, units)
        self._lifts = [(part.batch_last(units, dtype), share) for part, share in joined.shares(len(units.scale))]

    def forward(self, z: Array, features: Array) -> None:
        for lift, share in self._lifts:
            lift.forward(z, features[share])

    def backward(self, z: Array, features: Array, d_features: Array, d_z: Array) -> None:
        for lift, share in self._lifts:
            lift.backward(z, features[share], d_features[share], d_z)
