"""One step of a forecasting model, x′ = x + features(z, u)·weights, and the Koopman tensor that contains it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.delays import delay_rows
from koopmanrl.data.logs.reading import Log
from koopmanrl.koopman_tensor.dictionaries import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.least_squares import Problem, ols
from koopmanrl.koopman_tensor.tensor import KoopmanTensor, as_tensor, lifted_design

_GAUSSIANS = 80
_HARMONICS = 3
_WAVE_SCALE = 1.5  # in standard deviations, so that one period spans all but the far tails of the data
_LIFTED_PENALTY = 1e-12


@dataclass(frozen=True)
class Form:
    """Which features a model has."""

    history: int
    state_order: int = 1
    extra_features: str = "nothing"
    action_order: int = 1
    products: bool = False  # every state feature times every action feature, and not only the two side by side

    def sizes(self, n: int, m: int) -> tuple[int, int]:
        """|φ| and |ψ|."""
        width = self.history * (n + m) - m
        extra = {"nothing": 0, "sines": 2 * width, "waves": 2 * _HARMONICS * width, "gaussians": _GAUSSIANS}
        return math.comb(width + self.state_order, width) + extra[self.extra_features], math.comb(
            m + self.action_order, m
        )

    def unknowns(self, n: int, m: int) -> int:
        """For each state."""
        phi, psi = self.sizes(n, m)
        return phi * psi if self.products else phi + psi - 1

    @property
    def linear(self) -> bool:
        return self == Form(self.history)


def units_of(values: Array) -> Standardiser:
    moments = Standardiser.fit(values)
    # Without the epsilon, which would swamp a state that is tiny in its units.
    spread = np.sqrt(np.mean((values - moments.centre) ** 2, axis=0))
    return Standardiser(moments.centre, np.where(np.ptp(values, axis=0) > 0, spread, 1.0))


class Features:
    """A form's dictionaries, in the units of some rows of a log."""

    def __init__(self, form: Form, log: Log, rows: Array) -> None:
        self.form, self.n, self.m = form, len(log.state_names), len(log.action_names)
        x, u, h = units_of(log.states[rows]), units_of(log.actions[rows]), form.history
        self.centre = np.concatenate([np.tile(x.centre, h), np.tile(u.centre, h - 1)])
        self.scale = np.concatenate([np.tile(x.scale, h), np.tile(u.scale, h - 1)])
        self.psi = Monomials(form.action_order, centre=u.centre, scale=u.scale)
        self.phi: Dictionary = Monomials(form.state_order, centre=self.centre, scale=self.scale)
        if form.extra_features == "sines":  # of the raw values, which suits angles in radians
            self.phi += Fourier(1)
        elif form.extra_features == "waves":
            self.phi += Fourier(_HARMONICS, centre=self.centre, scale=_WAVE_SCALE * self.scale)
        elif form.extra_features == "gaussians":
            self.phi += Gaussians(_GAUSSIANS, centre=self.centre, scale=self.scale).fit(delay_rows(log, rows, h))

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

        return Problem(len(rows), self.form.unknowns(self.n, self.m), block)


@dataclass(frozen=True)
class StepLaw:
    features: Features
    weights: Array  # (unknowns, n)

    def __call__(self, z: Array, u: Array) -> Array:
        """x′: (rows, d) and (rows, m) -> (rows, n)."""
        features, psi = self.features, self.features.psi(u)
        if features.form.linear:  # long histories are linear, and lifting them column by column is slow
            gains, own = self.weights[1 : -features.m] / features.scale[:, None], self.weights[-features.m :]
            return z[:, : features.n] + self.weights[0] + (z - features.centre) @ gains + psi[:, 1:] @ own
        phi = features.phi(z)
        size = phi.shape[1]
        if features.form.products:
            parts = phi @ self.weights.reshape(-1, size, features.n)
            return z[:, : features.n] + np.einsum("zri,rz->ri", parts, psi)
        return z[:, : features.n] + phi @ self.weights[:size] + psi[:, 1:] @ self.weights[size:]

    def tensor(self, log: Log, rows: Array, regressor: str, setting: float | None, driver: str) -> KoopmanTensor:
        """K's rows for x′ are this law and those for the delays are exact shifts. The rest are fitted at `rows`."""
        features, h = self.features, self.features.form.history
        n, m, width = features.n, features.m, len(features.centre)
        size, action_size = features.form.sizes(n, m)
        weights = self.weights
        if not features.form.products:
            weights = np.zeros((size * action_size, n))
            weights[:size], weights[size::size] = self.weights[:size], self.weights[size:]
        solution = np.zeros((size * action_size, size))  # of the regression of φ(z′) on ψ ⊗ φ
        solution[0, 0] = 1
        solution[:, 1 : n + 1] = weights / features.scale[:n]
        solution[1 : n + 1, 1 : n + 1] += np.eye(n)
        for target in range(n, width):
            if target < h * n:
                source = 1 + target - n
            else:  # the newest past action is u itself, which is ψ's linear part times φ's constant
                source = size * (1 + target - h * n) if target < h * n + m else 1 + target - m
            solution[source, 1 + target] = 1
        if size > width + 1:
            solution[:, width + 1 :] = self._lifted_rows(log, rows, driver)[:, width + 1 :]
        decoder = np.hstack([features.centre[:, None], np.diag(features.scale), np.zeros((width, size - width - 1))])
        return KoopmanTensor.from_state(
            {
                "K": as_tensor(solution),
                "decoder": decoder,
                "state_dictionary": features.phi.to_state(),
                "action_dictionary": features.psi.to_state(),
                "action_size": m,
                "regressor": regressor,
                "regressor_setting": setting,
                "chosen_setting": setting,
                "lstsq_driver": driver,
                "generator_dt": None,
            }
        )

    def _lifted_rows(self, log: Log, rows: Array, driver: str) -> Array:
        """The regression of φ(z′) on ψ ⊗ φ. A slight pull towards no change settles what the rows leave open."""
        features, h = self.features, self.features.form.history
        phi, after = (features.phi(delay_rows(log, rows + ahead, h)) for ahead in (0, 1))
        design = lifted_design(phi, features.psi(log.actions[rows]))
        norms = np.linalg.norm(design, axis=0)
        penalty = np.diag(np.sqrt(_LIFTED_PENALTY) * np.where(norms > 0, norms, 1.0))
        targets = np.vstack([after - phi, np.zeros((len(penalty), phi.shape[1]))])
        return ols(np.vstack([design, penalty]), targets, driver) + np.eye(len(penalty), phi.shape[1])
