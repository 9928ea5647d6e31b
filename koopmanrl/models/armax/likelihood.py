"""Regression under moving-average noise, by its exact likelihood.

The noise is C(q)·e for white e, with C = Σₖ exp(noiseₖ)·Δ^(order − k)·q⁻ᵏ and noise₀ = 0. Slow plants put the roots of
C close to 1, where they hang on the last digits of its plain coefficients, but not on those of these.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.linalg
import scipy.special

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel

_FLOOR = 1e-7  # of a state's standard deviation: a smaller prediction error counts as none
_RIDGE = 1e-9  # only so that columns that repeat one another get a solution
_DIFFERENCE = 1e-4
_FIRST_DAMPING = 0.1
_MOST_DAMPING = 1e5
_LONGEST_STEP = 2.0
_LEAST_NOISE = -25.0
_CONVERGED = 0.2  # of the deviance


@dataclass(frozen=True)
class Fit:
    coefficients: Array
    noise: Array
    innovations: Array  # the one-step prediction errors, made white
    deviance: float  # −2·log likelihood, up to a constant


def noise_with_roots(distances: Sequence[float]) -> Array:
    """For roots of C that lie so far below 1."""
    return np.log(np.poly(np.negative(distances))[1:])


def with_order(noise: Array, order: int) -> Array:
    """The same noise, written with more roots: the new ones are at zero."""
    return np.log(np.convolve(np.exp(np.r_[0, noise]), np.poly(-np.ones(order - len(noise))))[1:])


def whitened(columns: Array, noise: Array, ages: Array) -> Array:
    """Columns (k, rows) in which this noise is white. `ages` counts the rows from the start of their segment.

    They are scaled so that least squares on them is maximum likelihood, whatever the noise.
    """
    return _whiten(np.exp(np.r_[0, noise]) @ _basis(len(noise)), ages, columns)


def least_squares(table: Array, noise: Array, ages: Array) -> Fit:
    """Generalised least squares of the last row of the table (k + 1, rows) on the others, under a known noise."""
    return _solved(whitened(table, noise, ages), noise, 0.0)


def maximum_likelihood(table: Array, noise: Array, ages: Array, rounds: int, shift: Array | float = 0.0) -> Fit:
    """Likewise with the noise fitted too, from this first guess, by Levenberg–Marquardt steps.

    A `shift` is added to the innovations, which makes a bootstrap replicate.
    """
    white = whitened(table, noise, ages)
    fit = _solved(white, noise, shift)
    damping = _FIRST_DAMPING
    k = len(fit.coefficients)
    for _ in range(rounds):
        residuals = (np.r_[-fit.coefficients, 1] @ table)[None]
        nudged = [whitened(residuals, fit.noise + step, ages) for step in _DIFFERENCE * np.eye(len(noise))]
        jacobian = (np.vstack(nudged) + shift - fit.innovations) / _DIFFERENCE
        # The coefficients follow the noise, so only what they cannot do is left to it.
        reduced = _triangle(np.vstack([white[:-1], jacobian, fit.innovations]))[k:, k:] / deviation(fit.innovations)
        gram = reduced.T @ reduced
        gain = -1.0
        while gain < 0 and damping < _MOST_DAMPING:
            step = np.linalg.solve(gram[:-1, :-1] + damping * np.eye(len(noise)), -gram[-1, :-1])
            noise = np.maximum(fit.noise + step / max(1, np.abs(step).max() / _LONGEST_STEP), _LEAST_NOISE)
            trial = _solved(trial_white := whitened(table, noise, ages), noise, shift)
            gain = fit.deviance - trial.deviance
            damping *= 0.3 if gain >= 0 else 10
        if gain > 0:
            fit = trial
            white = trial_white
        if gain < _CONVERGED:
            break
    return fit


def deviance_of_subsets(table: Array, noise: Array, ages: Array) -> Callable[[list[bool]], float]:
    """The deviance under this noise, as a quick function of which of the table's regressors are kept."""
    columns = _triangle(whitened(table, noise, ages)).T

    def deviance(kept: list[bool]) -> float:
        return len(ages) * np.log(_triangle(columns[[*kept, True]])[-1, -1] ** 2 / len(ages) + _FLOOR**2)

    return deviance


def deviation(innovations: Array) -> float:
    return np.sqrt(innovations @ innovations / len(innovations) + _FLOOR**2)


def _solved(white: Array, noise: Array, shift: Array | float) -> Fit:
    white[-1] += shift
    triangle = _triangle(white)
    coefficients = scipy.linalg.solve_triangular(triangle[:-1, :-1], triangle[:-1, -1], check_finite=False)
    innovations = np.r_[-coefficients, 1] @ white
    return Fit(coefficients, noise, innovations, 2 * len(innovations) * np.log(deviation(innovations)))


def _triangle(columns: Array) -> Array:
    """R of the QR factorisation."""
    ridge = _RIDGE * np.diag(1 + np.sqrt(np.vecdot(columns, columns)))
    return np.triu(scipy.linalg.lapack.dgeqrf(np.hstack([columns, ridge]).T, overwrite_a=True)[0][: len(columns)])


@cache
def _basis(order: int) -> Array:
    """Row k holds the coefficients of Δ^(order − k)·q⁻ᵏ."""
    k, lag = np.ogrid[: order + 1, : order + 1]
    return scipy.special.comb(order - k, lag - k) * (-1.0) ** (lag - k)


@kernel
def _whiten(polynomial: Array, ages: Array, columns: Array) -> Array:
    """Divide by the Cholesky factor of the noise's covariance, which rotations give without ever forming that."""
    size = len(polynomial)
    longest = ages.max() + 1
    carried = np.zeros((size + 1, size + 1))
    entering = np.empty(size)
    factor = np.empty((longest, size))  # row t is the factor's column t, from its diagonal down
    for t in range(1 - size, longest):
        for i in range(size):
            lag = i - min(t, 0)
            entering[i] = polynomial[lag] if lag < size else 0.0
        for j in range(size):
            length = np.sqrt(carried[j, j] ** 2 + entering[j] ** 2)
            if length > 1e-150:
                inverse = 1 / length
                cosine = carried[j, j] * inverse
                sine = entering[j] * inverse
                for i in range(j, size):
                    old = carried[j, i]
                    carried[j, i] = cosine * old + sine * entering[i]
                    entering[i] = cosine * entering[i] - sine * old
        if t >= 0:
            for i in range(size):
                factor[t, i] = carried[0, i]
            for j in range(size):
                for i in range(j, size):
                    carried[j, i] = carried[j + 1, i + 1]
    logarithm = 0.0
    for age in ages:
        logarithm += np.log(factor[age, 0])
    scale = np.exp(logarithm / len(ages))
    out = np.empty(columns.shape)
    for row, age in enumerate(ages):
        inverse = 1 / factor[age, 0]
        for column in range(len(columns)):
            value = scale * columns[column, row]
            for lag in range(1, min(size, age + 1)):
                value -= factor[age - lag, lag] * out[column, row - lag]
            out[column, row] = value * inverse
    return out
