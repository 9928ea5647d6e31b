"""A predictive controller from measured logs: plausible plants, a design that suits them all, and its sign-off."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.logs.angles import in_one_turn
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import require_columns
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.armax.ensemble import Ensemble, identify, most_informative
from koopmanrl.models.dead_time import with_dead_time
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.held_out import in_standard_order
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.reporting import log_facts
from koopmanrl.models.settings import Hints, ModelSettings
from koopmanrl.models.uncertainty import with_deviations
from koopmanrl.mpc.estimation import most_repeats, sensor_noise, steps_to_answer
from koopmanrl.mpc.latent_plants import latent_plants
from koopmanrl.mpc.limits import safe_action, scaled_limits, sensor_intervals
from koopmanrl.mpc.refusal import refuse_design, require_effects, require_excitation
from koopmanrl.mpc.response import describe, predicted_response, warn_of_response
from koopmanrl.mpc.selection import Candidate, select
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.mpc.sign_off import SignOff
from koopmanrl.mpc.spec import MpcSpec, OperatingRange, default_weights
from koopmanrl.mpc.zones import floating, setpoints, zones_of
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.policies.predictive.alarms import warn_if_unreachable
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.training.identification import log_model_settings
from koopmanrl.training.learner import Learner, Report
from koopmanrl.training.log_goal import action_bounds, per_column, state_weights
from koopmanrl.training.user_code import UserCode

_CLEARLY = 0.03  # the share of the error by which a nonlinear model must beat the linear one...
_BY_FAR = 0.3  # ...and the linear one a user's own
_FAR_REACH = 8.0  # standard deviations. Nothing keeps a user's own model tame, so it is tried far beyond the log.
_TOO_NOISY = 1.5  # times the jitter that is allowed
_COVERED = 0.05  # of the logged range: so far beyond it still counts as covered
_SAMPLED_ROWS = 2000
_NOISELESS = 1e-5


@checkpointed
class LogMpc(Learner):
    _policy: StoredPolicy
    _model: Model
    _facts: dict[str, Any]

    unit = "designs"

    def __init__(self, settings: MpcSettings, code: UserCode) -> None:
        if code.cost is not None:
            raise InputError("mpc from logs takes a target and weights, not a cost. skvi and sakc take any cost.")
        require_columns(settings)
        self._settings = settings
        self._dictionary = code.state_dictionary
        self._logs = code.logs(settings.data)
        self._facts = {}

    def advance(self) -> Report:
        settings = self._settings
        whole = read_logs(self._logs, settings.columns, skip_copies=bool(settings.start_from))
        whole = in_one_turn(whole, target := setpoints(settings, whole))
        log = most_informative(in_standard_order(whole))
        n = len(log.state_names)
        actions = _action_names(settings, log)
        units = Standardiser.of_std(np.hstack([log.states, log.actions]))
        bounds = action_bounds(settings, actions)
        spec = _spec(settings, log, actions, units, bounds, target)
        safe = safe_action(settings, actions, bounds)
        intervals = sensor_intervals(settings, log.state_names)
        model_settings = self._model_settings(log, spec.m)

        require_excitation(log, bounds)
        ensemble = identify(log, units, model_settings)
        require_effects(log, bounds, ensemble)
        noise = sensor_noise(log, ensemble.innovations * units.scale[:n])
        spec.noise = noise / units.scale[:n]
        if settings.state_weights is None:
            spec.state_weights = default_weights(ensemble.plants[0], spec)
        if (zones := zones_of(settings, log.state_names)).any():
            held = (spec.state_weights.max() or 1.0) * default_weights(ensemble.plants[0], spec)
            spec.state_weights = np.where(zones, held, spec.state_weights)
        spec.guards_limits = bool(np.isfinite(spec.limits[:, :n][:, ~zones]).any())
        plants = ensemble.plants
        spec.operating_point[n:] = spec.steady_state(plants[0], spec.operating_point)[n:]
        chosen = self._selected(ensemble, log, spec, model_settings)
        latent = latent_plants(whole, ensemble.models[-1], model_settings, self._dictionary)
        if latent and (better := _of_latent_plants(latent, spec, chosen, bool(settings.latent_states))):
            plants, chosen = latent, better
        elif settings.latent_states:
            warn("in simulation no design suits the model with latent states, so the default one is used.")
        if not (chosen and chosen.sound):
            refuse_design(log, bounds, ensemble, chosen, settings)
        predictor = chosen.model
        steady = spec.with_latent_states(predictor.n - n).steady_state(plants[0], chosen.design.rest)
        of_actions = slice(n, n + spec.m)
        design = replace(
            floating(chosen.design, zones),
            patience=np.array(
                [list(map(most_repeats, log.states.T, noise)), steps_to_answer(predictor, chosen.design)]
            ),
            intervals=intervals,
            periods=None if log.periods is None else log.periods / units.scale[:n],
            safe_action=None if safe is None else (safe - units.centre[of_actions]) / units.scale[of_actions],
        )
        taps = np.array([plant.taps_at(steady) for plant in plants])
        names = [*log.state_names, *log.action_names]
        policy = self._policy = PredictivePolicy(n, bounds[0], bounds[1], None, predictor, design, names, taps)
        dead_time = tuple(predictor.dead_time.tolist())
        model = with_dead_time(predictor.model, dead_time, log, _SAMPLED_ROWS).with_turns_of(log)
        model = self._model = model if model.deviations is not None else with_deviations(model, log)

        if not warn_if_unreachable(predictor, design, design.rest):
            _warn_if_uncovered(whole, names, units.undo(steady[predictor.shown]))
        if chosen.jitter > _TOO_NOISY * settings.jitter:
            warn(
                f"the sensors' noise will move an action by about {chosen.jitter:.2%} of its range at every step. A "
                "quieter controller did much worse. Raise --move_weights for one, or --jitter to accept this."
            )
        response = predicted_response(policy)
        warn_of_response(policy, response)
        sign_off = SignOff(policy)
        sign_off.warn_if_thin()
        facts = self._facts = log_facts(model, len(whole.states)) | describe(policy, response) | sign_off.facts()
        facts["model"] |= {"noisy": bool(spec.noise.max() > _NOISELESS), "held_out": model.forecasts is not None}
        facts["mpc"]["jitter"] = chosen.jitter
        cost = facts["predicted_cost"] = float(chosen.errors.mean())
        self.done = 1
        return Report(0, losses={"model_error": model.error or 0.0, "predicted_cost": cost})

    def _model_settings(self, log: Log, m: int) -> ModelSettings:
        given = replace(log_model_settings(self._settings, self._dictionary), linear=self._settings.linear)
        if given.linear and (max(given.state_order or 1, given.action_order or 1) > 1 or self._dictionary):
            raise InputError("a linear model has no higher orders and no other features. Leave them out, or --linear.")
        if not (dead_time := given.dead_time):
            return given
        columns = log.action_names
        if len(dead_time) not in (1, m, len(columns)):
            raise InputError(f"dead_time has {len(dead_time)} numbers, but the columns are {', '.join(columns)}.")
        if len(dead_time) == 1:
            dead_time *= m
        return replace(given, dead_time=dead_time + (0,) * (len(columns) - len(dead_time)))

    def _selected(self, ensemble: Ensemble, log: Log, spec: MpcSpec, given: ModelSettings) -> Candidate | None:
        given = replace(given, latent_states=0)
        plants = ensemble.plants
        likeliest = plants[0]
        if given.regressor is not None or self._dictionary is not None:
            own = Predictor.of(fit_model(log, given, hints=Hints(self._dictionary)), likeliest.units, likeliest.box)
            region = OperatingRange(likeliest, spec, _FAR_REACH)
            chosen = select([own, ensemble.models[0]], plants, spec, region, _BY_FAR)
            if chosen and chosen.model is own and chosen.sound:
                return chosen
            warn("in simulation the model by your dictionary or regressor controls badly, so the default one is used.")
        models = ensemble.models[: 1 if given.linear else None]
        return select(models, plants, spec, OperatingRange(likeliest, spec), _CLEARLY)

    def policy(self) -> Policy:
        return self._policy

    def fitted_tensor(self) -> KoopmanTensor | None:
        return self._model.tensor if self.done else None

    def model(self) -> Model:
        return self._model

    def facts(self) -> dict[str, Any]:
        return self._facts


def _of_latent_plants(plants: list[Predictor], spec: MpcSpec, rival: Candidate | None, asked: bool) -> Candidate | None:
    """A sound design that beats the rival on these plants, or is as safe if it was asked for.

    A better forecast need not control better: with friction learnt, the linearisation at rest is that of a stuck plant.
    """
    model = plants[0]
    spec = spec.with_latent_states(model.n - model.measured)
    spec.operating_point[model.measured :] = spec.steady_state(model, spec.operating_point)[model.measured :]
    chosen = select([model], plants, spec, OperatingRange(model, spec), -np.inf if asked else _CLEARLY, rival)
    return chosen if chosen and chosen.sound else None


def _action_names(settings: MpcSettings, log: Log) -> Sequence[str]:
    """The log's inputs before the disturbances. An array x of some width stands for the columns x_0, x_1 ..."""
    inputs = log.action_names
    if not settings.disturbance:
        return inputs
    first = settings.disturbance[0]
    return inputs[: inputs.index(first if first in inputs else f"{first}_0")]


