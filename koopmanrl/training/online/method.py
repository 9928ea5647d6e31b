"""Online learning: each round collects some episodes under the policy so far."""

import copy
from typing import Any

import numpy as np

from koopmanrl.agents.actor_critic import Distribution, Hyperparameters, PolicyGradient
from koopmanrl.agents.settings import RoundSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed, restore
from koopmanrl.core.storage import State
from koopmanrl.data.actions import Coding
from koopmanrl.data.decisions import action_repeat
from koopmanrl.data.delays import delay_size, with_past
from koopmanrl.data.observations import variable_names
from koopmanrl.data.transitions import ScaledTransitions, Transitions
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.training.learner import Episode, Report
from koopmanrl.training.online.collection import collect_round, exploring, remembering
from koopmanrl.training.online.learning import LEARNT, LearntFeatures
from koopmanrl.training.online.rewards import novelty
from koopmanrl.training.online.schedule import SCHEDULE
from koopmanrl.training.online.state import chosen_state
from koopmanrl.training.replay import Replay
from koopmanrl.training.shortfalls import shows_no_goal
from koopmanrl.training.user_code import UserCode

_RECENT_EPISODES = 3  # that the summary reports


@checkpointed
class Online(LearntFeatures):
    _recent: list[Episode]

    unit = "steps"

    def __init__(
        self,
        settings: RoundSettings,
        code: UserCode,
        hyper: Hyperparameters,
        gradient: PolicyGradient,
        replay: Replay,
    ) -> None:
        super().__init__(settings.total_timesteps, settings, code, hyper, gradient)
        self._replay = replay
        self._simulator = replay.simulator
        self._idle_action = np.clip(0.0, *self._bounds)
        self._recent = []

    @property
    def _actions(self) -> Coding:
        return self._simulator.coding

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self._simulator.low, self._simulator.high

    @property
    def _episode_steps(self) -> int:
        return self._simulator.episode_steps

    @property
    def _repeat(self) -> int:
        holding = self._replay.progress <= SCHEDULE.holding_share or self._replay.data.terminated.any()
        return self._first_repeat if holding else 1

    def _steps(self) -> Transitions:
        return with_past(self._replay.data, self._history, self._idle_action)

    def _rates(self, updates_per_row: float) -> Array:
        return SCHEDULE.rates(range(self._learnt_rows, self._replay.rows), self._replay.final_rows, updates_per_row)

    def _begin(self, rng: np.random.Generator) -> list[Episode]:
        replay = self._replay
        earlier = self._code.warm_start
        if earlier and earlier.data and earlier.same_cost and "first_repeat" in earlier.learner:
            kept = {name: part for name, part in earlier.learner.items() if name in (*LEARNT, "learnt_rows")}
            restore(self, copy.deepcopy(kept))
            return []
        random_steps = np.clip(round(SCHEDULE.random_share * self.total), *SCHEDULE.random_steps)
        path_steps = SCHEDULE.short_paths[0] if self._has("short_paths") else self._episode_steps
        episodes = replay.collect_random(random_steps, path_steps, rng)
        self._history, components = chosen_state(replay.data, self._actions, self._settings, self._code)
        steps = self._steps()
        data = ScaledTransitions.of(components.of(steps), self._actions)
        repeat = action_repeat(data, self._episode_steps) if self._has("action_repeat") else 1
        self._build(steps.x.shape[1], components, repeat)
        return episodes

    def collect(self, rng: np.random.Generator) -> list[Episode]:
        if not self._rounds:
            return self._begin(rng)
        passes = self._agent.actor.passes(1)

        def policy(z: Array) -> Distribution:
            return self._agent.distribution(passes.forward(self._states(self._components(z)).T)[0])

        controller = remembering(exploring(policy, self._actions, self._repeat, rng), self._history, self._idle_action)
        episodes = collect_round(self._replay, controller, self._has("short_paths"), rng)
        self._recent = (self._recent + episodes)[-_RECENT_EPISODES:]
        return episodes

    def _shaped(self, rewards: Array, data: ScaledTransitions) -> Array:
        """The rewards are left out until they show a goal. One that was reached by chance is too faint a trail."""
        replay = self._replay
        # The search for a goal has its share of this run's own budget, whatever an earlier run has spent.
        if not self._has("novelty") or replay.spent >= SCHEDULE.novelty_share * replay.budget:
            return rewards
        # Where the rewards lead the way and episodes can end, a bonus would pay for straying in place of ending.
        if replay.data.terminated.any() and not shows_no_goal(replay.data, endings=replay.rows):
            return rewards
        bonus = novelty(data)
        if shows_no_goal(replay.data, SCHEDULE.goals if replay.progress < SCHEDULE.goals_share else 1):
            return bonus / (np.abs(bonus).max() or 1)
        return rewards + SCHEDULE.novelty(replay.progress) * bonus

    def _as_met(self, policy: Policy) -> Policy:
        if self._history == 1:
            return policy
        n = self._simulator.state_size
        names = variable_names(n, 0, self._simulator.layout)[0]
        return LoggedPolicy(n, *self._bounds, policy.value, policy, self._history, self._idle_action, None, names)

    def evaluate(self, rng: np.random.Generator) -> Report:
        replay = self._replay
        source = OFFERED if offered_function(self._simulator, replay.data) else "rewards"
        losses = self._end_round(not replay.left, self._simulator.draws_noise, source)
        self.done = min(replay.spent, self.total)
        self.facts["found_goal"] = not shows_no_goal(replay.data)
        self.facts["trial"] = _described(self._recent) if self._recent else None
        return Report(replay.spent, [], losses)

    def before_restore(self, state: State) -> None:
        """Without networks, as in a checkpoint of format 2, new ones learn from the steps."""
        if "agent" in state:
            n = delay_size(self._simulator.state_size, self._simulator.action_size, state.get("history", 1))
            self._build(n, PrincipalComponents(**state["components"]), state["first_repeat"])


def _described(episodes: list[Episode]) -> dict[str, Any]:
    return {
        "cost": -float(np.mean([episode.episodic_return for episode in episodes])),
        "episodes": len(episodes),
        "episode_steps": max(episode.length for episode in episodes),
        "at_step": episodes[-1].step,
    }
