"""From data to the model that suits it. `fit` and every controller get their model here."""

from dataclasses import replace
from typing import overload

import numpy as np

from koopmanrl.core.arrays import root_mean_square
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import as_log, delay_rows, delay_transitions, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.koopman_tensor.tensor import check_regressor
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.candidates import Candidate, final_fit
from koopmanrl.models.closed_loop import less_biased, with_forecasts
from koopmanrl.models.constraints import held_to_constraints
from koopmanrl.models.dead_time import moved_later, with_dead_time
from koopmanrl.models.disturbances import long_segments
from koopmanrl.models.forecasts import Forecasts
from koopmanrl.models.free_run import DRIFTED, FAR, departure
from koopmanrl.models.given import GivenModel
from koopmanrl.models.held_out import FLOOR, bounded, in_standard_order
from koopmanrl.models.hypotheses import Hypothesis, best_hypothesis
from koopmanrl.models.latent.fitting import check_latent, latent_model
from koopmanrl.models.model import Choice, Model
from koopmanrl.models.narx import Narx
from koopmanrl.models.noise import fit_noise
from koopmanrl.models.reduced import reduced_model
from koopmanrl.models.search import Progress, Search
from koopmanrl.models.settings import Hints, ModelSettings, is_automatic, may_be_latent
from koopmanrl.models.uncertainty import with_deviations

_SAMPLED_ROWS = 6000  # for the noise, the constraints, and the rows of K beyond the state's own
# An earlier model's structure is kept until the data, or the structure's error on it, has grown so many times.
_MORE_DATA = 2.0
_MORE_ERROR = 1.5
_ATTEMPTS = 4  # nonlinear structures that may run away, before a linear one is taken
_WORSE = 2.0
# Of a standard deviation: with less error at the horizon, there is nothing that feedback could carry news of.
_UNDISTURBED = 0.03
_DEFAULTS = ModelSettings()
_NO_HINTS = Hints()


@overload
def fit_model(
    data: Log, settings: ModelSettings = ..., *, hints: Hints = ..., progress: Progress | None = ...
) -> Model: ...
@overload
def fit_model(
    data: Transitions, settings: ModelSettings = ..., previous: DynamicsModel | None = ..., hints: Hints = ...
) -> DynamicsModel: ...
def fit_model(
    data: Log | Transitions,
    settings: ModelSettings = _DEFAULTS,
    previous: DynamicsModel | None = None,
    hints: Hints = _NO_HINTS,
    progress: Progress | None = None,
) -> DynamicsModel:
    """The simplest model whose held-out error over `settings.horizon` steps is about the least, unless hints name one.

    `previous` is a model of the same system from fewer transitions, which may save the search. Dead time and
    disturbances are looked for in a measured log alone.
    """
    check_regressor(settings.regressor or "ridge", settings.regressor_setting)
    if isinstance(data, Log):
        check_latent(settings, hints)
        return _of_a_log(data, settings, hints, progress)
    if hints.model is not None:
        return GivenModel(hints.model, data)
    if hints.reduced:
        assert hints.states and hints.actions
        return reduced_model(data, hints.states.centre, hints.actions)
    search = Search(in_standard_order(as_log(data)), settings, hints)
    steps = len(data)
    if isinstance(previous, Model) and previous.choice and (chosen := _still_suits(search, previous, steps)):
        steps = previous.choice.steps
    else:
        chosen = search.finish(search.best_structures())
    return _model(search, chosen, final_fit(chosen, settings.lstsq_driver), steps, settings)


def _of_a_log(data: Log, settings: ModelSettings, hints: Hints, progress: Progress | None) -> Model:
    log = in_standard_order(replace(data, disturbances=long_segments(data)) if data.disturbances is None else data)
    search, chosen, dead_time = best_hypothesis(log, settings, hints, progress)
    chosen, narx = _that_stays_near(search, chosen, settings.lstsq_driver)
    model = _checked(_model(search, chosen, narx, int((log.lengths - 1).sum()), settings), chosen, narx)
    model = with_deviations(model, search.split.log)
    found = Hypothesis(search, chosen, dead_time)
    automatic = is_automatic(settings, hints) and not settings.latent_states
    if automatic and (unbiased := _without_feedback_bias(model, found, log, settings, hints)):
        return unbiased.with_turns_of(log)
    if may_be_latent(settings, hints):
        model, dead_time = latent_model(model, found, settings, hints, progress) or (model, dead_time)
    return with_dead_time(model, dead_time, log, _SAMPLED_ROWS).with_turns_of(log)


def _without_feedback_bias(
    model: Model, found: Hypothesis, log: Log, settings: ModelSettings, hints: Hints
) -> Model | None:
    """Another model, if this one has learnt part of a controller."""
    search, chosen, dead_time = found
    if search.split.horizon == 1 or chosen.errors.rms()[-1].max() < _UNDISTURBED:
        return None
    errors = np.minimum(chosen.errors.rms()[0], search.linear(chosen.structure.history).errors.rms()[0])
    if hints.one_dead_time or settings.dead_time:
        settings = replace(settings, dead_time=dead_time)
    other = less_biased(replace(model, dead_time=dead_time), log, errors * search.split.scale, settings)
    if other is None or other.model.history > (hints.longest_history or np.inf):
        return None
    warn(
        "the log was taken under feedback, and the model that forecasts it best has learnt part of "
        "the controller. The prediction-error method's is used instead: it forecasts this log less well, but knows "
        "better what other actions would do. --refine or --no_refine gives the other."
    )
    dead_time = tuple(other.dead_time.tolist())
    moved = moved_later(log, dead_time)
    sample = some(usable_rows(moved, other.model.history), _SAMPLED_ROWS)
    prompt = with_noise(other.model, delay_transitions(moved, other.model.history, sample))
    whole = with_dead_time(prompt, dead_time, log, _SAMPLED_ROWS)
    assert model.forecasts is not None
    return with_deviations(with_forecasts(whole, log, model.forecasts), log)


