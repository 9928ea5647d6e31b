"""The standard deviation of a forecast against the steps ahead, calibrated on the model's errors along its log."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.models.held_out import typical_length, windows
from koopmanrl.models.model import Model

_FORECASTS = 128
_LONGEST = 512  # steps, and a quarter of the log
_FARTHEST = 1e9  # steps, to which the errors are extrapolated
# Errors need not be Gaussian, and one forecast that diverges would own their mean square. So this quantile is matched.
_COVERED = 0.9
_MOST_OPTIMISM = 2.0  # the held-out errors over those of the fitted rows
_LEVEL = 0.2  # errors that grow by a lower power of the steps have levelled off
_TINY = 1e-300


def forecast_errors(model: Model, log: Log, count: int, steps: int) -> tuple[Array, Array, Array]:
    """Forecasts from all over the log (count, steps, n), their errors, and the actions that led to each step."""
    h = model.history
    states, actions = windows(log, some(usable_rows(log, h, steps), count), h, steps)
    paths = model.forecast(states[:, :h], actions)
    return paths, np.nan_to_num(paths - states[:, h:], nan=1e100).clip(-1e100, 1e100), actions[:, h - 1 :]


def with_deviations(model: Model, log: Log, parameters: int = 0) -> Model:
    """`parameters` are those of a model that was tuned on the held-out rows too, whose errors there flatter it."""
    steps = max(1, min(_LONGEST, len(log.states) // 4, typical_length(log) - model.history))
    errors = np.abs(forecast_errors(model, log, _FORECASTS, steps)[1])
    # Neighbouring steps are pooled, in bands of half an octave.
    bands = np.split(np.arange(steps), np.unique(np.sqrt(2) ** np.arange(2 * np.log2(steps) - 1) // 1).astype(int))
    leads = np.array([1 + band.mean() for band in bands])
    sizes = np.array([np.quantile(errors[:, band], _COVERED, axis=(0, 1)) for band in bands]) + _TINY
    sizes /= ndtri((1 + _COVERED) / 2)
    if model.forecasts:
        held_out = model.forecasts.errors["model"][:steps]
        share = min(parameters / log.states.size, 0.9)
        least = np.sqrt((1 + share) / (1 - share))  # as in Akaike's final prediction error
        ratios = held_out / (root_mean_square(errors[:, : len(held_out)]) + _TINY)
        sizes *= np.median(ratios, axis=0).clip(least, _MOST_OPTIMISM)
    # Beyond the longest forecast, they go on growing as they did over its last two octaves.
    earlier = max(0, len(bands) - 5)
    power = np.log(sizes[-1] / sizes[earlier]) / np.log(leads[-1] / leads[earlier] + 1e-9)
    farthest = sizes[-1] * (_FARTHEST / leads[-1]) ** np.where(power > _LEVEL, power.clip(max=2), 0)
    return replace(model, deviations=np.c_[np.r_[leads, _FARTHEST], np.vstack([sizes, farthest])])
