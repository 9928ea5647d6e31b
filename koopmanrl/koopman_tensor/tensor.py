"""The controlled Koopman tensor."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core import storage
from koopmanrl.core.arrays import Array, as_floats, as_points, as_rows
from koopmanrl.core.choices import REGRESSORS
from koopmanrl.core.errors import InputError, unknown, warn
from koopmanrl.core.files import PathLike
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, as_dictionary, fitted_and_checked
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_from_state, dictionary_state
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials, leading_order
from koopmanrl.koopman_tensor.estimator import Estimator
from koopmanrl.koopman_tensor.least_squares import Problem, check_driver, factorise, solve, warn_of_rank
from koopmanrl.koopman_tensor.regressors import Regression, choose_setting, hold_out, settings_grid, training_rows
from koopmanrl.koopman_tensor.spectrum import Spectrum, spectrum_of

# The fit holds a few square matrices of this side: about 3 GB at the limit.
MAX_UNKNOWNS = 8192


@dataclass(eq=False, repr=False)
class KoopmanTensor(Estimator):
    """K of shape (|φ|, |φ|, |ψ|), such that E[φ(x′) | x, u] ≈ Kᵘφ(x) with Kᵘ[i, j] = Σ_z K[i, j, z]·ψ_z(u).

    A dictionary may be a `torch.nn.Module`. `regressor` is ols, ridge, sindy, rrr, tsvd, lasso, tls, huber or a
    scikit-learn linear regressor. A `regressor_setting` left open is chosen on the last 20% of whole paths, and kept
    in `chosen_setting`.
    With `generator_dt`, the time step of the data, K is the generator: dφ/dt ≈ Kᵘφ(x).

    `fit` sets `K`, the `decoder` from features to states, and the fitted `state_dictionary` and `action_dictionary`.
    |φ|·|ψ| may be at most 8,192. The size of the thread pools changes the last bits of a fit, here and in `ols`:
    fix it with `threadpoolctl.threadpool_limits` where that matters.
    """

    state_dictionary: Dictionary
    action_dictionary: Dictionary
    regressor: Any = "ols"
    _: KW_ONLY
    regressor_setting: float | None = None
    lstsq_driver: str = "gelsd"
    generator_dt: float | None = None

    stride = 1  # the action repeat: the environment's steps that one of its own spans. Only format 2 has more.

    def __post_init__(self) -> None:
        for name in ("state_dictionary", "action_dictionary"):
            if not isinstance(dictionary := as_dictionary(getattr(self, name)), Dictionary):
                raise InputError(f"{name} must be a dictionary such as Monomials(2), not {dictionary!r}.")
            setattr(self, name, dictionary)
        check_regressor(self.regressor, self.regressor_setting)
        check_driver(self.lstsq_driver)
        if self.generator_dt is not None and not 0 < self.generator_dt < np.inf:
            raise InputError(f"generator_dt must be positive and finite, not {self.generator_dt}.")
        self._unfitted = (self.state_dictionary, self.action_dictionary)

    def __getattr__(self, name: str) -> Any:
        if name in ("K", "decoder", "chosen_setting"):
            raise _NotFitted(f"this tensor has no {name} yet: call fit(x, u, x_next) first.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def fit(self, x: ArrayLike, u: ArrayLike, x_next: ArrayLike | None = None) -> KoopmanTensor:
        """Regress φ(x′) on ψ(u) ⊗ φ(x). A row is a sample: (rows, n), (rows, m) and (rows, n).

        As in scikit-learn, `fit(X, y)` takes the states and the actions side by side in X, and the next states as y.
        """
        if x_next is None:
            x_next = as_rows("y", u)
            x, u = _apart(as_rows("X", x, len(x_next)), x_next.shape[1])
        x = as_rows("x", x)
        u = as_rows("u", u, len(x))
        x_next = as_rows("x_next", x_next, *x.shape)
        phi, psi = self._unfitted
        check_size(phi.size(x.shape[1]), psi.size(u.shape[1]), len(x))
        phi = fitted_and_checked(phi.fit_steps(x, u, x_next), x)
        psi = fitted_and_checked(psi, u)
        setting = self.regressor_setting
        # On φ(x′) itself the other regressors would shrink the dynamics away and keep the identity.
        increments = self.regressor != "ols"
        problem = tensor_problem(phi, psi, x, u, x_next, increments, self.generator_dt)
        if increments:
            if setting is None and (grid := settings_grid(self.regressor)):
                training = hold_out(self.regressor, problem, training_rows(x, x_next), self.lstsq_driver)
                setting = choose_setting(self.regressor, problem, training) if training else grid[len(grid) // 2]
            tensor = as_tensor(Regression(problem, self.lstsq_driver).fit(self.regressor, setting))
            if self.generator_dt is None:
                tensor[:, :, _constant_feature(psi, u)] += np.eye(len(tensor))
        else:
            factors = factorise(problem)
            if not factors.full_rank:
                warn_of_rank(factors, self.lstsq_driver, _likely_cause(phi, psi, x, u))
            tensor = as_tensor(solve(problem, factors, self.lstsq_driver))
        self.state_dictionary = phi
        self.action_dictionary = psi
        return self.filled(tensor, _fit_decoder(phi, x, self.lstsq_driver), u.shape[1], setting)

    def filled(self, tensor: Array, decoder: Array, action_size: int, setting: float | None) -> KoopmanTensor:
        """Take the outcome of a fit, wherever it was made."""
        self.K = tensor
        self.decoder = decoder
        self.action_size = action_size
        self.chosen_setting = setting
        return self

    def operator(self, u: ArrayLike) -> Array:
        """Kᵘ: (..., m) -> (..., |φ|, |φ|)."""
        return np.einsum("ijz,...z->...ij", self.K, self.action_dictionary(as_points("u", u, self.action_size)))

    def predict_features(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The expected φ(x′): (..., n) and (..., m) -> (..., |φ|)."""
        x = as_points("x", x, len(self.decoder))
        u = as_points("u", u, self.action_size)
        try:
            np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
        except ValueError:
            raise InputError(
                f"x and u must have the same number of rows, not shapes {x.shape} and {u.shape}."
            ) from None
        if self.stride > 1:
            warn(f"a step of this tensor spans {self.stride} of the environment's. Train again for single steps.")
        return self.advance(self.state_dictionary(x), u)

    def predict(self, x: ArrayLike, u: ArrayLike | None = None) -> Array:
        """The expected next state: (..., n) and (..., m) -> (..., n). Without u, x has the actions as last columns."""
        if u is None:
            x, u = _apart(as_points("X", x, len(self.decoder) + self.action_size), len(self.decoder))
        return self.predict_features(x, u) @ self.decoder.T

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """R² of `predict(X)` for the next states y, as the mean over the states."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(X)))

    def spectrum(self, x: ArrayLike, u: ArrayLike, x_next: ArrayLike, at: ArrayLike | None = None) -> Spectrum:
        """That of Kᵘ for the action `at`, which is zero by default. Its residuals are measured on these transitions."""
        x = as_rows("x", x, columns=len(self.decoder))
        u = as_rows("u", u, len(x), self.action_size)
        at = np.zeros(self.action_size) if at is None else np.ravel(as_floats("at", at))
        if len(at) != self.action_size:
            raise InputError(f"at needs {self.action_size} number(s), one for each action, not {len(at)}.")
        x_next = as_rows("x_next", x_next, *x.shape)
        phi = self.state_dictionary
        with np.errstate(over="ignore", invalid="ignore"):
            errors = (phi(x_next) - self.advance(phi(x), u)) / (self.generator_dt or 1)
            return spectrum_of(self.operator(at), phi, x, errors, generator=self.generator_dt is not None)

    def advance(self, features: Array, u: Array) -> Array:
        """One step in the lifted space, unchecked."""
        psi = self.action_dictionary(u)
        mapped = sum(psi[..., z, None] * (features @ self.K[:, :, z].T) for z in range(self.K.shape[2]))
        return np.asarray(mapped if self.generator_dt is None else features + self.generator_dt * mapped)

    def save(self, path: PathLike) -> None:
        """Write a file that `KoopmanTensor.load` and `koopmanrl.load` open."""
        storage.save(path, "tensor", self.to_state())

    @classmethod
    def load(cls, path: PathLike) -> KoopmanTensor:
        """Open a file that `save` wrote."""
        return storage.load(path, {"tensor": cls.from_state})

    def to_state(self) -> State:
        return {
            "K": self.K,
            "decoder": self.decoder,
            "state_dictionary": dictionary_state(self.state_dictionary),
            "action_dictionary": dictionary_state(self.action_dictionary),
            "action_size": self.action_size,
            "regressor": self.regressor if isinstance(self.regressor, str) else repr(self.regressor),
            "regressor_setting": self.regressor_setting,
            "chosen_setting": self.chosen_setting,
            "lstsq_driver": self.lstsq_driver,
            "generator_dt": self.generator_dt,
        } | ({"stride": self.stride} if self.stride > 1 else {})

    @classmethod
    def from_state(cls, state: State) -> KoopmanTensor:
        dictionaries = (dictionary_from_state(state[name]) for name in ("state_dictionary", "action_dictionary"))
        tensor = cls(*dictionaries, lstsq_driver=state["lstsq_driver"], generator_dt=state["generator_dt"])
        tensor.regressor = state["regressor"]
        tensor.regressor_setting = state["regressor_setting"]
        tensor.stride = state.get("stride", 1)
        return tensor.filled(state["K"], state["decoder"], state["action_size"], state["chosen_setting"])

    def __repr__(self) -> str:
        return f"KoopmanTensor({self.state_dictionary!r}, {self.action_dictionary!r}, regressor={self.regressor!r})"


class _NotFitted(InputError, AttributeError):
    pass


def _apart(joint: Array, n: int) -> tuple[Array, Array]:
    if joint.shape[-1] <= n:
        raise InputError(
            f"X must hold the {n} state(s) and then the actions, but has {joint.shape[-1]} column(s). "
            "Give fit(X, y) or fit(x, u, x_next)."
        )
    return joint[..., :n], joint[..., n:]


def check_regressor(regressor: Any, setting: float | None) -> None:
    if not isinstance(regressor, str):
        if isinstance(regressor, type) or not (hasattr(regressor, "get_params") and hasattr(regressor, "predict")):
            raise InputError(f"regressor must be a name or a scikit-learn regressor object, not {regressor!r}.")
    elif regressor not in REGRESSORS:
        raise InputError(unknown("regressor", regressor, REGRESSORS))
    if setting is None:
        return
    if not settings_grid(regressor):
        raise InputError(f"the regressor {regressor} takes no regressor_setting.")
    if not 0 < setting <= (1 if regressor in ("rrr", "tsvd") else np.finfo(float).max):
        raise InputError(f"regressor_setting must be positive (for rrr and tsvd at most 1), not {setting}.")


def check_size(state_features: int, action_features: int, transitions: int) -> None:
    """Refuse a fit that cannot be made, before any work is done."""
    unknowns = state_features * action_features
    count = f"{unknowns:,} unknowns ({state_features:,} state features × {action_features:,} action features)"
    if unknowns > MAX_UNKNOWNS:
        raise InputError(
            f"the tensor would not fit in memory: each of its rows has {count}, and the limit is {MAX_UNKNOWNS:,} "
            "(about 3 GB). Lower state_order or action_order."
        )
    if transitions < unknowns:
        raise InputError(
            f"there are fewer transitions than unknowns: {transitions:,} transitions for {count}. "
            "Use more or longer paths, or lower state_order or action_order."
        )


def lifted_design(phi: Array, psi: Array) -> Array:
    """ψ ⊗ φ by row: (rows, |φ|) and (rows, |ψ|) -> (rows, |ψ|·|φ|)."""
    return (np.ascontiguousarray(psi.T)[:, None] * np.ascontiguousarray(phi.T)).reshape(-1, len(phi)).T


def tensor_problem(
    phi: Dictionary,
    psi: Dictionary,
    x: Array,
    u: Array,
    x_next: Array,
    increments: bool = False,
    generator_dt: float | None = None,
) -> Problem:
    """The regression of φ(x′), of φ(x′) − φ(x), or of the estimate of dφ/dt, on ψ(u) ⊗ φ(x)."""

    def block(rows: slice) -> tuple[Array, Array]:
        features = phi(x[rows])
        if generator_dt is not None:
            targets = phi.taylor_change(x[rows], x_next[rows] - x[rows]) / generator_dt
        else:
            targets = phi(x_next[rows]) - features if increments else phi(x_next[rows])
        return lifted_design(features, psi(u[rows])), targets

    return Problem(len(x), phi.size(x.shape[1]) * psi.size(u.shape[1]), block)


def as_tensor(solution: Array) -> Array:
    """The coefficients of a `tensor_problem`, (|ψ|·|φ|, |φ|), as K."""
    size = solution.shape[1]
    return np.ascontiguousarray(solution.reshape(-1, size, size).transpose(2, 1, 0))


def _constant_feature(psi: Dictionary, u: Array) -> int:
    ones = np.flatnonzero((psi(u[:: max(1, len(u) // 1000)]) == 1).all(axis=0))
    if not len(ones):
        raise InputError("this regressor needs a constant among the action features: add Monomials(0) to them.")
    return int(ones[0])


def _fit_decoder(phi: Dictionary, x: Array, driver: str) -> Array:
    # Where φ starts with 1 and x, those alone give x exactly; leaning on other features would only import their errors.
    n = x.shape[1]
    used = Monomials(1, **vars(phi.input_units(n))) if leading_order(phi) else phi
    problem = Problem(len(x), used.size(n), lambda rows: (used(x[rows]), x[rows]))
    decoder = np.zeros((n, phi.size(n)))
    decoder[:, : problem.unknowns] = solve(problem, factorise(problem), driver).T
    return decoder


def _likely_cause(phi: Dictionary, psi: Dictionary, x: Array, u: Array) -> str:
    for name, values in (("action", u), ("state", x)):
        if len(constant := np.flatnonzero(np.ptp(values, axis=0) == 0)):
            return f"{name} column {constant[0]} never changes"

    def deficient(dictionary: Dictionary, values: Array) -> bool:
        points = values[:: max(1, len(values) // 20_000)]
        problem = Problem(len(points), dictionary.size(points.shape[1]), lambda i: (dictionary(points[i]), points[i]))
        return problem.rows >= problem.unknowns and not factorise(problem).full_rank

    if deficient(psi, u):
        return "the actions take too few distinct values for the action dictionary, or depend on one another"
    if deficient(phi, x):
        return (
            "the state features depend on one another, as when a state is repeated or constrained (cos² + sin² = 1), "
            "the states lie far from the origin for their spread, or the order is too high for the data"
        )
    return "the actions seem a function of the state, as under feedback with no added noise, or the paths are too few"
