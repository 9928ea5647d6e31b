"""Plausible plants with a latent state, where the prediction-error model leaves much unexplained."""

import warnings

import numpy as np

from koopmanrl.core.errors import InputError, KoopmanWarning, noting
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.models.armax.ensemble import MEMBERS
from koopmanrl.models.dead_time import moved_later
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.latent.evidence import leaves_structure
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.settings import Hints, ModelSettings, may_be_latent
from koopmanrl.models.uncertainty import with_deviations
from koopmanrl.mpc.spec import growth_time

_EVIDENT = 0.05  # the share of the errors' variance that must show a structure
_GAIN = 0.5  # of the forecasts' error. A fit of long forecasts can learn the feedback, so it must be far better.


def latent_plants(
    log: Log, armax: Predictor, settings: ModelSettings, dictionary: Dictionary | None
) -> list[Predictor]:
    """The likeliest first, or none."""
    hints = Hints(dictionary, replicates=MEMBERS)
    if log.periods is not None and settings.latent_states:
        raise InputError("mpc cannot use latent states with an angle that wraps. Leave out --latent_states.")
    if log.periods is not None or not may_be_latent(settings, hints):
        return []
    if growth_time(armax, np.zeros(armax.width)) and not settings.latent_states:
        return []  # the long forecasts that a latent model is trained on would diverge
    moved = moved_later(log, tuple(armax.dead_time.tolist()))
    rival = with_deviations(armax.model, moved)
    # Friction and backlash are left to the integral action, which keeps the controller small.
    if not (settings.latent_states or leaves_structure(rival, moved, _EVIDENT, hysteresis=False)):
        return []
    with noting([]), warnings.catch_warnings(action="ignore", category=KoopmanWarning):  # of `fit`'s other models
        model = fit_model(log, settings, hints=hints)
    ratio = np.exp(np.log(model.std(settings.horizon) / rival.std(settings.horizon))[-1].mean())
    if model.replicates is None or not (settings.latent_states or ratio < _GAIN):
        return []
    rows = armax.units(np.hstack([log.states, log.actions]))
    likeliest = Predictor.of(model, armax.units, np.array([rows.min(axis=0), rows.max(axis=0)]))
    return [likeliest, *(likeliest.with_weights(likeliest.weights_of(each)) for each in model.replicates)]
