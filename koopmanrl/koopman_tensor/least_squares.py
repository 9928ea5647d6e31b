"""Ordinary least squares, accurate and repeatable, in memory that does not grow with the number of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, as_floats, as_rows, as_unit
from koopmanrl.core.choices import DRIVERS
from koopmanrl.core.errors import InputError, unknown, warn

# Singular values of the scaled design below this fraction of the largest count as zero, whatever the number of rows.
RCOND = 1e-12
# Up to this condition number the Cholesky factor of ZᵀZ, refined once, is as accurate as Householder QR, and quicker.
_CHOLESKY_CONDITION = 1e5


@dataclass(frozen=True)
class Problem:
    """Minimise |Z·M − Y|, where Z (rows, unknowns) and Y (rows, outputs) are made a block of rows at a time."""

    rows: int
    unknowns: int
    block: Callable[[slice], tuple[Array, Array]]

    @classmethod
    def of(cls, design: Array, targets: Array) -> "Problem":
        return cls(*design.shape, lambda rows: (design[rows], targets[rows]))  # type: ignore[call-arg]

    def blocks(self, start: int = 0) -> Iterator[tuple[Array, Array]]:
        # Small enough to stay in the cache, and tall beside the triangle that QR stacks on it.
        size = max(2048, min(4 * self.unknowns, 8192))
        for first in range(start, self.rows, size):
            yield self.block(slice(first, min(first + size, self.rows)))

    def head(self, rows: int) -> "Problem":
        return Problem(rows, self.unknowns, self.block)


@dataclass(frozen=True)
class Factorisation:
    """Z/scale = QR, and all that a regressor needs to know of Y."""

    r: Array  # (unknowns, unknowns), upper triangular
    projected: Array  # QᵀY: (unknowns, outputs)
    scale: Array  # (unknowns,): the power of two nearest to each column's RMS
    target_gram: Array  # YᵀY
    rows: int
    rank: int

    @property
    def full_rank(self) -> bool:
        return self.rank == len(self.r)


def factorise(problem: Problem) -> Factorisation:
    if problem.rows < problem.unknowns:
        raise InputError(f"there are fewer rows ({problem.rows:,}) than unknowns ({problem.unknowns:,}).")
    gram = moment = target_gram = np.zeros(())
    with np.errstate(over="ignore", invalid="ignore"):
        for design, targets in problem.blocks():
            gram = gram + design.T @ design
            moment = moment + design.T @ targets
            target_gram = target_gram + targets.T @ targets
    if not (np.isfinite(gram).all() and np.isfinite(target_gram).all()):
        raise InputError("the features overflow float64. Rescale the data, or lower the order of the dictionary.")
    rms = np.sqrt(np.diag(gram) / problem.rows)
    # Powers of two rescale without rounding, so the scaled problem is exactly the original one.
    scale = np.exp2(np.log2(as_unit(rms)).round())
    r, failed = scipy.linalg.lapack.dpotrf(gram / scale / scale[:, None])
    singular = np.ones(1) if failed else scipy.linalg.svdvals(r)
    if failed or singular[0] > _CHOLESKY_CONDITION * singular[-1]:
        r, projected = _householder(problem, scale, len(target_gram))
        singular = scipy.linalg.svdvals(r)
    else:
        projected = scipy.linalg.solve_triangular(r, moment / scale[:, None], trans="T")
    return Factorisation(r, projected, scale, target_gram, problem.rows, int((singular > RCOND * singular[0]).sum()))


def _householder(problem: Problem, scale: Array, outputs: int) -> tuple[Array, Array]:
    """R and QᵀY, from the triangle of [Z/scale, Y] updated block by block."""
    size = problem.unknowns
    width = size + outputs
    triangle = np.zeros((width, width), order="F")
    for design, targets in problem.blocks():
        block = np.asfortranarray(np.hstack([design / scale, targets]))
        triangle = scipy.linalg.lapack.dtpqrt(0, min(16, width), triangle, block, overwrite_a=1, overwrite_b=1)[0]
    return np.triu(triangle[:size, :size]), triangle[:size, size:]


def check_driver(driver: str) -> str:
    if driver not in DRIVERS:
        raise InputError(unknown("lstsq_driver", driver, DRIVERS))
    return driver


def lapack_solve(matrix: Array, targets: Array, driver: str, full_rank: bool = True) -> Array:
    """One call of a LAPACK driver. gels cannot cope with a deficient rank, so gelsd stands in for it there."""
    if driver == "gels" and full_rank:
        return scipy.linalg.lapack.dgels(matrix, targets)[1][: matrix.shape[1]]
    driver = "gelsd" if driver == "gels" else driver
    return scipy.linalg.lstsq(matrix, targets, cond=RCOND, lapack_driver=driver, check_finite=False)[0]


def solve(problem: Problem, factors: Factorisation, driver: str) -> Array:
    """The driver's solution on the small factor R, corrected once against the data: RᵀR·δ = Zᵀ(Y − ZM)."""
    scale = factors.scale[:, None]
    full_rank = factors.full_rank
    solution = lapack_solve(factors.r, factors.projected, driver, full_rank) / scale
    gradient = np.zeros_like(solution)
    for design, targets in problem.blocks():
        gradient += design.T @ (targets - design @ solution)
    if full_rank:
        return solution + scipy.linalg.cho_solve((factors.r, False), gradient / scale) / scale
    half = lapack_solve(factors.r.T, gradient / scale, driver, full_rank)
    return solution + lapack_solve(factors.r, half, driver, full_rank) / scale


