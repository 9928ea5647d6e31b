"""Exact t-SNE (van der Maaten and Hinton, 2008), on the schedule of scikit-learn's.

The Barnes–Hut form keeps 3 × perplexity neighbours of each point. Among more identical points than that, rounding
picks them, and the cluster is torn apart by chance. scikit-learn's exact form is sound, but takes ten times as long.
"""

import numpy as np

from koopmanrl.core.arrays import Array

_EXAGGERATION = 12.0
_PHASES = ((250, _EXAGGERATION, 0.5), (750, 1.0, 0.8))  # steps, the factor on attraction, momentum
_NEGLIGIBLE = 1e-20  # smaller affinities would be denormal in single precision, and slow


def affinities(squared_distances: Array, perplexity: float) -> Array:
    """The joint probabilities P (count, count), with each point's bandwidth found by bisection."""
    count = len(squared_distances)
    excess = squared_distances / squared_distances.max() + np.diag(np.full(count, np.inf))
    excess -= excess.min(axis=1, keepdims=True)
    log_precision, step = np.full((count, 1), 40.0), 32.0
    while step > 1e-5:
        exponent = np.minimum(excess * np.exp(log_precision), 60.0)
        weights = np.exp(-exponent)
        total = weights.sum(axis=1)
        entropy = np.log(total) + np.vecdot(weights, exponent) / total
        log_precision[:, 0] += np.where(entropy > np.log(perplexity), step, -step)
        step /= 2
    conditional = weights / total[:, None]
    joint = (conditional + conditional.T) / (2 * count)
    return np.where(joint > _NEGLIGIBLE, joint, 0.0)


def descend(joint: Array, start: Array) -> Array:
    """Points (count, 2) that minimise the Kullback–Leibler divergence from `joint`, found from a start of any size."""
    points, count = (1e-4 * start / start[:, 0].std()).astype(np.float32), len(start)
    rate, ones = max(count / _EXAGGERATION / 4, 50.0), np.ones((count, 1), np.float32)
    kernel, forces = np.empty((2, count, count), np.float32)
    for steps, exaggeration, momentum in _PHASES:
        attraction = (exaggeration * joint).astype(np.float32)
        update, gains = np.zeros_like(points), np.ones_like(points)
        for _ in range(steps):
            x, y = np.ascontiguousarray(points.T)
            np.square(np.subtract(x[:, None], x, out=kernel), out=kernel)
            kernel += np.square(np.subtract(y[:, None], y, out=forces), out=forces)
            kernel += 1
            np.reciprocal(kernel, out=kernel)
            np.fill_diagonal(kernel, 0)
            np.multiply(kernel, -1 / kernel.sum(), out=forces)
            forces += attraction
            forces *= kernel
            sums = forces @ np.hstack([points, ones])
            gradient = 4 * (sums[:, 2:] * points - sums[:, :2])
            gains = np.maximum(np.where(update * gradient < 0, gains + 0.2, gains * 0.8), 0.01)
            update = momentum * update - rate * gains * gradient
            points = points + update
    return points.astype(np.float64)
