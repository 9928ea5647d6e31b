"""Regressors other than `ols`. All but `huber` need only one factorisation of the data, whatever their setting."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.koopman_tensor.huber import huber_coefficients
from koopmanrl.koopman_tensor.least_squares import RCOND, Factorisation, Problem, factorise, lapack_solve, solve

_AGREEING = 1e-6  # of the largest prediction


class Regression:
    """A problem with the columns of Z and Y scaled to unit RMS, reduced to |R·M − P| with RᵀR = ZᵀZ/N."""

    def __init__(self, problem: Problem, driver: str = "gelsd") -> None:
        self.problem, self.driver = problem, driver
        self.factors: Factorisation = factorise(problem)
        root = np.sqrt(problem.rows)
        column_rms = _or_one(np.linalg.norm(self.factors.r, axis=0) / root)
        self.column_scale = column_rms * self.factors.scale
        self.target_scale = _or_one(np.sqrt(np.diag(self.factors.target_gram)) / root)
        self.r = self.factors.r / column_rms / root
        projected = self.factors.projected
        if self.factors.rank == problem.unknowns:  # a Cholesky factor is accurate only with the refinement of `ols`
            projected = self.factors.r @ (solve(problem, self.factors, "gels") * self.factors.scale[:, None])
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

    def least_squares(self, columns: Any = slice(None), outputs: Any = slice(None)) -> Array:
        full_rank = self.factors.rank == self.problem.unknowns
        return lapack_solve(self.r[:, columns], self.projected[:, outputs], self.driver, full_rank)

    def on_support(self, columns: Array, output: int) -> Array:
        """Least squares on some columns. Those of a full-rank design have full rank, so plain QR serves."""
        if self.factors.rank < self.problem.unknowns:
            return self.least_squares(columns, [output])[:, 0]
        return lapack_solve(self.r[:, columns], self.projected[:, [output]], "gels")[:, 0]

    def fit(self, regressor: Any, setting: float | None = None) -> Array:
        """The coefficients (unknowns, outputs) in the problem's own units, by name or by a scikit-learn estimator."""
        scaled = METHODS[regressor][0](self, setting) if isinstance(regressor, str) else _estimator(self, regressor)
        return scaled * self.target_scale / self.column_scale[:, None]

    def scaled_data(self) -> tuple[Array, Array]:
        """All rows at once, for the regressors that must see them."""
        design, targets = self.problem.block(slice(0, self.problem.rows))
        return design / self.column_scale, targets / self.target_scale


def _or_one(scale: Array) -> Array:
    return np.where(scale > 0, scale, 1.0)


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
            support, column[:] = large, 0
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

    size, moments = len(regression.r), regression.r.T @ regression.projected
    matrix = np.vstack([np.hstack([regression.r, -regression.r]), np.zeros(2 * size)])
    last, solution = np.eye(1, size + 1, size)[0], np.zeros_like(moments)
    for output, moment in enumerate(moments.T):
        matrix[-1] = np.concatenate([moment, -moment]) - penalty
        parts = nnls(matrix, last, maxiter=1000 * size)[0]
        solution[:, output] = (parts[:size] - parts[size:]) / (1 - matrix[-1] @ parts)
    return solution


def _tls(regression: Regression, _: None) -> Array:
    """Errors in the regressors too, for each output by itself."""
    size = len(regression.r)
    least = regression.least_squares()
    squares, to_fit = np.zeros(least.shape[1]), least / regression.column_scale[:, None]
    for design, targets in regression.problem.blocks():
        squares += ((targets / regression.target_scale - design @ to_fit) ** 2).sum(0)
    left, singular, right = regression.svd
    rank, solution = len(singular), np.zeros((size, len(squares)))
    for output, residual in enumerate(np.sqrt(squares / regression.problem.rows)):
        augmented = np.diag(np.append(singular, residual))
        augmented[:rank, rank] = left.T @ regression.projected[:, output]
        null = scipy.linalg.svd(augmented)[2][-1]
        if abs(null[-1]) < RCOND:
            raise InputError("total least squares has no solution here: the regressors are nearly dependent.")
        solution[:, output] = right.T @ (-null[:-1] / null[-1])
    return solution


