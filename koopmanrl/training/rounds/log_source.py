"""Measured logs as the only data of a run."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from koopmanrl.agents.settings import MOST_STARTS, LogControlSettings
from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some, stream
from koopmanrl.core.storage import State
from koopmanrl.data.delays import delay_transitions, usable_rows
from koopmanrl.data.excitation import check_excitation
from koopmanrl.data.logs.angles import in_one_turn
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import require_columns
from koopmanrl.data.segments import ages
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.dead_time import moved_later
from koopmanrl.models.disturbances import long_segments
from koopmanrl.models.fitting import fit_model, least_error
from koopmanrl.models.held_out import ACCURATE, MIN_STEPS, in_standard_order
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.region import saturation_limits, trusted_box, unsaturated, within_reach
from koopmanrl.models.reporting import findings, warn_if_poor
from koopmanrl.models.settings import Hints
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.tasks.task import Task
from koopmanrl.training.identification import ONE_STEP_HINTS, check_identification, log_model_settings, model_settings
from koopmanrl.training.log_goal import LogGoal
from koopmanrl.training.rounds.log_review import closed_loop_steady_state, warn_of_extrapolation, warn_of_offset
from koopmanrl.training.rounds.sources import Source
from koopmanrl.training.user_code import UserCode

_MAX_VARIABLES = 40  # that a policy reads, delays included
_MAX_ROWS = 100_000  # that a run keeps, to show where the model holds
_MANY_EPISODES = 20  # from so many on, their first rows show where episodes begin
_EARLY_ROWS = 3
_REACHES = (16, 8, 4, 2)  # costs, as multiples of that of the costliest start
_WORTH_TRYING = 0.95  # a cut must leave less than this share of the rows...
_WORTH_CUTTING = 0.8  # ...and this share of the error
_MARGIN = 0.05  # of the logged range, which still counts as covered


@dataclass(frozen=True)
class LogFacts:
    """What a run keeps of its logs, beside their transitions."""

    history: int
    rows: int
    states: Array  # (2, n): the box that the logs cover
    actions: Array  # (2, m)
    idle_action: Array  # the mean
    state_names: list[str]
    action_names: list[str]
    rows_used: int | None = None
    findings: State = field(default_factory=dict)
    whole: Model | None = None  # the model, if the policy needs it: for its dead time, or its latent states
    turns: Array | None = None  # as `LoggedPolicy` takes them
    steady_action: Array | None = None
    rests_at: State | None = None  # the closed loop's steady state, in the model

    @property
    def dead_time(self) -> int:
        return max(self.whole.dead_time, default=0) if self.whole else 0


@checkpointed
class LogSource(Source):
    """The logs are read and the model is fitted once, by `begin`. A resumed run has both in its checkpoint."""

    _data: Transitions
    _known: LogFacts

    def __init__(self, settings: LogControlSettings, code: UserCode) -> None:
        super().__init__(settings.episode_steps, code.warm_start)
        require_columns(settings)
        self._settings = settings
        self._code = code

    @property
    def data(self) -> Transitions:
        return self._data

    def begin(self) -> None:
        settings = self._settings
        log = read_logs(self._code.logs(settings.data), settings, skip_copies=bool(settings.start_from))
        log = in_standard_order(replace(log, disturbances=long_segments(log)))
        goal = self._goal = LogGoal(settings, log.state_names, log.action_names, self._code.cost)
        log = in_one_turn(log, goal.target)
        steps = min(int((log.lengths - 1).sum()), _MAX_ROWS)
        check_identification(settings, len(log.state_names), len(log.action_names), steps, self._code.state_dictionary)
        used = self._useful_part(log)
        whole = self._fit(used)
        self._model = whole.prompt or whole
        history = self._model.history
        check_excitation(log, self._model.delays)
        warn_if_poor(whole)

        rows = len(log.states)
        rows_used = len(used.states)
        if whole.prompt:
            log = moved_later(log, whole.dead_time)
            used = moved_later(used, whole.dead_time)
        self._known = LogFacts(
            history,
            rows,
            trusted_box(used.states, _MARGIN),
            trusted_box(used.actions, _MARGIN),
            log.actions.mean(axis=0).clip(goal.low, goal.high),
            list(log.state_names),
            list(log.action_names),
            rows_used,
            findings(whole),
            whole if whole.prompt or whole.latent_states else None,
            whole.turns if whole.turns is None or goal.target is None else np.array([log.periods, goal.target]),
            self._steady_action(used) if settings.steady_action and self._code.cost is None else None,
        )
        self._data = self._model.transitions(used, _MAX_ROWS)
        self.starts = self._starts(log if len(log.lengths) >= _MANY_EPISODES else used, history)

    def _starts(self, log: Log, history: int) -> Array:
        rows = usable_rows(log, history)
        if len(log.lengths) >= _MANY_EPISODES:
            rows = rows[ages(log.first)[rows] < history - 1 + _EARLY_ROWS]
        count = self._settings.num_starts
        rows = stream(self._settings.seed, "starts").permutation(rows)
        return self._model.encoded(log, np.sort(rows[: MOST_STARTS if count is None else max(1, count)]))

    def _useful_part(self, log: Log) -> Log:
        """The whole log, unless the model is clearly better without rows that are clipped or far from the starts."""
        cuts = [unsaturated(log.states, saturation_limits(log.states))]
        if len(log.lengths) >= _MANY_EPISODES:
            sample = delay_transitions(log, 1, some(usable_rows(log, 1), _MAX_ROWS))
            cost = self._goal.cost(sample)
            starts = log.states[log.starts]
            action = log.actions.mean(axis=0)
            cuts += [cuts[0] & within_reach(cost, log.states, starts, action, reach) for reach in _REACHES]
        settings = model_settings(self._settings, history=1, horizon=1)
        hints = replace(ONE_STEP_HINTS, dictionary=self._code.state_dictionary)
        if all(keep.all() for keep in cuts):
            return log
        best = log
        error = least_error(log, settings, hints)
        too_many = float(len(log.states))
        for keep in cuts:
            if error < ACCURATE or keep.sum() >= too_many:
                continue
            part = log.only(keep)
            too_many = _WORTH_TRYING * keep.sum()
            if (part.lengths - 1).sum() < MIN_STEPS:
                break
            with suppress(InputError):  # too little is left for the orders that were given
                if (trial := least_error(part, settings, hints)) < _WORTH_CUTTING * error:
                    best = part
                    error = trial
        return best

    def _fit(self, log: Log) -> Model:
        """As `koopmanrl fit` does, within the limit on the history."""
        given = self._settings
        n = len(log.state_names)
        m = len(log.action_names)
        dictionary = self._code.state_dictionary
        longest = max(1, (_MAX_VARIABLES + m) // (n + m))
        if given.history is not None and given.history > longest and not given.latent_states:
            raise InputError(f"history is too long: the limit here is {longest} ({_MAX_VARIABLES} variables).")
        hints = Hints(dictionary, longest_history=longest, most_variables=_MAX_VARIABLES, one_dead_time=True)
        return fit_model(log, log_model_settings(given, dictionary), hints=hints)

    def _steady_action(self, log: Log) -> Array:
        """That of the steady state nearest to the target."""
        goal = self._goal
        rows = np.hstack([log.states, log.actions])
        assert goal.target is not None
        units = Standardiser.of_std(rows)
        predictor = Predictor.of(self._model, units, units(trusted_box(rows)))
        n = predictor.n
        units = predictor.units
        limits = units(np.hstack([np.full((2, n), [[-np.inf], [np.inf]]), [goal.low, goal.high]]))
        target, weights = np.pad([goal.target, goal.state_weights], ((0, 0), (0, n - predictor.measured)))
        target = (target - units.centre[:n]) / units.scale[:n]
        return units.undo(predictor.nearest_steady_state(target, weights * units.scale[:n] ** 2, limits))[n:]

    def task(self) -> Task:
        known = self._known
        goal = self._goal
        steady = known.steady_action
        action = known.idle_action if steady is None else steady
        target = goal.delayed_target(known.history, action)
        if known.whole and goal.target is not None:
            target = (known.whole.prompt or known.whole).at_rest(goal.target, action)
        cost = goal.cost(self._data, target, steady)
        return Task(cost, self.starts, goal.low, goal.high, self.episode_steps, target=target, logged=True)

    def stored(self, model: DynamicsModel) -> Model:
        assert isinstance(model, Model)
        return self._known.whole or model

    def fit(self, data: Transitions, units: Standardiser, previous: DynamicsModel | None) -> Model:
        return self._model

    def deliver(self, policy: Policy) -> Policy:
        known = self._known
        return LoggedPolicy(
            len(known.state_names),
            policy.low,
            policy.high,
            policy.value,
            policy,
            known.history,
            known.idle_action,
            known.states,
            known.state_names,
            known.whole and (known.whole.prompt or known.whole),
            known.dead_time,
            known.turns,
        )

    def received(self, policy: Policy) -> Policy | None:
        known = self._known
        if not isinstance(policy, LoggedPolicy):
            return None
        if any(model and model.latent_states for model in (policy.model, known.whole)):  # each has a basis of its own
            return None
        ours = (known.state_names, known.history, known.dead_time, *self._goal.low, *self._goal.high)
        theirs = (policy.names, policy.history, policy.dead_time, *policy.low, *policy.high)
        return policy.inner if ours == theirs else None

    def review(self, env: ModelEnv, act: Act) -> None:
        known = self._known
        n = len(known.state_names)
        names = known.state_names + known.action_names
        warn_of_extrapolation(env, act, n, names, np.hstack([known.states, known.actions]))
        steady = closed_loop_steady_state(env, act, n)
        cause = "Holding the target has a price" if known.steady_action is None else "The target cannot be held"
        warn_of_offset(self._goal, steady, names, known.states, cause)
        if steady is not None:
            self._known = replace(known, rests_at=dict(zip(names, steady.tolist(), strict=True)))

    def facts(self) -> dict[str, Any]:
        known = self._known
        logs = {"rows": known.rows, "rows_used": known.rows_used or known.rows, "history": known.history}
        return {"logs": {**logs, "steps": self.episode_steps, **known.findings}, "rests_at": known.rests_at}

    def after_restore(self) -> None:
        self._goal = LogGoal(self._settings, self._known.state_names, self._known.action_names, self._code.cost)
