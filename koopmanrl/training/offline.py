"""Offline RL: the online learner on a log with rewards, with its actor held near the policy that made the log."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.agents.actor_critic import Hyperparameters, PolicyGradient
from koopmanrl.agents.behaviour import Behaviour
from koopmanrl.agents.settings import LogControlSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed, rebuilt, restore
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.actions import Coding, coded_size, coding_of
from koopmanrl.data.decisions import action_repeat
from koopmanrl.data.delays import with_past
from koopmanrl.data.logs.rewards import read_rewarded
from koopmanrl.data.transitions import ScaledTransitions, Transitions
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.models.region import trusted_box
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.training.learner import Episode, Report
from koopmanrl.training.log_goal import action_bounds
from koopmanrl.training.online.learning import LEARNT, LearntFeatures
from koopmanrl.training.online.schedule import SCHEDULE
from koopmanrl.training.online.state import MOST_ACTIONS, MOST_STATES, chosen_state
from koopmanrl.training.user_code import UserCode
from koopmanrl.training.warm_start import WarmStart

_ROUNDS = 25
# The first round has this share of the steps, and the others come round by round. So the model and the behaviour are
# always tested on steps that they have not seen, as they are online.
_FIRST_SHARE = 0.6
_PIECE = 10  # steps that stay together when the log is shuffled
_FEWEST_ROWS = 250
_MOST_ROWS = 500_000
_MOST_WORK = 50_000  # a longer log gets as many updates as an online run of so many steps
_MARGIN = 0.25  # of the logged range, which still counts as covered


@dataclass(frozen=True)
class ShuffledLog:
    steps: Transitions
    low: Array
    high: Array
    discrete: bool
    covered: Array  # (2, n)
    state_names: list[str]
    summary: State


@checkpointed
class Offline(LearntFeatures):
    _log: ShuffledLog

    def __init__(
        self, settings: LogControlSettings, code: UserCode, hyper: Hyperparameters, gradient: PolicyGradient
    ) -> None:
        super().__init__(_ROUNDS, settings, code, hyper, gradient)
        self._settings: LogControlSettings = settings

    @property
    def _actions(self) -> Coding:
        return coding_of(*self._bounds, self._log.discrete)

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._log.low, self._log.high

    @property
    def _episode_steps(self) -> int:
        return self._settings.episode_steps

    def _steps(self) -> Transitions:
        share = _FIRST_SHARE + (1 - _FIRST_SHARE) * self._rounds / (_ROUNDS - 1)
        return self._log.steps[: round(share * len(self._log.steps))]

    def _rates(self, updates_per_row: float) -> Array:
        work = math.ceil(min(len(self._log.steps), _MOST_WORK) / _ROUNDS)
        return SCHEDULE.rates(range(self._rounds * work, (self._rounds + 1) * work), _ROUNDS * work, updates_per_row)

    def collect(self, rng: np.random.Generator) -> list[Episode]:
        if not self._rounds:
            self._read(rng)
        return []

    def _read(self, rng: np.random.Generator) -> None:
        settings = self._settings
        data, states, names = read_rewarded(self._code.logs(settings.data), settings, bool(settings.start_from))
        low, high, discrete = _action_space(data.u, names, settings)
        coding = coding_of(low, high, discrete)
        _check_size(data, coding)
        self._history, components = chosen_state(data, coding, settings, self._code)
        steps = with_past(data, self._history, np.clip(0.0, low, high))
        repeat = action_repeat(ScaledTransitions.of(components.of(steps), coding), self._episode_steps)
        pieces = rng.permutation(math.ceil(len(steps) / _PIECE)).repeat(_PIECE)[: len(steps)]
        steps = steps[np.argsort(pieces, kind="stable")[:_MOST_ROWS]]
        summary = {"rows": len(data), "steps_used": len(steps), "history": self._history}
        steps = replace(steps, first=np.ones(len(steps), bool))
        covered = trusted_box(data.x, _MARGIN)
        self._log = ShuffledLog(steps, low, high, discrete, covered, list(states), summary)
        self._build(steps.x.shape[1], components, repeat)
        earlier = self._code.warm_start
        if earlier and earlier.same_cost and earlier.learner.get("history") == self._history:
            self._inherit(earlier)

    def _inherit(self, earlier: WarmStart) -> None:
        """The networks, unless more logs have changed the actions that they were made for."""
        policy = earlier.policy
        if policy.discrete == self._log.discrete and (
            not policy.discrete or np.array_equal([policy.low, policy.high], self._bounds)
        ):
            restore(self, copy.deepcopy({name: earlier.learner[name] for name in LEARNT}))

    def _build(self, n: int, components: PrincipalComponents, repeat: int) -> None:
        """Actions were not held in the log, so the `repeat` only lengthens the horizon."""
        super()._build(n, components, repeat)
        if self._has("behaviour"):
            rng = stream(self._settings.seed, "behaviour")
            self._agent.behaviour = Behaviour(components(np.zeros(n)).size, coded_size(self._actions), rng)

    def _as_met(self, policy: Policy) -> Policy:
        log = self._log
        idle_action = np.clip(0.0, *self._bounds)
        n = len(log.state_names)
        met = LoggedPolicy(
            n, *self._bounds, policy.value, policy, self._history, idle_action, log.covered, log.state_names
        )
        if log.discrete:
            met.action_dtype = "int64"
            met.action_shape = log.low.shape if len(log.low) > 1 else ()
        return met

    def evaluate(self, rng: np.random.Generator) -> Report:
        self.done += 1
        losses = self._end_round(self.done == self.total, False, "rewards")
        self.facts["logs"] = self._log.summary
        if behaviour := self._agent.behaviour:
            self.facts["behaviour"] = {"unexplained": behaviour.unexplained}
            losses["behaviour_weight"] = behaviour.weight
        return Report(self.done, [], losses)

    def before_restore(self, state: State) -> None:
        if "log" in state:
            self._log = rebuilt(ShuffledLog, state["log"])
        self._build(self._log.steps.x.shape[1], PrincipalComponents(**state["components"]), state["first_repeat"])


def _action_space(u: Array, names: tuple[str, ...], settings: LogControlSettings) -> tuple[Array, Array, bool]:
    """The bounds, which are the log's unless they are given, and whether the log shows each to be a choice."""
    if (constant := np.ptp(u, axis=0) == 0).any():
        raise InputError(f"the action {names[constant.argmax()]!r} never changes, so its effect cannot be learnt.")
    low, high = action_bounds(settings, names, np.array([u.min(axis=0), u.max(axis=0)]))
    beyond = np.maximum(low - u, u - high) > 0.01 * (high - low)
    if beyond.any():
        row, column = np.argwhere(beyond)[0]
        raise InputError(
            f"the log has {names[column]!r} at {u[row, column]:g}, beyond its bounds of {low[column]:g} and "
            f"{high[column]:g}. Log the actions as they were applied, or leave the bounds out."
        )
    whole = all((part == np.round(part)).all() for part in (u, low, high))
    if settings.discrete is not None:
        if settings.discrete and not whole:
            raise InputError("discrete actions, and their bounds, must be whole numbers.")
        return low, high, settings.discrete
    return low, high, bool(whole and np.sum(high - low + 1) <= MOST_ACTIONS and _mostly_taken(u, low, high))


def _mostly_taken(u: Array, low: Array, high: Array) -> bool:
    """A test signal of ±1 or ±2 about zero is no choice between whole numbers."""
    return all(len(np.unique(column)) > 0.7 * count for column, count in zip(u.T, high - low + 1, strict=True))


def _check_size(data: Transitions, coding: Coding) -> None:
    n = data.x.shape[1]
    if n > MOST_STATES or coded_size(coding) > MOST_ACTIONS:
        raise InputError(
            f"the limit is {MOST_STATES} states and {MOST_ACTIONS} actions, and the log has {n:,} and "
            f"{coded_size(coding):,}."
        )
    if len(data) < _FEWEST_ROWS:
        raise InputError(f"the log has {len(data):,} steps, and learning from rewards needs at least {_FEWEST_ROWS}.")
