"""A second opinion on the model of a log that was taken under feedback.

There the actions carry news of the disturbances, so the model that forecasts the log best has partly learnt the
controller, and its gain can be anything. The prediction-error method models them, and is not misled.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, standardise
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.models.armax.ensemble import identify, most_informative
from koopmanrl.models.armax.orders import HIGHEST_ORDER
from koopmanrl.models.forecasts import Forecasts
from koopmanrl.models.held_out import typical_length, windows
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor, step_responses
from koopmanrl.models.settings import ModelSettings

_LAGS = 4
_ROWS = 5000
_FEWEST_ROWS = 100
_MOST_COLUMNS = 16
_WORK = 200_000  # rows, times states, times columns squared: half a minute at the highest order
_CALM = (0.75, 1.0)  # shares of the rows, where an action moves least. Its jumps may be a test signal's, or a relay's.
_OWN_LAGS = (4, 48)  # of the actions: the fewest and the most
_ROWS_PER_LAG = 100
_EVIDENT = 6.0  # by which the test's χ² must exceed twice its mean
_FORESEEN = 1e-4  # of the moves' variance: if their own past leaves less, they carry no news
_AS_GOOD = 1.1  # times the error of single steps
_STEPS = 100  # of the step responses that are compared, beyond the dead time
_APART = 0.1  # of the largest response, beyond the band of the plausible plants
_FAR_APART = 0.5  # likewise, for an unstable plant
_BAND = (0.1, 0.9)
_UNSTABLE = 5.0  # times the response after half those steps
_SOON = 5  # steps that are compared then


def less_biased(model: Model, log: Log, one_step_error: Array, settings: ModelSettings) -> Predictor | None:
    """The prediction-error model, if it predicts single steps as well as any other and yet has another step response.

    `one_step_error` (n,) is the least of the other models, in the states' units.
    """
    n = log.states.shape[1]
    m = log.actions.shape[1]
    if n + m > _MOST_COLUMNS or not _states_drive_actions(log):
        return None
    log = most_informative(log, _WORK // (n * (n + m) ** 2))
    units = Standardiser.of_std(np.hstack([log.states, log.actions]))
    try:
        ensemble = identify(log, units, settings)
    except InputError:  # its segments are too short
        return None
    if np.log(ensemble.innovations * units.scale[:n] / one_step_error).mean() > np.log(_AS_GOOD):
        return None
    best = ensemble.models[0 if settings.linear else -1]
    if best.model.history >= HIGHEST_ORDER:  # the plant has more modes than this method can follow
        return None
    first = Predictor.of(model, units, best.box)
    steps = _STEPS + int(best.dead_time.max())
    ours, *theirs = (
        step_responses(plant.taps_at(np.zeros(n + m))[None], m, steps)[0] for plant in (first, *ensemble.plants)
    )
    # The responses of an unstable plant part ways however alike its models are, so only their beginning counts.
    sizes = np.abs(theirs[0]).max(axis=(1, 2))
    wait = int(best.dead_time.max())
    unstable = sizes[-1] > _UNSTABLE * sizes[-_STEPS // 2]
    end, apart = (wait + _SOON, _FAR_APART) if unstable else (steps, _APART)
    low, high = np.quantile(theirs, _BAND, axis=0)
    beyond = np.maximum(ours - high, low - ours)[:end].max() > apart * sizes[:end].max()
    return best if beyond or np.vdot(ours[:end], theirs[0][:end]) < 0 else None


def _states_drive_actions(log: Log) -> bool:
    """Whether the states say more of an action's next move than its own past does: a test of Granger causality.

    It is a score test with White's variance, since a few jumps in a smooth test signal would fool the usual one.
    """
    lags = int(np.clip(min(len(log.states) // _ROWS_PER_LAG, typical_length(log) // 4), *_OWN_LAGS))
    rows = some(usable_rows(log, lags), _ROWS)
    n = log.states.shape[1]
    if len(rows) < _FEWEST_ROWS:
        return False
    z = standardise(delay_rows(log, rows, lags))
    # The oldest states stand for the actions before these lags, which still help to predict a filtered test signal.
    own = np.c_[z[:, max(_LAGS, lags - _LAGS) * n :], np.ones(len(rows))]
    states = z[:, : _LAGS * n]
    for moves, share in product((log.actions[rows] - log.actions[rows - 1]).T, _CALM):
        calm = np.abs(moves) <= np.quantile(np.abs(moves), share)
        columns = np.c_[moves, states][calm]
        news, of_states = np.hsplit(columns - _projected(columns, own[calm]), [1])
        evidence = _projected(np.ones(len(news)), news * of_states).sum()
        if news.var() > _FORESEEN * moves[calm].var() + 1e-12 * moves.var() and evidence > _EVIDENT + 2 * _LAGS * n:
            return True
    return False


def _projected(values: Array, design: Array) -> Array:
    return np.asarray(design @ np.linalg.lstsq(design, values)[0])


def with_forecasts(model: Model, log: Log, earlier: Forecasts) -> Model:
    """With its own forecasts in place of the earlier model's. It has few coefficients, so no row is held out."""
    horizon = len(earlier.errors["model"])
    h = model.history
    starts = some(usable_rows(log, h, horizon), earlier.count)
    states, actions = windows(log, starts, h, horizon)
    measured = states[:, h - 1 :]
    paths = model.forecast(states[:, :h], actions)
    return replace(
        model, forecasts=Forecasts.of(paths, measured, earlier.errors["linear"], earlier.linear_history, False)
    )
