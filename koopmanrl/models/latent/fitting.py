"""From the best model on fixed features to one with a latent state, if that is clearly better."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import roll_out, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.sigmoids import Sigmoids
from koopmanrl.koopman_tensor.tensor import as_tensor
from koopmanrl.models.candidates import Candidate
from koopmanrl.models.disturbances import indicators
from koopmanrl.models.embedding import decoder_of, koopman_matrix
from koopmanrl.models.forecasts import Forecasts
from koopmanrl.models.free_run import FAR
from koopmanrl.models.held_out import FLOOR, Split, bounded, windows
from koopmanrl.models.hypotheses import Hypothesis
from koopmanrl.models.latent.evidence import leaves_structure, may_lack_modes
from koopmanrl.models.latent.search import LatentSearch
from koopmanrl.models.latent.state_space import StateSpace
from koopmanrl.models.latent.windows import Windows
from koopmanrl.models.model import Choice, Model
from koopmanrl.models.narx import Structure
from koopmanrl.models.search import Progress
from koopmanrl.models.settings import Hints, ModelSettings
from koopmanrl.models.uncertainty import with_deviations

_HISTORY = 48
_LONG_HISTORY = 144  # which tells close, slow modes apart
_LONG_LOG = 4000  # rows that it needs
_FEW_STATES = 8
_CLEARLY = np.log(1.5)  # the fall of a linear model's error that calls for the long history, or shows many modes
_SHORTEST_HISTORY = 4
_FEWEST_ROWS = 200
_FREE_RUN = 10_000  # steps
_UNPREDICTABLE = 0.5  # of a state's standard deviation: forecasts with a larger error are too long to learn from
# In logarithms of the held-out error: the lead that it needs over fixed features, which are easier to read, and the
# lead that the best of many starts may have by chance, on a single forecast.
_MARGIN = 0.1
_LUCK = 2.0
_FEWEST_FORECASTS = 4
_LONG = 500  # steps, over which a wrong damping shows
_LONG_FORECASTS = 100
_ROWS = 3000  # for the rows of K beyond the state's own


def check_latent(settings: ModelSettings, hints: Hints) -> None:
    of_features = (settings.state_order, settings.extra_features, settings.regressor, hints.dictionary)
    if settings.latent_states and (settings.linear or settings.refine is False or any(of_features)):
        raise InputError(
            "latent states have learnt features, and are fitted to their simulation error. Leave out --latent_states, "
            "or else --linear, --state_order, --extra_features, --regressor, --no_refine and any dictionary."
        )


def latent_model(
    fixed: Model, found: Hypothesis, settings: ModelSettings, hints: Hints, progress: Progress | None
) -> tuple[Model, tuple[int, ...]] | None:
    """A model and its dead times, if latent states are asked for or beat `fixed`, the model of what was `found`."""
    split = found.search.split
    asked = settings.latent_states
    if (settings.history or split.longest_history) < _SHORTEST_HISTORY or len(split.log.states) < _FEWEST_ROWS:
        if not asked:
            return None
        raise InputError(
            f"latent states need {_FEWEST_ROWS} rows, a history of {_SHORTEST_HISTORY} or more, and segments thrice "
            "as long as that."
        )
    states = Standardiser.of_std(split.log.states)
    if not asked and (fixed.std(split.horizon)[-1] > states.scale).all():
        return None  # the plant is unstable or chaotic, so the forecasts that it is trained on would diverge
    curved = asked or leaves_structure(fixed, split.log)
    if not (curved or may_lack_modes(fixed, split.log)):
        return None

    # An action takes one step to reach the sigmoids, so it enters a step before it shows.
    sooner = np.greater(found.dead_time, 0) & (settings.dead_time is None)
    log = replace(split.log, actions=np.where(sooner, np.roll(split.log.actions, -1, axis=0), split.log.actions))
    m = log.actions.shape[1]
    psi = Monomials(found.chosen.structure.action_order, **vars(Standardiser.of_std(log.actions)))
    loads = indicators(log.disturbances, np.arange(len(log.states)))
    scaled = replace(log, states=states(log.states), actions=np.hstack([psi(log.actions), loads]))
    held_out = split.fold == 0
    limits = (split.horizon, _reach(fixed, states), hints.most_variables - len(states.scale))
    search = _with_best_history(lambda history: LatentSearch(scaled, m, held_out, history, *limits), split, settings)
    if not curved and search.linear_score() > search.linear_score(_FEW_STATES) - _CLEARLY:
        return None
    best = search.best(asked, lambda done, total: progress and progress(done, total, "latent state"))
    history = search.history

    def forecast(starts: Array, steps: int = split.horizon) -> Array:
        runs = Windows.at(scaled, starts, history, steps, held_out)
        return states.undo(runs.residuals(best) + runs.measured)

    if not (asked or _is_better(forecast, history, found.chosen, min(search.reach, _LONG))):
        return None
    assert fixed.choice is not None
    errors = split.errors(forecast, history)
    final = search.finished(best)
    structure = Structure(history, 1, "sigmoids", psi.order, products=bool(final.pairs.all(axis=1).any()))
    model = replace(
        _as_model(final, log, states, psi, history),
        error=split.relative_error(errors),
        choice=Choice(structure, True, fixed.choice.steps, fixed.choice.loads),
        forecasts=Forecasts.beside(found.search.linear(history), forecast, errors),
    )
    if _runs_away(model, log) and not _runs_away(fixed, split.log):
        if not asked:
            return None
        warn("given the log's actions alone, this model runs away. Try other --latent_states, or leave them automatic.")
    if hints.replicates:
        others = search.replicates(final, hints.replicates)
        model = replace(model, replicates=np.array([_readout(other, states, psi.size(m)) for other in others]))
    dead_time = found.dead_time - sooner.astype(int)
    return with_deviations(model, log, len(final.parameters)), tuple(dead_time.tolist())


def _with_best_history(search: Callable[[int], LatentSearch], split: Split, settings: ModelSettings) -> LatentSearch:
    short = search(settings.history or min(_HISTORY, split.longest_history))
    if settings.history or split.longest_history < _LONG_HISTORY or len(split.log.states) < _LONG_LOG:
        return short
    long = search(_LONG_HISTORY)
    return long if long.linear_score() < short.linear_score() - _CLEARLY else short


def _is_better(forecast: Callable[..., Array], history: int, fixed: Candidate, steps: int) -> bool:
    """On the held-out rows, in forecasts over the horizon and in those of so many steps, which count alike."""
    split = fixed.split
    log = split.log
    h = fixed.structure.history
    gains = [-np.log(split.errors(forecast, history).over(fixed.errors))]
    starts = some(usable_rows(log, max(h, history), steps), _LONG_FORECASTS)
    if (held_out := split.fold[starts[:, None] + np.arange(steps)] == 0).any():
        states, actions = windows(log, starts, h, steps)
        paths = forecast(starts, steps), roll_out(fixed.fits[0].at(log, starts), states[:, :h], actions)[:, h:]
        errors = (bounded(each - states[:, h:], split.scale)[held_out] for each in paths)
        ours, theirs = (np.log(root_mean_square(each) + FLOOR).mean() for each in errors)
        gains.append(theirs - ours)
    forecasts = max(_FEWEST_FORECASTS, (split.fold == 0).sum() / split.horizon)
    return bool(np.mean(gains) > _MARGIN + _LUCK / np.sqrt(forecasts))


def _runs_away(model: Model, log: Log) -> bool:
    """Under the log's actions, over and over, since a short log hides a slow divergence."""
    actions = np.resize(log.actions, (1, _FREE_RUN, log.actions.shape[1]))
    path = model.forecast(log.states[None, : model.history], actions)
    return not (np.abs(Standardiser.of_std(log.states)(path)) < FAR).all()


