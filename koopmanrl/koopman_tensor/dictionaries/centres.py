"""Where Gaussian features sit, and how wide they are."""

import warnings

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError

_POINTS_PER_CENTRE = 40  # more points hardly move the centres
_NEIGHBOURS = 3


def k_means(x: Array, count: int, rng: np.random.Generator, units: Standardiser | None = None) -> Array:
    """`count` centres of the points x (rows, n), in `units` if given. The order of the rows has no effect."""
    from scipy.cluster.vq import kmeans2

    # Evenly spaced ranks along a random direction are a sample that does not depend on the order of the rows.
    direction = rng.standard_normal(x.shape[1]) / (np.ones(1) if units is None else units.scale)
    ranked = np.argsort(sum(column * weight for column, weight in zip(x.T, direction, strict=True)))
    sample = np.unique(x[ranked[:: max(1, len(x) // (_POINTS_PER_CENTRE * count))]], axis=0)
    if len(sample) < count:
        raise InputError(f"{count} Gaussians need as many distinct states, and the data has about {len(sample)}.")
    if units is not None:
        sample = units(sample)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a cluster that empties keeps its place, which serves
        return kmeans2(sample, rng.choice(sample, count, replace=False), iter=8, minit="matrix")[0]


def spacing(centres: Array) -> Array:
    """Each centre's mean distance to its nearest neighbours: (count, n) -> (count,)."""
    if len(centres) == 1:
        return np.ones(1)
    distances = np.sort(np.linalg.norm(centres[:, None] - centres, axis=-1), axis=1)[:, 1 : _NEIGHBOURS + 1].mean(1)
    return np.maximum(distances, 1e-3 * distances.max() or 1.0)
