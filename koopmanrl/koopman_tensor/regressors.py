"""Regressors other than `ols`. All but `huber` need only one factorisation of the data, whatever their setting."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array, as_unit
from koopmanrl.core.errors import InputError, warn
from koopmanrl.koopman_tensor.huber import huber_coefficients
from koopmanrl.koopman_tensor.least_squares import RCOND, Problem, factorise, lapack_solve, solve

_AGREEING = 1e-6  # of the largest prediction


class Regression:
    """A problem with the columns of Z and Y scaled to unit RMS, reduced to |R·M − P| with RᵀR = ZᵀZ/N."""

    def __init__(self, problem: Problem, driver: str = "gelsd") -> None:
        self.problem = problem
        self.driver = driver
        self.factors = factors = factorise(problem)
        root = np.sqrt(problem.rows)
        column_rms = as_unit(np.linalg.norm(factors.r, axis=0) / root)
        self.column_scale = column_rms * factors.scale
        self.target_scale = as_unit(np.sqrt(np.diag(factors.target_gram)) / root)
        self.r = factors.r / column_rms / root
        projected = factors.projected
        if factors.full_rank:  # a Cholesky factor is accurate only with the refinement of `ols`
            projected = factors.r @ (solve(problem, factors, "gels") * factors.scale[:, None])
        self.projected = projected / self.target_scale / root

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        """Of R, without the directions that count as zero."""
        left, singular, right = scipy.linalg.svd(self.r)
        keep = singular > RCOND * singular[0]
        return left[:, keep], singular[keep], right[keep]

    def filtered(self, gains: Array) -> Array:
        """The solution with each 1/σ replaced by its gain."""
        left, _, right = self.svd
        return right.T @ (gains[:, None] * (left.T @ self.projected))

    def least_squares(self) -> Array:
        return lapack_solve(self.r, self.projected, self.driver, self.factors.full_rank)

    def on_support(self, columns: Array, output: int) -> Array:
        """Least squares on some columns. Those of a full-rank design have full rank, so plain QR serves."""
        full_rank = self.factors.full_rank
        driver = "gels" if full_rank else self.driver
        return lapack_solve(self.r[:, columns], self.projected[:, [output]], driver, full_rank)[:, 0]

    def fit(self, regressor: Any, setting: float | None = None) -> Array:
        """The coefficients (unknowns, outputs) in the problem's own units, by name or by a scikit-learn estimator."""
        scaled = METHODS[regressor][0](self, setting) if isinstance(regressor, str) else _estimator(self, regressor)
        return scaled * self.target_scale / self.column_scale[:, None]

    def residuals(self, solution: Array) -> Iterator[tuple[Array, Array]]:
        """Each block of Z, unscaled, and what a solution of the scaled problem leaves of the scaled Y there."""
        coefficients = solution / self.column_scale[:, None]
        for design, targets in self.problem.blocks():
            yield design, targets / self.target_scale - design @ coefficients


def _ridge(regression: Regression, penalty: float) -> Array:
    singular = regression.svd[1]
    return regression.filtered(singular / (singular**2 + penalty))


def _tsvd(regression: Regression, cut: float) -> Array:
    singular = regression.svd[1]
    return regression.filtered((singular**2 >= cut * singular[0] ** 2) / singular)


def _sindy(regression: Regression, threshold: float) -> Array:
    solution = regression.least_squares()
    for output, column in enumerate(solution.T):
        support = np.ones(len(column), bool)
        for _ in range(10):
            large = np.abs(column) >= threshold
            if np.array_equal(large, support):
                break
            support = large
            column[:] = 0
            if support.any():
                column[support] = regression.on_support(support, output)
    return solution


def _rrr(regression: Regression, fraction: float) -> Array:
    solution = regression.least_squares()
    right = scipy.linalg.svd(regression.r @ solution, full_matrices=False)[2]
    kept = right[: max(1, int(np.ceil(fraction * solution.shape[1] - 1e-9)))]
    return solution @ kept.T @ kept


def _lasso(regression: Regression, penalty: float) -> Array:
    """The exact minimiser of ½|R·m − p|² + penalty·|m|₁, where coordinate descent crawls on correlated monomials.

    Its dual is a least-distance problem, which non-negative least squares solves (Lawson and Hanson's reduction).
    """
    from scipy.optimize import nnls

    size = len(regression.r)
    moments = regression.r.T @ regression.projected
    matrix = np.vstack([np.hstack([regression.r, -regression.r]), np.zeros(2 * size)])
    last = np.eye(1, size + 1, size)[0]
    solution = np.zeros_like(moments)
    for output, moment in enumerate(moments.T):
        matrix[-1] = np.concatenate([moment, -moment]) - penalty
        parts = nnls(matrix, last, maxiter=1000 * size)[0]
        solution[:, output] = (parts[:size] - parts[size:]) / (1 - matrix[-1] @ parts)
    return solution


