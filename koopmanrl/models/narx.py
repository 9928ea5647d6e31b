"""A NARX model, x′ = x + features(z, u)·weights, and the Koopman tensor that contains it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.data.delays import Step, delay_rows, delay_transitions
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.dictionaries.base import fitted_and_checked
from koopmanrl.koopman_tensor.dictionaries.monomials import leading_order
from koopmanrl.koopman_tensor.least_squares import Problem
from koopmanrl.koopman_tensor.tensor import lifted_design
from koopmanrl.models.disturbances import indicators
from koopmanrl.models.embedding import decoder_of, koopman_matrix
from koopmanrl.models.settings import Hints

_GAUSSIANS = 80
_HARMONICS = 3
_WAVE_SCALE = 1.5  # in standard deviations, so that one period spans all but the far tails of the data

_TURN = 2 * np.pi  # a value is no angle if its standard deviation is larger than this...
_FAST = 1.0  # ...and it moves so far in a step
EXTRA_FEATURES: tuple[str, ...] = ("sines", "waves", "gaussians")  # what may stand beside the monomials


@dataclass(frozen=True)
class Structure:
    """Which features a model has. A user's dictionary takes the place of the state's order and extra features."""

    history: int
    state_order: int = 1
    extra_features: str = "nothing"
    action_order: int = 1
    products: bool = False  # every state feature times every action feature, and not only the two side by side


class Features:
    """A structure's dictionaries, in the units of some rows of a log. `fit` settles what they leave open."""

    def __init__(self, structure: Structure, log: Log, rows: Array, hints: Hints) -> None:
        self.structure = structure
        self.n = log.states.shape[1]
        self.m = log.actions.shape[1]
        x = hints.states or Standardiser.of_std(log.states[rows])
        u = hints.actions or Standardiser.of_std(log.actions[rows])
        h = structure.history
        delayed = Standardiser(
            np.concatenate([np.tile(x.centre, h), np.tile(u.centre, h - 1)]),
            np.concatenate([np.tile(x.scale, h), np.tile(u.scale, h - 1)]),
        )
        self.psi = Monomials(structure.action_order, **vars(u))
        self.phi: Dictionary = Monomials(structure.state_order, **vars(delayed))
        if hints.dictionary is not None:
            self.phi = _led_by_monomials(hints.dictionary, delayed)
        elif structure.extra_features == "sines":
            angles = [may_be_angles(log.states, rows), may_be_angles(log.actions, rows)]
            self.phi += _sines(np.r_[np.tile(angles[0], h), np.tile(angles[1], h - 1)], delayed)
        elif structure.extra_features == "waves":
            self.phi += Fourier(_HARMONICS, centre=delayed.centre, scale=_WAVE_SCALE * delayed.scale)
        elif structure.extra_features == "gaussians":
            self.phi += Gaussians(_GAUSSIANS, **vars(delayed))
        self.width = len(delayed.scale)  # of z
        self.sizes = self.phi.size(self.width), self.psi.size(self.m)
        self.unknowns = self.sizes[0] * self.sizes[1] if structure.products else sum(self.sizes) - 1  # for each state
        self.linear = self.unknowns == 1 + self.width + self.m
        # Those beyond the first, each with one more unknown.
        self.disturbances = 0 if log.disturbances is None else int(log.disturbances.max())

    def fit(self, log: Log, rows: Array) -> Features:
        self.phi = fitted_and_checked(self.phi, delay_rows(log, rows, self.structure.history))
        self.units = self.phi.input_units(self.width)
        return self

    @property
    def linear_terms(self) -> Array:
        """Which of the unknowns multiply a coordinate of z, or of the action, by itself."""
        actions = np.arange(self.m)
        of_actions = self.sizes[0] * (1 + actions) if self.structure.products else self.sizes[0] + actions
        return np.isin(np.arange(self.unknowns), [*range(1, 1 + self.width), *of_actions])

    def __call__(self, z: Array, u: Array) -> Array:
        """(rows, d) and (rows, m) -> (rows, unknowns): the first columns of ψ ⊗ φ, or all of them."""
        phi = self.phi(z)
        psi = self.psi(u)
        return lifted_design(phi, psi) if self.structure.products else np.hstack([phi, psi[:, 1:]])

    def design(self, log: Log, rows: Array) -> Array:
        """(rows, unknowns + disturbances)."""
        features = self(delay_rows(log, rows, self.structure.history), log.actions[rows])
        return np.hstack([features, indicators(log.disturbances, rows)]) if self.disturbances else features

    def problem(self, log: Log, rows: Array) -> Problem:
        """The regression of x′ − x at these rows."""

        def block(part: slice) -> tuple[Array, Array]:
            now = rows[part]
            return self.design(log, now), log.states[now + 1] - log.states[now]

        return Problem(len(rows), self.unknowns + self.disturbances, block)