def _reach(fixed: Model, states: Standardiser) -> float:
    """The steps over which the system can be forecast: a chaotic or an unstable one's are few."""
    deviations = fixed.deviations
    assert deviations is not None
    lost = (deviations[:-1, 1:] > _UNPREDICTABLE * states.scale).all(axis=1)
    return float(deviations[lost.argmax(), 0]) if lost.any() else np.inf


def _units(latent: StateSpace, states: Standardiser) -> Standardiser:
    return Standardiser(np.r_[states.centre, np.zeros(latent.order)], np.r_[states.scale, np.ones(latent.order)])


def _readout(latent: StateSpace, states: Standardiser, action_features: int) -> Array:
    """As `Model.readout`. Features of the action beyond these mark the disturbances after the first."""
    units = _units(latent, states)
    own = latent.pairs[:, 1] < action_features
    feature, of_action = latent.pairs[own].T
    readout = np.zeros((1 + len(units.scale) + len(latent.layer), action_features, len(units.scale)))
    readout[feature + latent.n * (feature > 0), of_action] = latent.matrix[:, own].T * units.scale
    readout[0, 0] += units.centre
    return readout


def _as_model(latent: StateSpace, log: Log, states: Standardiser, psi: Monomials, history: int) -> Model:
    """In the log's own units, and under its first disturbance."""
    n = latent.n
    m = log.actions.shape[1]
    units = _units(latent, states)
    width = len(units.scale)
    layer = np.insert(latent.layer, [1] * n, 0, axis=1)
    phi = Monomials(1, **vars(units)) + Sigmoids(layer, **vars(units))
    coefficients = _readout(latent, states, psi.size(m)).swapaxes(0, 1).reshape(-1, width)
    observer = np.c_[np.r_[states.centre, latent.start], np.vstack([np.eye(n), latent.gain / states.scale])]

    def model(matrix: Array) -> Model:
        tensor = KoopmanTensor(phi, psi, "ridge").filled(matrix, decoder_of(phi, width), m, None)
        return Model(tensor, history, log.state_names, log.action_names, log.dt, observer=observer)

    # The sigmoids' own rows of K are fitted along the encoded log, for which the state's rows are enough.
    of_state = np.c_[np.eye(len(coefficients), 1), coefficients / units.scale]
    of_state[0, 1:] -= units.centre / units.scale
    data = model(as_tensor(np.pad(of_state, ((0, 0), (0, len(layer)))))).transitions(log, _ROWS)
    return model(koopman_matrix(phi, psi, coefficients, 1, data))
