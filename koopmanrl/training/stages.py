"""A default agent on a simulator begins with fixed features, and goes on online if the task outgrows them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.identification import is_small
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.rounds import RoundLearner
from koopmanrl.learning.settings import RoundSettings, UserCode
from koopmanrl.learning.sources import Outgrown, extra_resets
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.tasks.environment_cost import offered_costs
from koopmanrl.training.regulator import ROWS_PER_VARIABLE, RegulatorLearner
from koopmanrl.training.replay import Replay

MOST_STATES, MOST_ACTIONS = 512, 32


class Stages(Learner):
    """Every stage learns from all the steps of the one before, and they count in the same budget."""

    current: Learner

    def __init__(
        self,
        settings: RoundSettings,
        simulator: Simulator,
        code: UserCode,
        by_rounds: Callable[[], RoundLearner],
        online: Callable[[Replay], Learner],
    ) -> None:
        heritage = code.heritage
        self._settings = settings
        self._simulator = simulator
        self._online = online
        self._replay: Replay | None = None
        self._reason: str | None = None  # for going online
        self._earlier_policy: Policy | None = None
        self._extra_resets = 0
        reason = "as asked" if settings.trials else heritage and heritage.by_trials
        if settings.trials is False or (is_small(simulator.state_size, simulator.action_size) and not reason):
            self.current = by_rounds()
        else:
            _check_size(settings, simulator)
            if code.state_dictionary is not None or settings.state_order is not None:
                reason = reason or "as asked"
            self._go_on(heritage.data if heritage else None, reason or None)
        self.follow(self.current)

    def _go_on(self, data: Transitions | None, reason: str | None) -> None:
        """Online if there is a reason, and else by the regulator."""
        self._replay = Replay(self._simulator, self._settings.total_timesteps, data)
        self._reason = reason
        self.current = self._online(self._replay) if reason else RegulatorLearner(self._settings, self._replay)

    def advance(self) -> Report:
        simulator, earlier = self._simulator, self.current
        if self._replay and not self._replay.rows and simulator.episode_steps and simulator.probe:
            self._replay.add(simulator.probe)
        try:
            report = earlier.advance()
        except Outgrown as error:
            data = self.seen_data()
            if data and self._replay is None:
                data = replace(data, cost=offered_costs(simulator, data))
                self._extra_resets = extra_resets(self._settings, simulator)
            self._earlier_policy = earlier.policy() if earlier.done else None
            self._go_on(data, str(error))
            report = self.current.advance()
        self.follow(self.current)
        return report

    def policy(self) -> Policy:
        return self.current.policy()

    def runners_up(self) -> list[Policy]:
        return [*self.current.runners_up(), *filter(None, [self._earlier_policy])]

    def predicted_cost(self, policy: Policy) -> float | None:
        return self.current.predicted_cost(policy)

    def seen_data(self) -> Transitions | None:
        return self._replay.data if self._replay else self.current.seen_data()

    def facts(self) -> dict[str, Any]:
        more = {"extra_resets": self._extra_resets} if self._replay else {}
        return self.current.facts() | more | {"by_trials": self._reason}

    def state(self) -> State:
        if self._replay is None:
            return self.current.state()
        return self.current.state() | {
            "experience": {"data": vars(self._replay.data), "starts": self._replay.starts},
            "by_trials": self._reason,
            "earlier_policy": self._earlier_policy and self._earlier_policy.to_state(),
            "extra_resets": self._extra_resets,
        }

    def restore(self, state: State) -> None:
        if seen := state.get("experience"):
            self._go_on(Transitions(**seen["data"]), state["by_trials"])
            self._earlier_policy = state.get("earlier_policy") and policy_from_state(state["earlier_policy"])
            self._extra_resets = state.get("extra_resets", len(seen["starts"]))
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