def _that_stays_near(search: Search, chosen: Candidate, driver: str) -> tuple[Candidate, Narx]:
    """The choice and its final fit, made again for as long as that runs away from a log that a linear one follows."""
    split = search.split
    for attempt in range(_ATTEMPTS + 1):
        narx = final_fit(chosen, driver)
        if split.horizon == 1 or (own := departure(narx, split.log, split.scale)) < FAR:
            return chosen, narx
        linear = departure(search.linear(chosen.structure.history).fits[0], split.log, split.scale)
        if linear >= (FAR if own < np.inf else DRIFTED):
            return chosen, narx  # the system may be unstable by itself
        if search.only_linear or chosen.structure == search.plainest(chosen.structure.history):
            break
        search.reject(chosen.structure)
        search.only_linear = attempt + 1 == _ATTEMPTS
        chosen = search.finish(search.best_structures())
    if chosen.features.linear and not (chosen.method.refined and search.must_refine):
        chosen = search.by_regressor(search.linear(chosen.structure.history))
        narx = final_fit(chosen, driver)
    if departure(narx, split.log, split.scale) >= (FAR if linear < FAR else DRIFTED):
        warn(
            "given the log's actions alone, this model runs away from the log, and a linear one does not. Leave the "
            "orders, the extra features and the refinement automatic."
        )
    return chosen, narx


def _checked(model: Model, chosen: Candidate, narx: Narx) -> Model:
    """With the error of its very tensor, where the rows that the search did not see have made that much larger."""
    split = chosen.split
    log = split.log
    n = narx.features.n
    rows = split.starts[chosen.errors.known]
    z = delay_rows(log, rows, model.history)
    u = log.actions[rows]
    residuals = model.step(z, u)[:, :n] + narx.at(log, rows)(z, u) - narx(z, u) - log.states[rows + 1]
    steps = root_mean_square(log.states[rows + 1] - log.states[rows]) / split.scale
    steps[steps == 0] = 1.0
    error = float(root_mean_square((bounded(residuals, split.scale) / steps).ravel()))
    held_out = float(root_mean_square(chosen.errors.rms()[0] / steps))
    if error < _WORSE * held_out + FLOOR:
        return model
    warn(
        f"the model's one-step error is {error:.2g} of a step when it is fitted on all rows, and was "
        f"{held_out:.2g} on a part of them, which the held-out forecasts come from. Some rows are unlike "
        "the rest: look for faulty readings, or for restarts that --episode or --time does not mark."
    )
    return replace(model, error=error)


def _model(search: Search, chosen: Candidate, narx: Narx, steps: int, settings: ModelSettings) -> Model:
    log = search.split.log
    features = chosen.features
    method = chosen.method
    rows = chosen.rows
    sample = some(
        rows if log.disturbances is None else rows[log.disturbances[rows] == log.disturbances[rows].min()],
        _SAMPLED_ROWS,
    )
    narx = held_to_constraints(narx, log.states[sample])
    options = {"regressor_setting": settings.regressor_setting, "lstsq_driver": settings.lstsq_driver}
    tensor = KoopmanTensor(features.phi, features.psi, method.regressor, **options)  # type: ignore[arg-type]
    model = Model(
        tensor.filled(*narx.koopman_matrices(log, sample), features.m, method.setting),
        chosen.structure.history,
        log.state_names,
        log.action_names,
        log.dt,
        chosen.relative_error,
        choice=Choice(chosen.structure, method.refined, steps, 1 + features.disturbances),
        forecasts=Forecasts.beside(search.linear(chosen.structure.history), chosen.forecast, chosen.errors),
    )
    return with_noise(model, delay_transitions(log, model.history, sample))


def least_error(log: Log, settings: ModelSettings, hints: Hints) -> float:
    """About the `error` of the model that `fit_model` would choose, without fitting it."""
    return min(candidate.relative_error for candidate in Search(log, settings, hints).best_structures())


def with_noise(model: Model, data: Transitions) -> Model:
    """The model with the noise that it shows on these transitions of z."""
    phi = model.tensor.state_dictionary
    n = model.sizes[0]
    steps = (data.x_next - data.x)[:, :n]
    residuals = (data.x_next - model.step(data.x, data.u))[:, :n]
    return replace(model, noise=fit_noise(phi, data.x.shape[1], phi(data.x), steps, residuals))


def _still_suits(search: Search, previous: Model, steps: int) -> Candidate | None:
    assert previous.choice is not None and previous.error is not None
    if not previous.choice.steps <= steps < _MORE_DATA * previous.choice.steps:
        return None
    candidate = search.finish([search.required(previous.choice.structure)])
    return candidate if candidate.errors.exact or candidate.relative_error < _MORE_ERROR * previous.error else None
