"""Interquartile means and the probability of improvement, with seeded percentile bootstraps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream

RESAMPLES = 2000
_ENDS = (0.025, 0.975)
_STEPS_AT_ONCE = 500
_FEWEST_POINTS = 200


@dataclass(frozen=True)
class Curve:
    steps: Array
    centre: Array
    band: Array | None  # (2, steps); one run has none
    runs: int
    last_step: float = np.inf  # after which every run had stopped, and only keeps its policy


def interquartile_mean(values: Array) -> Array:
    """Over the first axis: the mean without the lowest and the highest quarter, each rounded down."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)


def bootstrap_band(values: Array) -> Array:
    """The 95% interval of the interquartile mean of each column: (runs, steps) -> (2, steps)."""
    # Once a column is sorted, a resample's interquartile mean is a weighted sum whose weights depend on the drawn ranks
    # alone. One matrix product then stands for sorting every resample at every step.
    ordered, weights = np.sort(values, axis=0), _resampled_weights(len(values))
    blocks = np.split(ordered, range(_STEPS_AT_ONCE, values.shape[1], _STEPS_AT_ONCE), axis=1)
    return np.hstack([np.quantile(block.T @ weights.T, _ENDS, axis=1) for block in blocks])


@lru_cache(maxsize=8)
def _resampled_weights(runs: int) -> Array:
    ranks, cut = np.sort(_resamples(runs, 0)), runs // 4
    return _counts(ranks[:, cut : runs - cut], runs) / (runs - 2 * cut)


def _resamples(runs: int, index: int) -> Array:
    return stream(0, "bootstrap", index).integers(runs, size=(RESAMPLES, runs))


def _counts(drawn: Array, runs: int) -> Array:
    """How often each row holds each run: (resamples, draws) -> (resamples, runs)."""
    flat = (drawn + runs * np.arange(len(drawn))[:, None]).ravel()
    return np.bincount(flat, minlength=len(drawn) * runs).reshape(-1, runs).astype(np.float64)


def learning_curve(returns: Sequence[Array]) -> Curve | None:
    """From each run's (episodes, 2) steps and returns.

    Where runs log at different steps, each counts with its latest return, from the step by which all have logged one.
    """
    if not (returns := [rows for rows in returns if len(rows)]):
        return None
    steps = np.unique(np.concatenate([rows[:, 0] for rows in returns]))
    steps = steps[steps >= max(rows[0, 0] for rows in returns)]
    if len(steps) > (most := max(_FEWEST_POINTS, *map(len, returns))):
        steps = steps[np.linspace(0, len(steps) - 1, most).round().astype(int)]
    values = np.array([rows[np.searchsorted(rows[:, 0], steps, side="right") - 1, 1] for rows in returns])
    return Curve(steps, interquartile_mean(values), bootstrap_band(values) if len(values) > 1 else None, len(values))


def evaluation_curve(runs: Sequence[Mapping[int, Array]], steps: Sequence[int], episodes: int) -> Curve | None:
    """At those of the steps at which every run was measured, by its first `episodes`. A run keeps its last policy."""
    shared = [step for step in steps if all(step in run or step > max(run) for run in runs)]
    if not runs or not shared:
        return None
    values = np.array([[run[min(step, max(run))][:episodes].mean() for step in shared] for run in runs])
    # A policy that diverged counts as the worst, which the interquartile mean may leave out.
    lost = ~np.isfinite(interquartile_mean(values))
    if lost.all():
        return None
    values = values[:, ~lost].clip(values[np.isfinite(values)].min())
    band = bootstrap_band(values) if len(values) > 1 else None
    return Curve(np.array(shared)[~lost], interquartile_mean(values), band, len(values), max(map(max, runs)))


def probability_of_improvement(pairs: Sequence[tuple[Array, Array]]) -> tuple[float, tuple[float, float] | None]:
    """The chance that a run of the first costs less than one of the second, a tie counting half, with its 95% interval.

    `pairs` holds both sides' costs on each system. Systems weigh alike, and runs are resampled within each.
    """
    wins = [(ours[:, None] < theirs) + 0.5 * (ours[:, None] == theirs) for ours, theirs in pairs]
    probability = float(np.mean([won.mean() for won in wins]))
    if min(min(won.shape) for won in wins) < 2:
        return probability, None
    resampled = np.zeros(RESAMPLES)
    for system, won in enumerate(wins):
        ours, theirs = (_counts(_resamples(n, 2 * system + side), n) for side, n in enumerate(won.shape))
        resampled += ((ours @ won) * theirs).sum(axis=1) / won.size
    low, high = np.quantile(resampled / len(wins), _ENDS)
    return probability, (float(low), float(high))
