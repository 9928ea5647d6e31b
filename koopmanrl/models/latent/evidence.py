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
_WIDTHS = (0.1, 0.3, 1.0)  # of the stop operators, in standard deviations of their signal
_EXPLAINED = 0.015  # of the variance...
_OF_HYSTERESIS = 0.04  # ...by stop operators...
_OF_WHITE = 0.1  # ...and of errors that are as white as a sensor's noise, which they mostly are then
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


def leaves_structure(model: Model, log: Log, share: float = _EXPLAINED, hysteresis: bool = True) -> bool:
    """Noise owes nothing to the forecast and the actions that came before it, or under feedback only linearly.

    So the test is whether nonlinear features of those explain any of the errors, or of their sizes: random ones of the
    last steps, or stop operators, whose memory has no limit. The errors are first whitened, since a slow drift would
    hide that, or mimic it.
    """
    length = typical_length(log) - model.history
    large = _large(model, log)
    if length < 2 * _LAGS or not large.any():
        return False
    paths, errors, actions = forecast_errors(model, log, _FORECASTS, min(_STEPS, length))
    signals = np.dstack([np.nan_to_num(paths).clip(log.states.min(axis=0), log.states.max(axis=0)), actions])
    bound = _CLIPPED * model.std(errors.shape[1]).max(axis=0)  # or one forecast that diverges would hide the others
    errors = _lagged(errors.clip(-bound, bound)[..., large]).clip(-_CLIPPED, _CLIPPED)
    news = standardise(_news(errors, _AHEAD)).clip(-_CLIPPED, _CLIPPED)
    targets = standardise(np.hstack([news, np.abs(news)]))
    share = max(share, _OF_WHITE * _news(errors, 1).var(axis=0).min())

    linear = _lagged(signals).reshape(len(news), -1)
    z = standardise(np.linalg.svd(linear, full_matrices=False)[0][:, :_COMPONENTS])
    rng = stream(0, "evidence")
    directions = rng.standard_normal((z.shape[1], _FEATURES)) / np.sqrt(z.shape[1])
    if _explains(standardise(np.tanh(z @ directions + rng.uniform(-1, 1, _FEATURES))), z, targets, share):
        return True
    return hysteresis and _explains(
        _lagged(_stops(signals)).reshape(len(news), -1), linear, targets, max(share, _OF_HYSTERESIS)
    )


def _news(errors: Array, ahead: int) -> Array:
    """What is left of the last lag by a linear prediction over so many steps."""
    earlier = errors[..., :-ahead].reshape(len(errors), -1)
    return np.asarray(errors[..., -1] - earlier @ ridge_fit(earlier, errors[..., -1], _PENALTIES[0] ** 2))


def _stops(signals: Array) -> Array:
    """Of (forecasts, steps, columns), as in a Prandtl–Ishlinskii model: each follows a signal up to its width."""
    moves = np.diff(signals, axis=1, prepend=signals[:, :1])[..., None]
    widths = np.outer(signals.std(axis=(0, 1)), _WIDTHS)
    stops = np.zeros((*signals.shape, len(_WIDTHS)))
    for step in range(1, signals.shape[1]):
        stops[:, step] = (stops[:, step - 1] + moves[:, step]).clip(-widths, widths)
    return stops.reshape(*signals.shape[:2], -1)


def _explains(features: Array, linear: Array, targets: Array, share: float) -> bool:
    """Whether they explain so much of a target beyond the linear ones, and more than by chance."""
    gains = _unexplained(linear, targets) - _unexplained(np.hstack([linear, features]), targets)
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
