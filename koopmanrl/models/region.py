"""The region that a model is fitted on, and in which it is trusted."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.tasks.cost import Cost

FEWEST_ROWS = 400  # are kept, however far away they are
_UNTYPICAL_STARTS = 0.02  # starts that are all cheaper than this share of the data say nothing of what matters
_PILE = 2  # a saturation limit is read so many times as often...
_NEIGHBOURS = 10  # ...as any of so many values next to it
_MARGIN = 0.5  # of the data's range: how far beyond it imagined states may go


def within_reach(cost: Cost, x: Array, starts: Array, action: Array, reach: float) -> Array:
    """Which of the states x are at most `reach` times costlier than the costliest start, under a usual action.

    Random actions carry an unstable system to where no controller will go, and those rows spoil the fit where it
    matters.
    """
    costs, first = (cost(points, np.tile(action, (len(points), 1))) for points in (x, starts))
    if not cost.exact or len(x) <= FEWEST_ROWS or first.max() < np.quantile(costs, _UNTYPICAL_STARTS):
        return np.ones(len(x), bool)
    least = min(costs.min(), first.min())
    limit = max(least + reach * (first.max() - least), np.partition(costs, FEWEST_ROWS)[FEWEST_ROWS])
    return costs <= limit


def saturation_limits(x: Array, hits: int = 2) -> Array:
    """Limits (2, n) that the states x seem clipped to, having reached them `hits` times. The rest are infinite."""
    extremes = np.array([x.min(axis=0), x.max(axis=0)])
    none = np.array([[-np.inf], [np.inf]])
    counts = (x[:, None] == extremes).sum(axis=0)
    # A coordinate that spends most of its time at its extremes is a constant or a switch.
    clipped = (counts >= hits) & (counts.sum(axis=0) < len(x) / 2)
    for side, column in np.argwhere(clipped & (counts > 1)):
        # Rounded readings repeat every value. Only at a wall do they pile up.
        levels = np.unique(x[:, column], return_counts=True)[1][:: -1 if side else 1]
        clipped[side, column] = levels[0] >= _PILE * levels[1 : 1 + _NEIGHBOURS].max()
    limits = np.where(clipped, extremes, none)
    return limits if unsaturated(x, limits).mean() >= 0.5 else np.broadcast_to(none, limits.shape)


def unsaturated(x: Array, limits: Array) -> Array:
    """Which states are not clipped. A smooth model cannot follow a clip, and would be bent everywhere by trying."""
    return ((x > limits[0]) & (x < limits[1])).all(axis=1)


def trusted_box(points: Array, share: float | None = None) -> Array:
    """(2, n). Unconfined, a path that the model loses would overflow and spoil every fit that it is in."""
    margin = (share or _MARGIN) * np.ptp(points, axis=0)
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])


def require_defined(dictionary: Dictionary, box: Array) -> None:
    """Refuse a dictionary that is not finite at the middle of each face of the box (2, n)."""
    middle = box.mean(axis=0)
    points = np.vstack([middle + np.diag(side - middle) for side in box])
    with np.errstate(all="ignore"):
        finite = np.isfinite(dictionary(points)).all(axis=1)
    if not finite.all():
        raise InputError(
            f"the features of {dictionary!r} are not finite at {points[finite.argmin()].tolist()}. Imagined states go "
            "somewhat beyond the data, so clip the input of a root or a logarithm."
        )
