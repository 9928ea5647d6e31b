"""Whether a model's forecast errors are more than noise, so that a latent state may be worth its minutes."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, standardise
from koopmanrl.core.seeds import some, stream
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.models.held_out import typical_length
from koopmanrl.models.model import Model
from koopmanrl.models.uncertainty import forecast_errors

_SMALL = 0.01  # of a state's standard deviation: an error that is not worth them...
_LONG = 10_000  # ...after so many steps, or a segment's length
_STEPS = 50
_FORECASTS = 400
_LAGS = 16
_ROWS = 5000
_COMPONENTS = 8
_FEATURES = 100
_CLIPPED = 4.0  # standard deviations of the errors
_BLOCKS = 10  # of the forecasts, each of which is held out in turn
_PENALTIES = (1e-3, 1e-1)
_EXPLAINED = 0.015  # of the variance
_EXPLAINED_SIZE = 0.05  # likewise. It is more, since noise that passes through a curve changes its size too.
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

    So the test is whether random nonlinear features of those explain any of the errors, or of their sizes.
    """
    length = typical_length(log) - model.history
    large = _large(model, log)
    if length < 2 * _LAGS or not large.any():
        return False
    paths, errors, actions = forecast_errors(model, log, _FORECASTS, min(_STEPS, length))
    errors = errors[:, _LAGS - 1 :, large].reshape(-1, large.sum())
    signals = np.dstack([np.nan_to_num(paths).clip(log.states.min(axis=0), log.states.max(axis=0)), actions])
    recent = np.lib.stride_tricks.sliding_window_view(signals, _LAGS, axis=1).reshape(len(errors), -1)
    rows = some(np.arange(len(errors)), _ROWS)
    errors = standardise(errors[rows]).clip(-_CLIPPED, _CLIPPED)
    targets = standardise(np.hstack([errors, np.abs(errors)]))
    z = standardise(np.linalg.svd(standardise(recent[rows]), full_matrices=False)[0][:, :_COMPONENTS])
    rng = stream(0, "evidence")
    directions = rng.standard_normal((z.shape[1], _FEATURES)) / np.sqrt(z.shape[1])
    features = standardise(np.tanh(z @ directions + rng.uniform(-1, 1, _FEATURES)))
    gains = _unexplained(z, targets).clip(max=1) - _unexplained(np.hstack([z, features]), targets)
    of_errors, of_sizes = gains.reshape(2, -1).max(axis=1)
    return bool(of_errors > share or of_sizes > _EXPLAINED_SIZE)


def _unexplained(design: Array, targets: Array) -> Array:
    """The cross-validated mean square of each target, by ridge regression."""
    gram = design.T @ design
    moments = design.T @ targets
    squares = np.zeros((len(_PENALTIES), targets.shape[1]))
    for rows, held_out in zip(np.array_split(design, _BLOCKS), np.array_split(targets, _BLOCKS), strict=True):
        others = gram - rows.T @ rows, moments - rows.T @ held_out
        squares += [np.square(rows @ ridge_solve(*others, each) - held_out).sum(axis=0) for each in _PENALTIES]
    return squares.min(axis=0) / len(design)
