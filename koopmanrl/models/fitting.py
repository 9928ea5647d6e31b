"""From data to the model that suits it. `fit` and every controller get their model here."""

from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.delays import as_log, delay_transitions, roll_out
from koopmanrl.data.logs.reading import Log
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.koopman_tensor.tensor import check_regressor
from koopmanrl.models.candidates import Candidate, final_law
from koopmanrl.models.constraints import held_to_constraints
from koopmanrl.models.held_out import in_standard_order, some, windows
from koopmanrl.models.model import Choice, Forecasts, Model
from koopmanrl.models.noise import fit_noise
from koopmanrl.models.search import Progress, Search
from koopmanrl.models.settings import Hints, ModelSettings

_SAMPLED_ROWS = 6000  # for the noise, the constraints, and the rows of K beyond the state's own
_EXAMPLES = 6
# An earlier model's form is kept until the data, or the form's error on it, has grown so many times.
_MORE_DATA, _MORE_ERROR = 2.0, 1.5
_DEFAULTS, _NO_HINTS = ModelSettings(), Hints()


def fit_model(
    data: Log | Transitions,
    settings: ModelSettings = _DEFAULTS,
    previous: Model | None = None,
    hints: Hints = _NO_HINTS,
    progress: Progress | None = None,
) -> Model:
    """The simplest model whose held-out error over `settings.horizon` steps is about the least.

    `previous` is a model of the same system from less data, which may save the search.
    """
    check_regressor(settings.regressor or "ridge", settings.regressor_setting)
    log = in_standard_order(as_log(data) if isinstance(data, Transitions) else data)
    search, steps = Search(log, settings, hints), int((log.lengths - 1).sum())
    if previous and previous.choice and (chosen := _still_suits(search, previous, steps)):
        steps = previous.choice.steps
    else:
        chosen = search.finish(search.best_forms(progress))

    features, method, sample = chosen.features, chosen.method, some(chosen.rows, _SAMPLED_ROWS)
    law = held_to_constraints(final_law(chosen, settings.lstsq_driver), log.states[sample])
    options = {"regressor_setting": settings.regressor_setting, "lstsq_driver": settings.lstsq_driver}
    tensor = KoopmanTensor(features.phi, features.psi, method.regressor, **options)  # type: ignore[arg-type]
    model = Model(
        tensor.filled(*law.koopman_matrices(log, sample), features.m, method.setting),
        chosen.form.history,
        log.state_names,
        log.action_names,
        log.dt,
        chosen.relative_error,
        choice=Choice(chosen.form, method.refined, steps),
        forecasts=_forecasts(chosen, search.linear(chosen.form.history)),
    )
    return with_noise(model, delay_transitions(log, model.history, sample))


def least_error(log: Log, settings: ModelSettings, hints: Hints) -> float:
    """About the `error` of the model that `fit_model` would choose, without fitting it."""
    return min(candidate.relative_error for candidate in Search(log, settings, hints).best_forms())


def with_noise(model: Model, data: Transitions) -> Model:
    """The model with the noise that it shows on these transitions of z."""
    phi, n = model.tensor.state_dictionary, model.sizes[0]
    steps, residuals = (data.x_next - data.x)[:, :n], (data.x_next - model.step(data.x, data.u))[:, :n]
    return replace(model, noise=fit_noise(phi, data.x.shape[1], phi(data.x), steps, residuals))


def _still_suits(search: Search, previous: Model, steps: int) -> Candidate | None:
    assert previous.choice is not None and previous.error is not None
    if not previous.choice.steps <= steps < _MORE_DATA * previous.choice.steps:
        return None
    candidate = search.finish([search.required(previous.choice.form)])
    return candidate if candidate.errors.exact or candidate.relative_error < _MORE_ERROR * previous.error else None


def _forecasts(chosen: Candidate, linear: Candidate) -> Forecasts:
    split = chosen.split
    starts = split.starts[chosen.errors.known]
    measured = windows(split.log, starts, 1, split.horizon)[0]

    def forecast(candidate: Candidate) -> Array:
        history, paths = candidate.form.history, np.empty_like(measured)
        for turn, law in zip(split.turns, candidate.laws, strict=True):
            if (mine := split.fold[starts] == turn).any():
                states, actions = windows(split.log, starts[mine], history, split.horizon)
                paths[mine] = roll_out(law, states[:, :history], actions)[:, history - 1 :]
        return paths

    paths = {"model": forecast(chosen), "linear": forecast(linear), "no_change": measured[:, :1]}
    with np.errstate(over="ignore", invalid="ignore"):
        errors = {name: root_mean_square((path - measured)[:, 1:]) for name, path in paths.items()}
    errors = {name: np.where(np.isnan(values), np.inf, values) for name, values in errors.items()}
    examples = np.unique(np.linspace(0, len(starts) - 1, _EXAMPLES).astype(int))
    return Forecasts(errors, linear.form.history, len(starts), measured[examples], paths["model"][examples])
