"""A predictive controller from measured logs: plausible plants, a design that suits them all, and its sign-off."""

from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.excitation import unexcited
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
from koopmanrl.mpc.estimation import most_repeats, sensor_noise, steps_to_answer
from koopmanrl.mpc.limits import safe_action, scaled_limits
from koopmanrl.mpc.refusal import refuse
from koopmanrl.mpc.response import describe, predicted_response, warn_of_response
from koopmanrl.mpc.selection import Candidate, select
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.mpc.sign_off import SignOff
from koopmanrl.mpc.spec import MpcSpec, OperatingRange, default_weights, response_time
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.policies.predictive.alarms import out_of_reach
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.training.identification import log_model_settings
from koopmanrl.training.learner import Learner, Report
from koopmanrl.training.log_goal import action_bounds, per_column, state_weights
from koopmanrl.training.user_code import UserCode

_EVIDENT = 30.0  # the deviance that an action must explain. The best of some hundred dead times gets half by chance.
# The share of the error by which a nonlinear model must beat the linear one, and the linear one a user's own.
_CLEARLY, _BY_FAR = 0.01, 0.3
_FAR_REACH = 8.0  # standard deviations. Nothing keeps a user's own model tame, so it is tried far beyond the log.
_TOO_NOISY = 1.5  # times the jitter that is allowed
_COVERED = 0.05  # of the logged range: so far beyond it still counts as covered
_SAMPLED_ROWS, _NOISELESS = 2000, 1e-5
_RESTRICTIONS = (
    *("horizon", "state_weights", "action_weights", "move_weights", "action_rate"),
    *("history", "dead_time"),
)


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
        self._settings, self._dictionary, self._logs = settings, code.state_dictionary, code.logs(settings.data)
        self._facts = {}

    def advance(self) -> Report:
        settings = self._settings
        whole = read_logs(self._logs, settings.columns, skip_copies=bool(settings.start_from))
        whole = in_one_turn(whole, per_column(settings, "target", whole.state_names))
        log = most_informative(in_standard_order(whole))
        n, m = len(log.state_names), _count_actions(settings, log)
        names = [*log.state_names, *log.action_names]
        rows = np.hstack([log.states, log.actions])
        units, bounds = Standardiser.of_spread(rows), action_bounds(settings, names[n : n + m])
        spec, safe = self._spec(log, m, units, bounds), safe_action(settings, names[n : n + m], bounds)

        ensemble = self._identified(log, units, bounds)
        likeliest, noise = ensemble.plants[0], sensor_noise(log, ensemble.innovations * units.scale[:n])
        spec = replace(spec, noise=noise / units.scale[:n])
        if settings.state_weights is None:
            limited = np.isfinite(spec.limits[0, :n]) | np.isfinite(spec.limits[1, :n])
            spec = replace(spec, state_weights=default_weights(likeliest, limited, m))
        rest = spec.nearest_rest(likeliest, spec.rest[:n])
        spec = replace(spec, rest=np.r_[spec.rest[:n], rest[n:]])
        chosen = self._accepted(self._selected(ensemble, log, spec), ensemble, log, bounds)

        repeats = list(map(most_repeats, log.states.T, noise))
        design = replace(
            chosen.design,
            patience=np.array([repeats, steps_to_answer(chosen.model, chosen.design)]),
            periods=None if log.periods is None else log.periods / units.scale[:n],
            safe_action=None if safe is None else (safe - units.centre[n : n + m]) / units.scale[n : n + m],
        )
        plants = np.array([plant.taps_at(rest) for plant in ensemble.plants])
        policy = self._policy = PredictivePolicy(n, bounds[0], bounds[1], None, chosen.model, design, names, plants)
        dead_time = tuple(chosen.model.dead_time.tolist())
        model = self._model = with_dead_time(chosen.model.model, dead_time, log, _SAMPLED_ROWS).with_turns_of(log)

        response, sign_off = predicted_response(policy), SignOff.of(policy)
        self._review(policy, whole, rest, chosen.jitter)
        warn_of_response(policy, response)
        sign_off.warn_if_thin()
        cost = float(chosen.errors.mean())
        self._facts = log_facts(model, len(whole.states)) | describe(policy, response) | sign_off.facts(names)
        self._facts["model"] |= {"noisy": bool(spec.noise.max() > _NOISELESS), "held_out": model.forecasts is not None}
        self._facts["mpc"]["jitter"], self._facts["predicted_cost"] = chosen.jitter, cost
        self.done = 1
        return Report(0, losses={"model_error": model.error or 0.0, "predicted_cost": cost})

    def _model_settings(self, m: int, log: Log) -> ModelSettings:
        given = replace(log_model_settings(self._settings, self._dictionary), linear=self._settings.linear)
        inputs = len(log.action_names)
        if given.linear and (max(given.state_order or 1, given.action_order or 1) > 1 or self._dictionary):
            raise InputError("a linear model has no higher orders and no other features. Leave them out, or --linear.")
        if given.dead_time:
            if len(given.dead_time) not in (1, m, inputs):
                columns = ", ".join(log.action_names)
                raise InputError(f"dead_time has {len(given.dead_time)} numbers, but the columns are {columns}.")
            of_actions = given.dead_time * (m if len(given.dead_time) == 1 else 1)
            given = replace(given, dead_time=of_actions + (0,) * (inputs - len(of_actions)))
        return given

    def _identified(self, log: Log, units: Standardiser, bounds: Array) -> Ensemble:
        """The plausible plants and the best models, unless the log does not show what the actions do."""
        m = bounds.shape[1]
        given = self._model_settings(m, log)
        for action, cause in zip(range(m), unexcited(log), strict=False):
            if cause:
                refuse(log, action, bounds, f"{log.action_names[action]!r} {cause}, and does not excite the system")
        ensemble = identify(log, units, given)
        if (evidence := ensemble.evidence[:m]).min() < _EVIDENT:
            action, states = int(evidence.argmin()), " or ".join(map(repr, log.state_names))
            reason = f"no effect of {log.action_names[action]!r} on {states} stands out from the noise"
            refuse(log, action, bounds, f"{reason} (are these the right columns?)")
        return ensemble

    def _selected(self, ensemble: Ensemble, log: Log, spec: MpcSpec) -> Candidate | None:
        given, plants = self._model_settings(spec.m, log), ensemble.plants
        if given.regressor is not None or self._dictionary is not None:
            model = fit_model(log, given, hints=Hints(self._dictionary))
            own = Predictor.of(model, plants[0].units, plants[0].box)
            region = OperatingRange.of(plants[0], spec, _FAR_REACH)
            chosen = select([own, ensemble.models[0]], plants, spec, region, _BY_FAR)
            if chosen and chosen.model is own and chosen.sound:
                return chosen
            warn("in simulation the model by your dictionary or regressor controls badly, so the default one is used.")
        models = ensemble.models[: 1 if given.linear else None]
        return select(models, plants, spec, OperatingRange.of(plants[0], spec), _CLEARLY)

    def _accepted(self, chosen: Candidate | None, ensemble: Ensemble, log: Log, bounds: Array) -> Candidate:
        if chosen and chosen.sound:
            return chosen
        if chosen is None:
            reason = "no design is stable even with the likeliest plant"
        elif chosen.diverges:
            reason = "the best design runs away in its own simulation"
        else:
            reason = f"the best design is unstable with {chosen.unstable:.0%} of the plants that it leaves plausible"
        if given := [f"--{name}" for name in _RESTRICTIONS if getattr(self._settings, name)]:
            reason += f". First try without {' and '.join(given)}, which may be the cause"
        plant, m = ensemble.plants[0], bounds.shape[1]
        settling = int(plant.dead_time[:m].max()) + response_time(plant, np.zeros(plant.width), m)
        refuse(log, int(ensemble.evidence[:m].argmin()), bounds, reason, settling)

    def _spec(self, log: Log, m: int, units: Standardiser, bounds: Array) -> MpcSpec:
        """All that the settings say, checked before the fit."""
        settings, states, actions, n = self._settings, log.state_names, log.action_names[:m], len(log.state_names)
        of_states, of_actions = units.scale[:n] ** 2, units.scale[n : n + m] ** 2
        target = (per_column(settings, "target", states) - units.centre[:n]) / units.scale[:n]
        return MpcSpec(
            np.pad(target, (0, len(log.action_names))),
            *scaled_limits(settings, states, actions, bounds, units),
            noise=np.zeros(n),
            state_weights=state_weights(settings, states) * of_states if settings.state_weights else np.ones(n),
            action_weights=per_column(settings, "action_weights", actions, 0.0) * of_actions,
            move_weights=per_column(settings, "move_weights", actions) * of_actions if settings.move_weights else None,
            horizon=settings.horizon,
            moves=settings.moves,
            jitter=settings.jitter,
        )

    def _review(self, policy: PredictivePolicy, log: Log, rest: Array, jitter: float) -> None:
        n, m = policy.state_size, len(policy.low)
        extremes = [np.r_[extreme(log.states, axis=0), extreme(log.actions, axis=0)] for extreme in (np.min, np.max)]
        box = policy.predictor.units(np.array(extremes))
        margin = _COVERED * np.ptp(box, axis=0)
        if message := out_of_reach(policy.predictor, policy.design, policy.design.rest[:n], rest[n + m :]):
            warn(message)
        elif (outside := (rest < box[0] - margin) | (rest > box[1] + margin)).any():
            column, (low, high) = int(outside.argmax()), policy.predictor.units.undo(box)
            warn(
                f"at the target, {policy.names[column]!r} is outside the {low[column]:.4g} to {high[column]:.4g} that "
                "the logs cover, so the model is extrapolating. Record more data there before you trust it."
            )
        if jitter > _TOO_NOISY * self._settings.jitter:
            warn(
                f"the sensors' noise will move an action by about {jitter:.2%} of its range at every step. A quieter "
                "controller did much worse. Raise --move_weights for one, or --jitter to accept this."
            )

    def policy(self) -> Policy:
        return self._policy

    def fitted_tensor(self) -> KoopmanTensor | None:
        return self._model.tensor if self.done else None

    def model(self) -> Model:
        return self._model

    def facts(self) -> dict[str, Any]:
        return self._facts


def _count_actions(settings: MpcSettings, log: Log) -> int:
    """Of the log's inputs. An array x of some width stands for the columns x_0, x_1 ..."""
    if not settings.disturbance:
        return len(log.action_names)
    first = settings.disturbance[0]
    return log.action_names.index(first if first in log.action_names else f"{first}_0")
