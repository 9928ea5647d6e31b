"""Measured logs as the only data of a run."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.settings import MOST_STARTS, LogControlSettings
from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.seeds import some, stream
from koopmanrl.core.storage import State
from koopmanrl.data.delays import delay_rows, delay_transitions, only_rows, usable_rows
from koopmanrl.data.excitation import check_excitation
from koopmanrl.data.logs.angles import in_one_turn
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import column_names
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.dead_time import moved_later
from koopmanrl.models.fitting import fit_model, least_error
from koopmanrl.models.held_out import ACCURATE, MIN_STEPS, in_standard_order
from koopmanrl.models.loads import long_stretches
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.region import off_the_walls, trusted_box, walls, within_reach
from koopmanrl.models.reporting import findings, warn_if_poor
from koopmanrl.models.settings import Hints
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.tasks.task import Task
from koopmanrl.training.identification import ONE_STEP_HINTS, check_identification, log_model_settings, model_settings
from koopmanrl.training.log_goal import LogGoal
from koopmanrl.training.sources import Source
from koopmanrl.training.user_code import UserCode

_MAX_VARIABLES = 40  # that a policy reads, delays included
_MAX_ROWS = 100_000  # that a run keeps, to show where the model holds
_MANY_EPISODES, _EARLY_ROWS = 20, 3  # from so many episodes on, their first few rows show where episodes begin
_REACHES = (16, 8, 4, 2)  # costs, as multiples of the dearest start's
_WORTH_TRYING, _WORTH_CUTTING = 0.95, 0.8  # a cut must leave less than these shares of the rows, and of the error
_MARGIN = 0.05  # of the logged range, which still counts as covered
_RESTING_STEPS, _STILL, _ASTRAY = 1000, 1e-3, 10.0  # the last two are in the units of the states
_ON_TARGET = 0.02  # of the logged range
_OUTSIDE, _REVIEWED_STEPS = 0.05, 500  # the share of imagined paths that may leave it in so many steps


@checkpointed
class LogSource(Source):
    """The logs are read and the model is fitted once, by `begin`. A resumed run has both in its checkpoint."""

    _data: Transitions
    _known: State

    def __init__(self, settings: LogControlSettings, code: UserCode) -> None:
        super().__init__(settings.episode_steps, code.warm_start)
        column_names(settings)
        self._settings = settings
        self._code = code

    @property
    def data(self) -> Transitions:
        return self._data

    def begin(self) -> None:
        settings = self._settings
        log = read_logs(self._code.logs(settings.data), settings, skip_copies=bool(settings.start_from))
        log, rows = in_standard_order(replace(log, loads=long_stretches(log))), len(log.states)
        self._read_goal(log.state_names, log.action_names)
        log = in_one_turn(log, self._goal.target)
        steps = min(int((log.lengths - 1).sum()), _MAX_ROWS)
        check_identification(settings, len(log.state_names), len(log.action_names), steps, self._code.state_dictionary)
        used = self._useful_part(log)
        whole = self._fit(used)
        counts = {"rows": rows, "rows_used": len(used.states)}
        self._model = whole.prompt or whole
        dead_time = max(whole.dead_time, default=0)
        history = self._model.history
        check_excitation(log, history)
        warn_if_poor(whole)
        log = moved_later(log, (dead_time,) * len(self.low))
        used = moved_later(used, (dead_time,) * len(self.low))
        self._known = {
            "history": history,
            "turns": whole.turns
            if whole.turns is None or self._goal.target is None
            else np.array([log.periods, self._goal.target]),
            **counts,
            "findings": findings(whole),
            "whole": whole.to_state() if dead_time else None,
            "states": trusted_box(used.states, _MARGIN),
            "actions": trusted_box(used.actions, _MARGIN),
            "idle_action": log.actions.mean(axis=0).clip(self.low, self.high),
            "state_names": list(log.state_names),
            "action_names": list(log.action_names),
        }
        if settings.steady_action and self._code.cost is None:
            self._known["steady_action"] = self._steady_action(used)
        self._data = delay_transitions(used, history, some(usable_rows(used, history), _MAX_ROWS))
        self.starts = self._starts(log if len(log.lengths) >= _MANY_EPISODES else used, history)

    def _starts(self, log: Log, history: int) -> Array:
        rows = usable_rows(log, history)
        if len(log.lengths) >= _MANY_EPISODES:
            age = rows - np.repeat(log.starts, log.lengths)[rows]
            rows = rows[age < history - 1 + _EARLY_ROWS]
        count = self._settings.num_starts
        chosen = stream(self._settings.seed, "starts").permutation(rows)[
            : MOST_STARTS if count is None else max(1, count)
        ]
        return delay_rows(log, np.sort(chosen), history)

    def _read_goal(self, state_names: tuple[str, ...], action_names: tuple[str, ...]) -> None:
        """Only the log says how many columns an array has."""
        self._goal = LogGoal(self._settings, state_names, action_names, self._code.cost)
        self.low = self._goal.low
        self.high = self._goal.high

    def _useful_part(self, log: Log) -> Log:
        """The whole log, unless the model is clearly better without rows that are clipped or far from the starts."""
        cuts = [off_the_walls(log.states, walls(log.states))]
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
            part = only_rows(log, keep)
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
        if given.history is not None and given.history > longest:
            raise InputError(f"history is too long: the limit here is {longest} ({_MAX_VARIABLES} variables).")
        hints = Hints(dictionary, longest_history=longest, one_dead_time=True)
        return fit_model(log, log_model_settings(given, dictionary), hints=hints)

    def _steady_action(self, log: Log) -> Array:
        """That of the steady state nearest to the target."""
        goal = self._goal
        rows = np.hstack([log.states, log.actions])
        assert goal.target is not None
        n = len(goal.target)
        units = Standardiser.of_spread(rows)
        predictor = Predictor(self._model, np.zeros(len(self.low), int), units, units(trusted_box(rows)))
        limits = units(np.hstack([np.full((2, n), [[-np.inf], [np.inf]]), [self.low, self.high]]))
        target = (goal.target - units.centre[:n]) / units.scale[:n]
        return units.undo(predictor.nearest_rest(target, goal.state_weights * units.scale[:n] ** 2, limits))[n:]

    def task(self) -> Task:
        steady = self._known.get("steady_action")
        target = self._goal.delayed_target(
            self._known["history"], self._known["idle_action"] if steady is None else steady
        )
        cost = self._goal.cost(self._data, target, steady)
        return Task(cost, self.starts, self.low, self.high, self.episode_steps, target=target)

    def stored(self, model: DynamicsModel) -> Model:
        assert isinstance(model, Model)
        return Model.from_state(whole) if (whole := self._known.get("whole")) else model

    def fit(self, data: Transitions, units: Standardiser, previous: DynamicsModel | None) -> Model:
        return self._model

    def deliver(self, policy: Policy) -> Policy:
        known = self._known
        memory = (known["history"], known["idle_action"], known["states"], known["state_names"])
        whole = known.get("whole")
        late = {"model": whole["prompt"], "dead_time": whole["dead_time"][0]} if whole else {}
        return LoggedPolicy(
            len(known["state_names"]),
            self.low,
            self.high,
            policy.value,
            policy,
            *memory,
            **late,
            turns=known.get("turns"),
        )

    def received(self, policy: Policy) -> Policy | None:
        if not isinstance(policy, LoggedPolicy):
            return None
        known = self._known
        whole = self._known.get("whole")
        ours = (known["state_names"], known["history"], whole["dead_time"][0] if whole else 0, *self.low, *self.high)
        return (
            policy.inner
            if ours == (policy.names, policy.history, policy.dead_time, *policy.low, *policy.high)
            else None
        )

    def review(self, env: ModelEnv, act: Act) -> None:
        """Warn where the controller, in the model, goes beyond the logs, or comes to rest away from its target."""
        known = self._known
        goal = self._goal
        tape = env.dynamics.rollout(act, env.starts, min(self.episode_steps, _REVIEWED_STEPS), stream(0, "review"))
        x = env.states.undo(tape.states.swapaxes(1, 2))
        u = env.actions.undo(tape.actions.swapaxes(1, 2))
        for role, paths in (("state", x[..., : len(known["state_names"])]), ("action", u)):
            low, high = known[f"{role}s"]
            shares = ((paths < low) | (paths > high)).any(axis=0).mean(axis=0)
            for name, share, bottom, top in zip(known[f"{role}_names"], shares, low, high, strict=True):
                if share > _OUTSIDE:
                    warn(
                        f"the controller leaves the region that the logs cover: in the model, {share:.0%} of its paths "
                        f"take {name!r} outside {bottom:.4g} to {top:.4g}. Record more data there before you trust it."
                    )
        if goal.target is not None:
            outside = (goal.target < known["states"][0]) | (goal.target > known["states"][1])
            if (outside & (goal.state_weights > 0)).any():
                warn(f"the target {goal.target.tolist()} lies outside the region that the logs cover.")
        self._find_rest(env, act)

    def _find_rest(self, env: ModelEnv, act: Act) -> None:
        known = self._known
        goal = self._goal
        n = len(self._known["state_names"])
        z = env.rest[: env.n, None].astype(env.dtype)
        a = np.zeros((env.m, 1), env.dtype)
        for step in range(_RESTING_STEPS):
            act(z, a, step)
            change = env.increment(np.vstack([z, a]).T).T
            z = (z + change).clip(-_ASTRAY, _ASTRAY).astype(env.dtype)
        x = env.states.undo(z[:, 0])[:n]
        u = env.actions.undo(a[:, 0])
        at_rest = np.abs(change).max() < _STILL and np.abs(z).max() < _ASTRAY
        names = known["state_names"] + known["action_names"]
        known["rests_at"] = dict(zip(names, np.r_[x, u].tolist(), strict=True)) if at_rest else None
        if goal.target is None:
            return
        off = (np.abs(x - goal.target) > _ON_TARGET * np.ptp(known["states"], axis=0)) & (goal.state_weights > 0)
        if not at_rest:
            warn("in the model, the controller does not come to rest. Try other weights, or `koopmanrl mpc`.")
        elif off.any():
            cause = "The target cannot be held" if "steady_action" in known else "Holding the target has a price"
            warn(
                f"in the model, {names[off.argmax()]!r} comes to rest at {x[off.argmax()]:.4g}, and its target is "
                f"{goal.target[off.argmax()]:.4g}. {cause}: check it against the actions' bounds and weights."
            )

    def facts(self) -> dict[str, Any]:
        known = self._known
        rows = {"rows": known["rows"], "rows_used": known.get("rows_used", known["rows"])}
        logs = {**rows, "history": known["history"], "steps": self.episode_steps, **known.get("findings", {})}
        return {"logs": logs, "rests_at": known.get("rests_at")}

    def after_restore(self) -> None:
        self._read_goal(self._known["state_names"], self._known["action_names"])
