"""A second opinion on the model of a log that was taken under feedback.

There the actions carry news of a wandering load, so the model that forecasts the log best has partly learnt the
controller, and its gain can be anything. The prediction-error method models the load, and is not misled.
"""

from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square, standardise
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.models.armax.ensemble import identify, most_informative
from koopmanrl.models.held_out import windows
from koopmanrl.models.model import Forecasts, Model
from koopmanrl.models.predictor import Predictor, step_responses
from koopmanrl.models.settings import ModelSettings

_LAGS, _ROWS, _FEWEST_ROWS, _MOST_COLUMNS = 4, 5000, 100, 16
_CALM = 0.75  # the share of the rows in which an action moves least. A test signal's jumps would hide the feedback.
_FED_BACK = 0.85  # of those moves, the most that the states leave unexplained
_AS_GOOD = 1.1  # times the error of single steps
_STEPS = 100  # of the step responses that are compared, beyond the dead time
_APART = 0.1  # of the largest response, beyond the band of the plausible plants
_UNSTABLE = 5.0  # times the response after half those steps


def less_biased(model: Model, log: Log, one_step_error: Array, settings: ModelSettings) -> Predictor | None:
    """The prediction-error model, if it predicts single steps as well as any other and yet has another step response.

    `one_step_error` (n,) is the least of the other models, in the states' units.
    """
    n, m = log.states.shape[1], log.actions.shape[1]
    if n + m > _MOST_COLUMNS or not _under_feedback(log):
        return None
    log = most_informative(log)
    units = Standardiser.of_spread(np.hstack([log.states, log.actions]))
    try:
        ensemble = identify(log, units, settings)
    except InputError:  # its stretches are too short
        return None
    if np.log(ensemble.innovations * units.scale[:n] / one_step_error).mean() > np.log(_AS_GOOD):
        return None
    best = ensemble.models[0 if settings.linear else -1]
    first = Predictor(replace(model.prompt or model, noise=None), np.array(model.dead_time or [0] * m), units, best.box)
    steps = _STEPS + int(best.dead_time.max())
    ours, *theirs = (
        step_responses(plant.taps_at(np.zeros(n + m))[None], m, steps)[0] for plant in (first, *ensemble.plants)
    )
    largest = np.abs(theirs[0]).max()
    if largest > _UNSTABLE * np.abs(theirs[0][: -_STEPS // 2]).max():
        return None  # the open-loop responses of an unstable plant part ways, however alike its models are
    beyond = np.maximum(ours - np.max(theirs, axis=0), np.min(theirs, axis=0) - ours)
    return best if beyond.max() > _APART * largest else None


def _under_feedback(log: Log) -> bool:
    rows, of_states = some(usable_rows(log, _LAGS), _ROWS), _LAGS * log.states.shape[1]
    if len(rows) < _FEWEST_ROWS:
        return False
    z = np.c_[standardise(delay_rows(log, rows, _LAGS)), np.ones(len(rows))]
    for moves in (log.actions[rows] - log.actions[rows - 1]).T:
        calm = np.abs(moves) <= np.quantile(np.abs(moves), _CALM)
        with_states, without = (
            np.std(moves[calm] - part @ np.linalg.lstsq(part, moves[calm])[0])
            for part in (z[calm], z[calm, of_states:])
        )
        if with_states < _FED_BACK * without - 1e-6 * moves.std():
            return True
    return False


def with_forecasts(model: Model, log: Log, earlier: Forecasts) -> Model:
    """With its own forecasts in place of the earlier model's. It has few coefficients, so no row is held out."""
    horizon, h = len(earlier.errors["model"]), model.history
    starts = some(usable_rows(log, h, horizon), earlier.count)
    states, actions = windows(log, starts, h, horizon)
    measured = states[:, h - 1 :]
    paths = np.concatenate([measured[:, :1], model.simulate(states[:, :h], actions)], axis=1)
    misses = {"model": paths - measured, "no_change": measured[:, :1] - measured}
    errors = earlier.errors | {name: root_mean_square(each[:, 1:]) for name, each in misses.items()}
    shown = np.unique(np.linspace(0, len(starts) - 1, len(earlier.measured)).astype(int))
    return replace(
        model, forecasts=Forecasts(errors, earlier.linear_history, len(starts), measured[shown], paths[shown])
    )