def _spec(
    settings: MpcSettings, log: Log, actions: Sequence[str], units: Standardiser, bounds: Array, target: Array
) -> MpcSpec:
    """All that the settings say, checked before the fit."""
    states = log.state_names
    n = len(states)
    of_states = units.scale[:n] ** 2
    of_actions = units.scale[n : n + len(actions)] ** 2
    weights = np.ones(n)
    if zones_of(settings, states).any():
        weights = per_column(settings, "state_weights", states) * of_states
    elif settings.state_weights:
        weights = state_weights(settings, states) * of_states
    return MpcSpec(
        units(np.r_[target, units.centre[n:]]),
        *scaled_limits(settings, states, actions, bounds, units),
        noise=np.zeros(n),
        state_weights=weights,
        action_weights=per_column(settings, "action_weights", actions, 0.0) * of_actions,
        move_weights=per_column(settings, "move_weights", actions) * of_actions if settings.move_weights else None,
        horizon=settings.horizon,
        moves=settings.moves,
        jitter=settings.jitter,
    )


def _warn_if_uncovered(log: Log, names: list[str], steady: Array) -> None:
    for name, value, column in zip(names, steady, [*log.states.T, *log.actions.T], strict=True):
        low = column.min()
        high = column.max()
        if max(low - value, value - high) > _COVERED * (high - low):
            warn(
                f"at the target, {name!r} is outside the {low:.4g} to {high:.4g} that the logs cover, so the model is "
                "extrapolating. Record more data there before you trust it."
            )
            return