def ridge_fit(design: Array, targets: Array, relative: float) -> Array:
    return ridge_solve(design.T @ design, design.T @ targets, relative)


def ridge_solve(gram: Array, moments: Array, relative: float, absolute: Array | float = 0.0) -> Array:
    """M from (gram + penalty)·M = moments, where the penalty is `relative` times gram's diagonal plus `absolute`.

    Quick, and accurate enough wherever a penalty is wanted: the normal equations lose what lies below about 1e-12.
    """
    diagonal = as_unit(gram.diagonal())
    scale = np.sqrt(diagonal + absolute)
    matrix = gram / scale / scale[:, None]
    moments = (moments.T / scale).T
    matrix[np.diag_indices_from(matrix)] += (relative * diagonal + absolute) / scale**2
    _, solution, failed = scipy.linalg.lapack.dposv(matrix, moments)
    if failed:  # rounding has outweighed a tiny penalty
        solution = np.linalg.solve(matrix, moments)
    return np.asarray((solution.T / scale).T)


def warn_of_rank(factors: Factorisation, driver: str, cause: str) -> None:
    instead = ", from gelsd since gels needs full rank" if driver == "gels" else ""
    warn(
        f"the design is rank-deficient (rank {factors.rank} of {len(factors.r)}): {cause}. "
        f"The fit is the one of least norm{instead}."
    )


def ols(design: ArrayLike, targets: ArrayLike, lstsq_driver: str = "gelsd") -> Array:
    """M that minimises |design·M − targets|: (rows, p) and (rows, k) or (rows,) -> (p, k) or (p,).

    Columns are scaled by powers of two, and the driver's solution is refined once.
    """
    design = as_rows("design", design)
    targets = as_floats("targets", targets)
    problem = Problem.of(design, as_rows("targets", targets[:, None] if targets.ndim == 1 else targets, len(design)))
    factors = factorise(problem)
    if not factors.full_rank:
        warn_of_rank(factors, lstsq_driver, "some columns are zero, repeated, or combinations of others")
    solution = solve(problem, factors, check_driver(lstsq_driver))
    return solution[:, 0] if targets.ndim == 1 else solution


class RowSubsets:
    """`ols` on many subsets of one design's rows, from a single factorisation.

    In the basis that is orthonormal over all rows, a large subset is nearly orthonormal too. Its normal equations then
    lose nothing, and they are far cheaper than a factorisation of the subset.
    """

    def __init__(self, design: Array, driver: str) -> None:
        factors = factorise(Problem.of(design, design[:, :1]))
        _, singular, right = scipy.linalg.svd(factors.r)
        self._to_weights = (right[: factors.rank] / singular[: factors.rank, None]).T / factors.scale[:, None]
        self._design = np.ascontiguousarray(design)
        self._driver = driver
        self._basis = np.ascontiguousarray(design @ self._to_weights)

    def solve(self, rows: Array, targets: Array) -> Array:
        """(count,) row numbers and (count,) targets -> (unknowns,)."""
        basis = self._basis[rows]
        design = self._design[rows]
        gram = basis.T @ basis
        weights = np.zeros(design.shape[1])
        full_rank = self._driver != "gels" or np.linalg.cond(gram) < 1 / RCOND
        for _ in range(2):  # the solution, and one refinement
            moment = basis.T @ (targets - design @ weights)
            weights = weights + self._to_weights @ lapack_solve(gram, moment[:, None], self._driver, full_rank)[:, 0]
        return weights
