"""A predictive controller from measured logs: one model, one tuning, and a look at what it will do."""

from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.storage import State
from koopmanrl.data.excitation import check_excitation
from koopmanrl.data.logs.reading import Log, read_logs
from koopmanrl.data.logs.settings import column_names
from koopmanrl.learning.identification import log_model_settings
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.log_goal import action_bounds, per_column, state_weights
from koopmanrl.learning.settings import UserCode
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.reporting import log_facts, warn_if_poor
from koopmanrl.models.settings import Hints
from koopmanrl.mpc.estimation import sensor_noise
from koopmanrl.mpc.limits import scaled_limits
from koopmanrl.mpc.response import describe, predicted_response, warn_of_response
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.mpc.tuning import Tuning, Wishes, default_weights
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.predictive.policy import PredictivePolicy

_TOO_NOISY = 1.5  # times the jitter that is allowed
_COVERED = 0.05  # of the logged range: so far beyond it still counts as covered


class LogMpc(Learner):
    unit, total = "designs", 1
    _policy: Policy
    _model: Model

    def __init__(self, settings: MpcSettings, code: UserCode) -> None:
        if code.cost is not None:
            raise InputError("mpc from logs takes a target and weights, not a cost. skvi and sakc take any cost.")
        column_names(settings)
        self._settings, self._dictionary, self._logs = settings, code.state_dictionary, code.logs(settings.data)
        self._facts: dict[str, Any] = {}

    def advance(self) -> Report:
        settings = self._settings
        log = read_logs(self._logs, settings.columns, skip_copies=bool(settings.start_from))
        n, m = len(log.state_names), _count_actions(settings, log)
        names = [*log.state_names, *log.action_names]
        rows = np.hstack([log.states, log.actions])
        units, bounds = Standardiser.of_spread(rows), action_bounds(settings, names[n : n + m])
        wishes = self._wishes(log, m, units, bounds)

        model_settings = replace(log_model_settings(settings, self._dictionary), linear=settings.linear)
        if model_settings.dead_time and len(model_settings.dead_time) in (1, m):
            dead_time = np.pad(np.full(m, model_settings.dead_time), (0, len(names) - n - m))
            model_settings = replace(model_settings, dead_time=tuple(dead_time.tolist()))
        model = self._model = fit_model(log, model_settings, hints=Hints(self._dictionary))
        prompt = replace(model.prompt or model, noise=None)
        check_excitation(log, prompt.history, log.action_names[:m])
        warn_if_poor(model)
        box = units(np.array([rows.min(axis=0), rows.max(axis=0)]))
        predictor = Predictor(prompt, np.array(model.dead_time or [0] * (len(names) - n)), units, box)

        wishes = replace(wishes, noise=sensor_noise(log, model) / units.scale[:n])
        if settings.state_weights is None:
            limited = np.isfinite(wishes.limits[0, :n]) | np.isfinite(wishes.limits[1, :n])
            wishes = replace(wishes, state_weights=default_weights(predictor, limited, m))
        rest = wishes.nearest_rest(predictor, wishes.rest[:n])
        tuning = Tuning(predictor, replace(wishes, rest=np.r_[wishes.rest[:n], rest[n:]]))
        policy = self._policy = PredictivePolicy(n, bounds[0], bounds[1], None, predictor, tuning.best(), names)

        response, jitter = predicted_response(policy), tuning.jitter(policy.design)
        self._review(policy, rest, jitter)
        warn_of_response(policy, response)
        self._facts = log_facts(model, len(log.states)) | describe(policy, response)
        self._facts["mpc"]["jitter"], self._facts["predicted_cost"] = jitter, tuning.error(policy.design)
        self.tensor, self.done = model.tensor, 1
        return Report(0, losses={"model_error": model.error or 0.0, "predicted_cost": self._facts["predicted_cost"]})

    def _wishes(self, log: Log, m: int, units: Standardiser, bounds: Array) -> Wishes:
        """All that the settings say, checked before the fit."""
        settings, states, actions, n = self._settings, log.state_names, log.action_names[:m], len(log.state_names)
        of_states, of_actions = units.scale[:n] ** 2, units.scale[n : n + m] ** 2
        target = (per_column(settings, "target", states) - units.centre[:n]) / units.scale[:n]
        return Wishes(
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

    def _review(self, policy: PredictivePolicy, rest: Array, jitter: float) -> None:
        n, m, box = policy.state_size, len(policy.low), policy.predictor.box
        margin = _COVERED * np.ptp(box, axis=0)
        if message := policy.out_of_reach(policy.design.rest[:n], rest[n + m :]):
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

    def model(self) -> Model:
        return self._model

    def facts(self) -> dict[str, Any]:
        return self._facts

    def state(self) -> State:
        return {"policy": self._policy.to_state(), "model": self._model.to_state(), "facts": self._facts}

    def restore(self, state: State) -> None:
        self._policy, self._model = policy_from_state(state["policy"]), Model.from_state(state["model"])
        self._facts, self.tensor, self.done = state["facts"], self._model.tensor, 1


def _count_actions(settings: MpcSettings, log: Log) -> int:
    """Of the log's inputs. An array x of some width stands for the columns x_0, x_1 ..."""
    if not settings.disturbance:
        return len(log.action_names)
    first = settings.disturbance[0]
    return log.action_names.index(first if first in log.action_names else f"{first}_0")