def _tls(regression: Regression, _: None) -> Array:
    """Errors in the regressors too, for each output by itself."""
    squares = np.sum([(block**2).sum(0) for _, block in regression.residuals(regression.least_squares())], axis=0)
    left, singular, right = regression.svd
    solution = np.zeros(regression.projected.shape)
    for output, residual in enumerate(np.sqrt(squares / regression.problem.rows)):
        augmented = np.diag(np.append(singular, residual))
        augmented[:-1, -1] = left.T @ regression.projected[:, output]
        null = scipy.linalg.svd(augmented)[2][-1]
        if abs(null[-1]) < RCOND:
            raise InputError("total least squares has no solution here: the regressors are nearly dependent.")
        solution[:, output] = right.T @ (-null[:-1] / null[-1])
    return solution


def _huber(regression: Regression, _: None) -> Array:
    """As a correction to least squares, so that an exact fit stays exact."""
    _left, singular, right = regression.svd
    least = regression.least_squares()
    to_solution = right.T / singular / np.sqrt(regression.problem.rows)
    to_basis = to_solution / regression.column_scale[:, None]
    blocks = [(design @ to_basis, residuals) for design, residuals in regression.residuals(least)]
    return least + to_solution @ huber_coefficients(*map(np.concatenate, zip(*blocks, strict=True)))


def _estimator(regression: Regression, estimator: Any) -> Array:
    """The coefficients are read off the predictions, since some estimators' `coef_` is for centred or scaled data."""
    from sklearn.base import clone

    name = type(estimator).__name__
    design, targets = regression.problem.block(slice(regression.problem.rows))
    design = design / regression.column_scale
    targets = targets / regression.target_scale
    size = design.shape[1]
    sample = design[:: max(1, len(design) // 1000)]
    probes = np.vstack([np.zeros(size), np.eye(size), sample])
    predicted = np.zeros((len(probes), targets.shape[1]))
    if name.startswith("MultiTask"):  # these want a matrix, and every other linear regressor takes a single output
        predicted = clone(estimator).fit(design, targets).predict(probes)
    else:
        for output in np.flatnonzero(targets.any(axis=0)):
            predicted[:, output] = np.ravel(clone(estimator).fit(design, targets[:, output]).predict(probes))
    intercept, at_axes, at_sample = np.split(predicted, [1, 1 + size])
    solution = at_axes - intercept
    if not (np.abs(sample @ solution + intercept - at_sample) <= _AGREEING * np.abs(at_sample).max(axis=0)).all():
        raise InputError(f"regressor must be linear, but the predictions of {name} are not.")

    constant = np.flatnonzero((np.ptp(design, axis=0) == 0) & (design[0] != 0))
    if len(constant):
        solution[constant[0]] += intercept[0] / design[0, constant[0]]
    elif np.abs(intercept).max() > _AGREEING * np.abs(targets).max():
        warn(f"the intercept of {name} is lost, since the dictionaries have no constant.")
    return solution


# name: (method, the settings tried when none is given)
METHODS: dict[str, tuple[Callable[[Regression, Any], Array], tuple[float, ...]]] = {
    "ridge": (_ridge, (1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2)),
    "sindy": (_sindy, (1e-4, 1e-3, 1e-2, 3e-2, 1e-1)),
    "rrr": (_rrr, (0.25, 0.5, 0.75, 0.9, 1.0)),
    "tsvd": (_tsvd, (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)),
    "lasso": (_lasso, (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)),
    "tls": (_tls, ()),
    "huber": (_huber, ()),
}


def settings_grid(regressor: Any) -> tuple[float, ...]:
    """The settings that are tried for any regressor. It is empty for one that takes none."""
    return METHODS[regressor][1] if isinstance(regressor, str) and regressor in METHODS else ()


def training_rows(x: Array, x_next: Array) -> int:
    """The rows before the last 20% of whole paths. A path goes on while a row starts where the one before it ended."""
    starts = np.flatnonzero((x[1:] != x_next[:-1]).any(axis=1)) + 1
    if not len(starts):
        return len(x) - max(1, len(x) // 5)
    return int(starts[-max(1, round((len(starts) + 1) / 5))])


def choose_setting(name: str, problem: Problem, training: Regression) -> float:
    """The setting of least error on the rows of `problem` that follow those of `training`."""
    grid = METHODS[name][1]
    solutions = [training.fit(name, setting) for setting in grid]
    errors = np.zeros(len(grid))
    for design, targets in problem.blocks(training.problem.rows):
        errors += [(((design @ solution - targets) / training.target_scale) ** 2).sum() for solution in solutions]
    return grid[int(np.argmin(errors))]


def hold_out(name: str, problem: Problem, rows: int, driver: str) -> Regression | None:
    """The first `rows` rows, on which to choose a setting, if they are enough."""
    if rows >= problem.unknowns:
        return Regression(problem.head(rows), driver)
    warn(f"there are too few transitions to hold some out and choose the setting of {name}: a middling one is used.")
    return None
