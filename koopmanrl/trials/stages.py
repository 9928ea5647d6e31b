"""A default agent on a simulator begins with fixed features, and goes on by trials if the task outgrows them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.identification import is_small
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.rounds import RoundLearner
from koopmanrl.learning.settings import RoundSettings, UserCode
from koopmanrl.learning.sources import Outgrown, extra_resets
from koopmanrl.policies.base import Policy
from koopmanrl.tasks.environment_cost import offered_costs
from koopmanrl.trials.gathering import Experience
from koopmanrl.trials.learner import NewImprover, TrialLearner
from koopmanrl.trials.many_states import ROWS_PER_VARIABLE, ManyStateLearner

MOST_STATES, MOST_ACTIONS = 512, 32


class Stages(Learner):
    """Every stage learns from all the steps of the one before, and they count in the same budget."""

    def __init__(
        self,
        settings: RoundSettings,
        simulator: Simulator,
        code: UserCode,
        by_rounds: Callable[[], RoundLearner],
        improver: NewImprover,
    ) -> None:
        dictionary, heritage = code.state_dictionary, code.heritage
        self._settings, self._simulator, self._dictionary, self._improver = settings, simulator, dictionary, improver
        self._heritage = heritage
        self._experience: Experience | None = None
        self._reason: str | None = None
        self._resets = extra_resets(settings, simulator, by_trials=True)
        small = is_small(simulator.state_size, simulator.action_size)
        reason = "as asked" if settings.trials else heritage and heritage.by_trials
        self.current: Learner
        if settings.trials is False or (small and not reason):
            self.current = by_rounds()
        else:
            _check_size(settings, simulator)
            data, starts = (heritage.data, heritage.starts) if heritage else (None, None)
            starts = np.empty((0, simulator.state_size)) if starts is None else starts
            self._experience = Experience(simulator, settings.total_timesteps, data, starts)
            if reason or dictionary is not None or settings.state_order is not None:
                self._go_on_by_trials(reason or "as asked")
            else:
                self.current = ManyStateLearner(settings, self._experience)
        self.follow(self.current)

    def _go_on_by_trials(self, reason: str) -> TrialLearner:
        assert self._experience is not None
        self.current = learner = TrialLearner(self._settings, self._experience, self._dictionary, self._improver)
        self._reason, learner.heritage = reason, self._heritage
        return learner

    def advance(self) -> Report:
        settings, simulator, earlier = self._settings, self._simulator, self.current
        if (experience := self._experience) and not experience.used:
            if simulator.episode_steps and simulator.probe:
                experience.add(simulator.probe)
            experience.add_starts(self._resets, settings.seed)
        try:
            report = earlier.advance()
        except Outgrown as error:
            if isinstance(earlier, RoundLearner):
                data, starts = earlier.seen()
                data = replace(data, cost=offered_costs(simulator, data))
                self._experience = Experience(simulator, settings.total_timesteps, data, starts)
                self._experience.add_starts(self._resets, settings.seed, taken=extra_resets(settings, simulator))
            self._go_on_by_trials(str(error)).incumbent = earlier.policy() if earlier.done else None
            report = self.current.advance()
        self.follow(self.current)
        if settings.cuda and self.done == self.total and not self._reason:
            warn("cuda had no effect: this task needed no learnt features, and the rest stays on the CPU.")
        return report

    def policy(self) -> Policy:
        return self.current.policy()

    def finalists(self) -> list[Policy]:
        return self.current.finalists()

    def runners_up(self) -> list[Policy]:
        return self.current.runners_up()

    def predicted_cost(self, policy: Policy) -> float | None:
        return self.current.predicted_cost(policy)

    def seen_data(self) -> Transitions | None:
        return self._experience.data if self._experience else self.current.seen_data()

    def facts(self) -> dict[str, Any]:
        more = {"extra_resets": self._resets} if self._experience else {}
        return self.current.facts() | more | {"by_trials": self._reason}

    def state(self) -> State:
        if (experience := self._experience) is None:
            return self.current.state()
        seen = {"data": vars(experience.data), "starts": experience.known_starts}
        return self.current.state() | {"experience": seen, "by_trials": self._reason}

    def restore(self, state: State) -> None:
        if seen := state.get("experience"):
            data = Transitions(**seen["data"])
            self._experience = Experience(self._simulator, self._settings.total_timesteps, data, seen["starts"])
            if state["by_trials"]:
                self._go_on_by_trials(state["by_trials"])
            else:
                self.current = ManyStateLearner(self._settings, self._experience)
        self.current.restore(state)
        self.follow(self.current)


def _check_size(settings: RoundSettings, simulator: Simulator) -> None:
    n, m = simulator.state_size, simulator.action_size
    if n > MOST_STATES or m > MOST_ACTIONS:
        raise InputError(
            f"the limit is {MOST_STATES} states and {MOST_ACTIONS} actions, and this environment has {n:,} and {m:,}. "
            "Keep fewer, with gymnasium.wrappers.TransformObservation or TransformAction: a field on a coarser grid."
        )
    if settings.total_timesteps + simulator.inherited < (least := 2 * ROWS_PER_VARIABLE * (n + m)):
        raise InputError(
            f"{settings.total_timesteps:,} steps are too few for {n} states and {m} actions: "
            f"raise total_timesteps to at least {least}."
        )
