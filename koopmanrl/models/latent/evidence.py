"""Whether a model's forecast errors are more than noise, so that a latent state may be worth its minutes."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, standardise
from koopmanrl.core.seeds import some, stream
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor.least_squares import ridge_fit, ridge_solve
from koopmanrl.models.held_out import typical_length
from koopmanrl.models.model import Model
from koopmanrl.models.uncertainty import forecast_errors

_SMALL = 0.01  # of a state's standard deviation: an error that is not worth them...
_LONG = 10_000  # ...after so many steps, or a segment's length
_STEPS = 50
_FORECASTS = 400
_LAGS = 16
_ROWS = 5000
_AHEAD = 4  # steps, over which the errors are predicted from earlier ones
_COMPONENTS = 12
_FEATURES = 200
_CLIPPED = 4.0  # standard deviations of the errors
_BLOCKS = 10  # of the forecasts, each of which is held out in turn
_PENALTIES = (1e-3, 1e-1)
_EXPLAINED = 0.015  # of the variance
_SIGNIFICANT = 2.8  # standard errors of that, over the blocks
_MANY_DELAYS = 16  # of all states together
_GROWN = 1.5  # times the error of one step, which is about the noise


def _large(model: Model, log: Log) -> Array:
    """Which states have an error that is worth a search."""
    steps = np.clip(typical_length(log) - model.history, 1, _LONG)
    return np.asarray(model.std(steps)[-1] > _SMALL * Standardiser.of_std(log.states).scale)


def may_lack_modes(model: Model, log: Log) -> bool:
    """Noise on many delays biases a regression towards damping, so its errors outgrow that noise."""
    first, *_, last = model.std(_STEPS)
    many = model.history * len(first) >= _MANY_DELAYS
    return many and bool((_large(model, log) & (last > _GROWN * first)).any())


def leaves_structure(model: Model, log: Log, share: float = _EXPLAINED) -> bool:
    """Noise owes nothing to the forecast and the actions that came before it, or under feedback only linearly.

    So the test is whether random nonlinear features of those explain any of the errors, or of their sizes. The errors
    are first whitened, since a slow drift would hide that, or mimic it.
    """
    length = typical_length(log) - model.history
    large = _large(model, log)
    if length < 2 * _LAGS or not large.any():
        return False
    paths, errors, actions = forecast_errors(model, log, _FORECASTS, min(_STEPS, length))
    signals = np.dstack([np.nan_to_num(paths).clip(log.states.min(axis=0), log.states.max(axis=0)), actions])
    errors = _lagged(errors[..., large]).clip(-_CLIPPED, _CLIPPED)
    earlier = errors[..., :-_AHEAD].reshape(len(errors), -1)
    news = errors[..., -1] - earlier @ ridge_fit(earlier, errors[..., -1], _PENALTIES[0] ** 2)
    news = standardise(news).clip(-_CLIPPED, _CLIPPED)
    targets = standardise(np.hstack([news, np.abs(news)]))

    z = standardise(np.linalg.svd(_lagged(signals).reshape(len(news), -1), full_matrices=False)[0][:, :_COMPONENTS])
    rng = stream(0, "evidence")
    directions = rng.standard_normal((z.shape[1], _FEATURES)) / np.sqrt(z.shape[1])
    features = standardise(np.tanh(z @ directions + rng.uniform(-1, 1, _FEATURES)))
    gains = _unexplained(z, targets) - _unexplained(np.hstack([z, features]), targets)
    chance = _SIGNIFICANT * gains.std(axis=0, ddof=1) / np.sqrt(_BLOCKS)
    return bool((gains.mean(axis=0) > np.maximum(share, chance)).any())


def _lagged(paths: Array) -> Array:
    """(forecasts, steps, columns) -> (rows, columns, lags), standardised, and oldest first."""
    lagged = np.lib.stride_tricks.sliding_window_view(paths, _LAGS, axis=1).reshape(-1, paths.shape[2], _LAGS)
    return standardise(some(lagged, _ROWS))


def _unexplained(design: Array, targets: Array) -> Array:
    """(blocks, targets): the held-out mean square of ridge regression, at each target's best penalty."""
    gram = design.T @ design
    moments = design.T @ targets
    squares = []
    for rows, held_out in zip(np.array_split(design, _BLOCKS), np.array_split(targets, _BLOCKS), strict=True):
        others = gram - rows.T @ rows, moments - rows.T @ held_out
        fits = [rows @ ridge_solve(*others, penalty) for penalty in _PENALTIES]
        squares.append([np.square(fit - held_out).mean(axis=0) for fit in (0, *fits)])
    best = np.mean(squares, axis=0).argmin(axis=0)
    return np.array(squares)[:, best, np.arange(len(best))]
