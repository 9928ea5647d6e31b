"""Huber's robust regression by reweighted least squares, for many outputs of one orthonormal design."""

from collections import deque

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array

_HUBER_CONSTANT = 1.345
_NORMAL_MEDIAN_DEVIATION = 0.6745
_EXACT = 1e-12  # a typical residual below this, on targets of unit RMS, is rounding
_TOLERANCE = 1e-3  # of the limit: the RMS change of the fitted values at which an output is done
_MAX_ROUNDS = 100
_MEMORY = 5
_FRESH_ROUNDS = (0, 2, 6, 14, 30, 62)
_SHORT_WAY = 100.0  # in units of the limit


class _Iteration:
    """One output's steps towards the point where its clipped residuals are orthogonal to the design.

    The weighted Gram matrix sets the steps alone and not that point. So it is made in single precision and only now
    and then, and Anderson's extrapolation over the last steps makes up for its age.
    """

    def __init__(self) -> None:
        self._history: deque[Array] = deque(maxlen=_MEMORY + 1)  # the latest points, each with the step that led to it

    def reweigh(self, single: Array, size: Array, limit: float) -> None:
        # Only rows beyond the limit lose weight, so the weighted Gram matrix is the identity less their share.
        far = np.flatnonzero(size > limit)
        share = single.take(far, axis=0)
        share *= np.sqrt(1 - limit / size[far], dtype=np.float32)[:, None]
        self._factor = scipy.linalg.lu_factor(np.eye(single.shape[1]) * (1 + 1e-5) - share.T @ share)
        self._history.clear()

    def advance(self, point: Array, gradient: Array) -> Array:
        step = scipy.linalg.lapack.dgetrs(*self._factor, gradient)[0]
        if self._history and step @ step > self._history[-1][1] @ self._history[-1][1]:  # the extrapolation misled
            self._history.clear()
        point = point + step
        self._history.append(np.array([point, step]))
        if len(self._history) == 1:
            return point
        point_changes, step_changes = np.diff(self._history, axis=0).swapaxes(0, 1)
        return point - np.linalg.lstsq(step_changes.T, step, rcond=1e-6)[0] @ point_changes


def huber_coefficients(basis: Array, targets: Array) -> Array:
    """Orthonormal columns (rows, p), and what least squares left of targets of unit RMS (rows, k) -> (p, k).

    The scale of each output is re-estimated in every round from its median absolute residual.
    """
    single = np.ascontiguousarray(basis, np.float32)
    root = np.sqrt(len(basis))
    coefficients = np.zeros((targets.shape[1], basis.shape[1]))
    # Residuals are exact at an anchor. What a short way from it adds to them needs only single precision.
    anchors = coefficients.copy()
    anchored = np.ascontiguousarray(targets.T, np.float32)
    active = {output: _Iteration() for output in range(len(coefficients))}
    for number in range(_MAX_ROUNDS):
        outputs = list(active)
        limits = {}
        residuals = (anchors[outputs] - coefficients[outputs]).astype(np.float32) @ single.T
        for output, residual in zip(outputs, residuals, strict=True):
            size = np.abs(np.add(residual, anchored[output], out=residual))
            limit = limits[output] = _HUBER_CONSTANT * _median(size) / _NORMAL_MEDIAN_DEVIATION
            if limit >= _EXACT and number in _FRESH_ROUNDS:
                active[output].reweigh(single, size, limit)
            residual.clip(-limit, limit, out=residual)
        for output, gradient in zip(outputs, (residuals @ single).astype(np.float64), strict=True):
            before = coefficients[output].copy()
            unit = limits[output] * root
            if limits[output] >= _EXACT:
                coefficients[output] = active[output].advance(before, gradient)
            if np.linalg.norm(coefficients[output] - anchors[output]) > _SHORT_WAY * unit:
                anchors[output] = coefficients[output]
                anchored[output] = targets[:, output] - basis @ anchors[output]
            elif np.linalg.norm(coefficients[output] - before) <= _TOLERANCE * unit:
                del active[output]
        if not active:
            break
    return coefficients.T


def _median(values: Array) -> float:
    """Several times quicker than `np.median`, which partitions at more than one place."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    return float(parted[middle] if len(values) % 2 else (parted[:middle].max() + parted[middle]) / 2)