def may_be_angles(values: Array, rows: Array) -> Array:
    """Which columns might be radians. Sines of the others, such as counts, would be arbitrary numbers."""
    whole = (values[rows] == values[rows].round()).all(axis=0)
    return (values[rows].std(axis=0) < _TURN) | ((root_mean_square(values[rows + 1] - values[rows]) < _FAST) & ~whole)


def _sines(angles: Array, units: Standardiser) -> Dictionary:
    """Of the angles as they are, and one slow wave of each other variable."""
    if angles.all():
        return Fourier(1)
    return Fourier(1, centre=np.where(angles, 0, units.centre), scale=np.where(angles, 1, _WAVE_SCALE * units.scale))


def _led_by_monomials(dictionary: Dictionary, units: Standardiser) -> Dictionary:
    """The dictionary with 1 and z first. Monomials without units of their own get these: their span stays the same."""
    first, *rest = dictionary.joined_parts()
    if not (order := leading_order(dictionary)):
        return Monomials(1, **vars(units)) + dictionary
    assert isinstance(first, Monomials)
    if first.centre is None and first.scale is None:
        return sum(rest, Monomials(order, **vars(units)))
    return dictionary


@dataclass(frozen=True)
class Narx:
    features: Features
    weights: Array  # (unknowns + disturbances, n)

    def at(self, log: Log, rows: Array) -> Step:
        """The step for a batch that is under the disturbances of these rows. By itself, it is under the first."""
        if not self.features.disturbances:
            return self
        extra = indicators(log.disturbances, rows) @ self.weights[self.features.unknowns :]
        return lambda z, u: self(z, u) + extra

    @property
    def _own(self) -> Array:
        return self.weights[: self.features.unknowns]

    def __call__(self, z: Array, u: Array) -> Array:
        """x′: (rows, d) and (rows, m) -> (rows, n)."""
        features = self.features
        psi = features.psi(u)
        if features.linear:  # long histories are linear, and lifting them column by column is slow
            constant, of_z, of_action = np.split(self._own, [1, 1 + features.width])
            return z[:, : features.n] + constant + features.units(z) @ of_z + psi[:, 1:] @ of_action
        phi = features.phi(z)
        size = phi.shape[1]
        if features.structure.products:
            parts = phi @ self._own.reshape(-1, size, features.n)
            return z[:, : features.n] + np.einsum("zri,rz->ri", parts, psi)
        return z[:, : features.n] + phi @ self._own[:size] + psi[:, 1:] @ self._own[size:]

    def jacobian(self, z: Array, u: Array) -> Array:
        """∂x′/∂z: (rows, d) and (rows, m) -> (rows, n, d)."""
        features = self.features
        size = features.sizes[0]
        if features.structure.products:
            on_phi = np.einsum("zji,rz->irj", self._own.reshape(-1, size, features.n), features.psi(u))
        else:
            on_phi = self._own[:size].T[:, None]
        return np.stack([features.phi.vjp(z, row) for row in on_phi], axis=1) + np.eye(features.n, features.width)

    def koopman_matrices(self, log: Log, rows: Array) -> tuple[Array, Array]:
        """K and its decoder."""
        features = self.features
        history = features.structure.history
        size = features.sizes[0]
        decoder = decoder_of(features.phi, features.width)
        coefficients = np.zeros((size * features.sizes[1], features.n))
        if features.structure.products:
            coefficients[:] = self._own
        else:
            coefficients[:size] = self._own[:size]
            coefficients[size::size] = self._own[size:]
        coefficients[:size] += decoder[: features.n].T
        return koopman_matrix(
            features.phi, features.psi, coefficients, history, delay_transitions(log, history, rows)
        ), decoder