def _huber(regression: Regression, _: None) -> Array:
    """As a correction to least squares, so that an exact fit stays exact."""
    _left, singular, right = regression.svd
    least, to_solution = regression.least_squares(), right.T / singular / np.sqrt(regression.problem.rows)
    to_fit, to_basis = (matrix / regression.column_scale[:, None] for matrix in (least, to_solution))
    blocks = [
        (design @ to_basis, targets / regression.target_scale - design @ to_fit)
        for design, targets in regression.problem.blocks()
    ]
    return least + to_solution @ huber_coefficients(*map(np.concatenate, zip(*blocks, strict=True)))


def _affine_form(fitted: Any, design: Array) -> tuple[Array, Array]:
    """Slopes (features, outputs) and an intercept: the estimator's own, if they are what it predicts by."""
    inner = getattr(fitted, "estimator_", fitted)
    if not hasattr(inner, "coef_"):
        raise InputError(f"regressor must be linear, but {type(fitted).__name__} has no coef_ once fitted.")
    slopes, intercept = np.atleast_2d(inner.coef_).T, np.ravel(getattr(inner, "intercept_", 0.0))
    if not hasattr(fitted, "predict"):
        return slopes, intercept

    def predict(rows: Array) -> Array:
        return np.reshape(fitted.predict(rows), (len(rows), -1))

    def agrees() -> bool:
        return len(slopes) == size and np.abs(rows @ slopes + intercept - expected).max() <= allowed

    rows, size = design[:: max(1, len(design) // 1000)], design.shape[1]
    allowed = _AGREEING * np.abs(expected := predict(rows)).max()
    if not agrees():
        intercept = predict(np.zeros((1, size)))[0]
        slopes = predict(np.eye(size)) - intercept
    if not agrees():
        raise InputError(f"regressor must be linear, but the predictions of {type(fitted).__name__} are not.")
    return slopes, intercept


def _estimator(regression: Regression, estimator: Any) -> Array:
    from sklearn.base import clone

    design, targets = regression.scaled_data()
    constant = np.flatnonzero((np.ptp(design, axis=0) == 0) & (design[0] != 0))
    solution = np.zeros((design.shape[1], targets.shape[1]))
    for output in np.flatnonzero(targets.any(axis=0)):
        # One output at a time suits every linear regressor but the multi-task ones, which want a matrix.
        wants_matrix = type(estimator).__name__.startswith("MultiTask")
        fitted = clone(estimator).fit(design, targets if wants_matrix else targets[:, output])
        slopes, intercept = _affine_form(fitted, design)
        outputs = slice(None) if wants_matrix else slice(output, output + 1)
        solution[:, outputs] = slopes
        if len(constant):
            solution[constant[0], outputs] += intercept / design[0, constant[0]]
        elif np.abs(intercept).max() > _AGREEING * np.abs(targets).max():
            warn(f"the intercept of {type(estimator).__name__} is lost, since the dictionaries have no constant.")
        if wants_matrix:
            break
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


def training_rows(x: Array, x_next: Array) -> int:
    """The rows before the last 20% of whole paths. A path goes on while a row starts where the one before it ended."""
    starts = np.flatnonzero((x[1:] != x_next[:-1]).any(axis=1)) + 1
    if not len(starts):
        return len(x) - max(1, len(x) // 5)
    return int(starts[-max(1, round((len(starts) + 1) / 5))])


def choose_setting(name: str, problem: Problem, training: Regression) -> float:
    """The setting of least error on the rows of `problem` that follow those of `training`."""
    grid = METHODS[name][1]
    solutions, errors = [training.fit(name, setting) for setting in grid], np.zeros(len(grid))
    for design, targets in problem.blocks(training.problem.rows):
        errors += [(((design @ solution - targets) / training.target_scale) ** 2).sum() for solution in solutions]
    return grid[int(np.argmin(errors))]


def hold_out(name: str, problem: Problem, rows: int, driver: str) -> Regression | None:
    """The first `rows` rows, on which to choose a setting, if they are enough."""
    if rows >= problem.unknowns:
        return Regression(problem.head(rows), driver)
    warn(f"there are too few transitions to hold some out and choose the setting of {name}: a middling one is used.")
    return None
