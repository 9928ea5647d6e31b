"""One step of a forecasting model, x′ = x + features(z, u)·weights, and the Koopman tensor that contains it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.delays import delay_rows
from koopmanrl.data.logs.reading import Log
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.dictionaries.base import fitted_and_checked
from koopmanrl.koopman_tensor.dictionaries.monomials import leading_order
from koopmanrl.koopman_tensor.least_squares import Problem, ridge_solve
from koopmanrl.koopman_tensor.tensor import as_tensor, lifted_design
from koopmanrl.models.settings import Hints

_GAUSSIANS = 80
_HARMONICS = 3
_WAVE_SCALE = 1.5  # in standard deviations, so that one period spans all but the far tails of the data
_LIFTED_PENALTY = 1e-12

# What may stand beside the monomials, from the units of the data. Plain sines suit angles in radians.
EXTRA_FEATURES: dict[str, Callable[[Standardiser], Dictionary]] = {
    "sines": lambda units: Fourier(1),
    "waves": lambda units: Fourier(_HARMONICS, centre=units.centre, scale=_WAVE_SCALE * units.scale),
    "gaussians": lambda units: Gaussians(_GAUSSIANS, centre=units.centre, scale=units.scale),
}


@dataclass(frozen=True)
class Form:
    """Which features a model has. A user's dictionary takes the place of the state's order and extra features."""

    history: int
    state_order: int = 1
    extra_features: str = "nothing"
    action_order: int = 1
    products: bool = False  # every state feature times every action feature, and not only the two side by side


class Features:
    """A form's dictionaries, in the units of some rows of a log. `fit` settles what they leave open."""

    def __init__(self, form: Form, log: Log, rows: Array, hints: Hints) -> None:
        self.form, self.n, self.m = form, log.states.shape[1], log.actions.shape[1]
        x = hints.states or Standardiser.of_spread(log.states[rows])
        u = hints.actions or Standardiser.of_spread(log.actions[rows])
        h = form.history
        delayed = Standardiser(
            np.concatenate([np.tile(x.centre, h), np.tile(u.centre, h - 1)]),
            np.concatenate([np.tile(x.scale, h), np.tile(u.scale, h - 1)]),
        )
        self.psi = Monomials(form.action_order, **vars(u))
        self.phi: Dictionary = Monomials(form.state_order, **vars(delayed))
        if hints.dictionary is not None:
            self.phi = _led_by_monomials(hints.dictionary, delayed)
        elif form.extra_features in EXTRA_FEATURES:
            self.phi += EXTRA_FEATURES[form.extra_features](delayed)
        self.width = len(delayed.scale)  # of z
        self.sizes = self.phi.size(self.width), self.psi.size(self.m)
        self.unknowns = self.sizes[0] * self.sizes[1] if form.products else sum(self.sizes) - 1  # for each state
        self.linear = self.unknowns == 1 + self.width + self.m

    def fit(self, log: Log, rows: Array) -> Features:
        self.phi = fitted_and_checked(self.phi, delay_rows(log, rows, self.form.history))
        self.units = self.phi.input_units(self.width)
        return self

    @property
    def linear_terms(self) -> Array:
        """Which of the unknowns multiply a coordinate of z, or of the action, by itself."""
        actions = np.arange(self.m)
        of_actions = self.sizes[0] * (1 + actions) if self.form.products else self.sizes[0] + actions
        return np.isin(np.arange(self.unknowns), [*range(1, 1 + self.width), *of_actions])

    def __call__(self, z: Array, u: Array) -> Array:
        """(rows, d) and (rows, m) -> (rows, unknowns): the first columns of ψ ⊗ φ, or all of them."""
        phi, psi = self.phi(z), self.psi(u)
        return lifted_design(phi, psi) if self.form.products else np.hstack([phi, psi[:, 1:]])

    def problem(self, log: Log, rows: Array) -> Problem:
        """The regression of x′ − x at these rows."""

        def block(part: slice) -> tuple[Array, Array]:
            now = rows[part]
            design = self(delay_rows(log, now, self.form.history), log.actions[now])
            return design, log.states[now + 1] - log.states[now]

        return Problem(len(rows), self.unknowns, block)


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
class StepLaw:
    features: Features
    weights: Array  # (unknowns, n)

    def __call__(self, z: Array, u: Array) -> Array:
        """x′: (rows, d) and (rows, m) -> (rows, n)."""
        features, psi = self.features, self.features.psi(u)
        if features.linear:  # long histories are linear, and lifting them column by column is slow
            constant, of_z, of_action = np.split(self.weights, [1, 1 + features.width])
            return z[:, : features.n] + constant + features.units(z) @ of_z + psi[:, 1:] @ of_action
        phi = features.phi(z)
        size = phi.shape[1]
        if features.form.products:
            parts = phi @ self.weights.reshape(-1, size, features.n)
            return z[:, : features.n] + np.einsum("zri,rz->ri", parts, psi)
        return z[:, : features.n] + phi @ self.weights[:size] + psi[:, 1:] @ self.weights[size:]

    def slopes(self, z: Array, u: Array) -> Array:
        """∂x′/∂z: (rows, d) and (rows, m) -> (rows, n, d)."""
        features, size = self.features, self.features.sizes[0]
        if features.form.products:
            on_phi = np.einsum("zji,rz->irj", self.weights.reshape(-1, size, features.n), features.psi(u))
        else:
            on_phi = self.weights[:size].T[:, None]
        return np.stack([features.phi.vjp(z, row) for row in on_phi], axis=1) + np.eye(features.n, features.width)

    def koopman_matrices(self, log: Log, rows: Array) -> tuple[Array, Array]:
        """K and its decoder. K's rows for x′ are this law, those for the delays are shifts, and the rest are fitted."""
        features, units = self.features, self.features.units
        n, m, width, (size, action_size) = features.n, features.m, features.width, features.sizes
        # z′ and then φ(z′), as sums of ψ ⊗ φ.
        decoder = np.hstack([units.centre[:, None], np.diag(units.scale), np.zeros((width, size - width - 1))])
        after = np.zeros((size * action_size, width))
        if features.form.products:
            after[:, :n] = self.weights
        else:
            after[:size, :n], after[size::size, :n] = self.weights[:size], self.weights[size:]
        after[:size, :n] += decoder[:n].T
        if (past := features.form.history * n) > n:
            actions = features.psi.input_units(m)
            after[:size, n:past] = decoder[: past - n].T
            after[0, past : past + m] = actions.centre
            after[size : size * (m + 1) : size, past : past + m] = np.diag(actions.scale)
            after[:size, past + m :] = decoder[past : width - m].T
        after[0] -= units.centre
        solution = np.hstack([np.eye(len(after), 1), after / units.scale])
        if size > width + 1:
            solution = np.hstack([solution, self._lifted_rows(log, rows)[:, width + 1 :]])
        return as_tensor(solution), decoder

    def _lifted_rows(self, log: Log, rows: Array) -> Array:
        """The regression of φ(z′) on ψ ⊗ φ. A slight pull towards no change settles what the rows leave open."""
        features, h = self.features, self.features.form.history
        phi, after = (features.phi(delay_rows(log, rows + ahead, h)) for ahead in (0, 1))
        design = lifted_design(phi, features.psi(log.actions[rows]))
        changes = ridge_solve(design.T @ design, design.T @ (after - phi), _LIFTED_PENALTY)
        return changes + np.eye(*changes.shape)
