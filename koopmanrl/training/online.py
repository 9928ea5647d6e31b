"""The online loop: collect some episodes, fit the model to all steps so far, and improve the policy on both."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.actor_critic import ActorCritic, Hyperparameters, PolicyGradient
from koopmanrl.agents.delivery import delivered_policy
from koopmanrl.agents.squashed_gaussian import SquashedGaussian
from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.decisions import Decisions, action_repeat
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.learning.identification import ONE_STEP_HINTS, is_small, model_settings
from koopmanrl.learning.learner import Episode, Learner, Report
from koopmanrl.learning.outgrowing import shows_no_goal
from koopmanrl.learning.settings import RoundSettings, UserCode
from koopmanrl.models.directions import Directions
from koopmanrl.models.learnt import Dynamics, FixedDynamics, LearntDynamics
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.tasks.reward_model import RewardModel
from koopmanrl.training.collection import collect_round, exploring
from koopmanrl.training.replay import Replay
from koopmanrl.training.rewards import novelty, reward_units
from koopmanrl.training.schedule import SCHEDULE

_LOST_VARIANCE, _MOST_COMPONENTS = 1e-4, 48  # of the principal components of many states
_RECENT_EPISODES, _RECENT_ROUNDS = 3, 5  # that the summary reports


class OnlineLearner(Learner):
    _states: Standardiser  # in which the networks read states
    _policy: Policy

    def __init__(
        self, settings: RoundSettings, replay: Replay, code: UserCode, hyper: Hyperparameters, gradient: PolicyGradient
    ) -> None:
        self._settings = settings
        self._replay = replay
        self._simulator = replay.simulator
        self._code = code
        self._hyper = hyper.without(settings.without)
        self._policy_gradient = gradient
        self._actions = Standardiser.of_box(self._simulator.low, self._simulator.high)
        self.total = settings.total_timesteps
        self._rounds = 0
        self._learnt_rows = 0  # that the updates have been made for
        self._tensor_rows = 0
        self._recent: list[Episode] = []
        self._median_errors: list[float] = []  # of the model in recent rounds, since one path may be a mishap
        self._facts: dict[str, Any] = {}

    def advance(self) -> Report:
        rng = stream(self._settings.seed, "online", self._rounds)
        if self._rounds:
            episodes = self._collect(rng)
            self._recent = (self._recent + episodes)[-_RECENT_EPISODES:]
        else:
            episodes = self._begin(rng)
        self._rounds += 1
        self._learn(rng)
        self.env_steps = self._replay.spent
        self.done = min(self.env_steps, self.total)
        model = self._facts["model"]
        losses = {"model_error": model["relative_error"], "model_trust": model["trust"]}
        return Report(self.env_steps, episodes, losses | {"alpha": self._agent.temperature})

    def _has(self, part: str) -> bool:
        return part not in self._settings.without

    @property
    def _repeat(self) -> int:
        return self._first_repeat if self._replay.progress <= SCHEDULE.holding_share else 1

    def _begin(self, rng: np.random.Generator) -> list[Episode]:
        replay, simulator, earlier = self._replay, self._simulator, self._code.heritage
        if earlier and earlier.data and earlier.same_cost and "agent" in earlier.learner:
            self._restore_learnt(copy.deepcopy(earlier.learner))
            return []
        random_steps = np.clip(round(SCHEDULE.random_share * self.total), *SCHEDULE.random_steps)
        path_steps = SCHEDULE.short_paths[0] if self._has("short_paths") else simulator.episode_steps
        episodes = replay.collect_random(random_steps, path_steps, rng)
        directions = Directions()
        if not is_small(simulator.state_size, simulator.action_size) and self._code.state_dictionary is None:
            directions = Directions.leading(replay.data, _LOST_VARIANCE, _MOST_COMPONENTS)
            half = simulator.state_size / 2
            if half < directions.describe()["directions"] and half <= _MOST_COMPONENTS:
                directions = Directions()  # they would save little, and mix states that mean different things
        data = ScaledTransitions.of(directions.of(replay.data), self._actions)
        self._build(directions, action_repeat(data, simulator.episode_steps) if self._has("action_repeat") else 1)
        return episodes

    def _build(self, directions: Directions, repeat: int) -> None:
        settings, rng = self._settings, stream(self._settings.seed, "networks")
        n, m = directions(self._replay.data.x[0]).size, self._simulator.action_size
        self._directions = directions
        self._first_repeat = repeat
        self._agent = ActorCritic(n, m, self._hyper, self._policy_gradient, rng)
        self._reward_model = RewardModel(n, m, rng)
        self._dynamics: Dynamics = LearntDynamics(n, m, rng)
        if has_fixed_features(settings, self._code.state_dictionary):
            hints = replace(ONE_STEP_HINTS, dictionary=self._code.state_dictionary)
            self._dynamics = FixedDynamics(model_settings(settings, history=1, horizon=1), hints)

    def _collect(self, rng: np.random.Generator) -> list[Episode]:
        passes = self._agent.actor.passes(1)

        def policy(x: Array) -> SquashedGaussian:
            return SquashedGaussian(passes.forward(self._states(self._directions(x)).T)[0])

        controller = exploring(policy, self._actions, self._repeat, rng)
        return collect_round(self._replay, controller, self._has("short_paths"), rng)

    def _learn(self, rng: np.random.Generator) -> None:
        replay, settings, simulator, repeat = self._replay, self._settings, self._simulator, self._repeat
        data = ScaledTransitions.of(self._directions.of(replay.data), self._actions)
        new = range(self._learnt_rows, len(data))
        terminates = bool(replay.data.terminated.any())
        gamma = SCHEDULE.discount(vars(settings)["gamma"], simulator.episode_steps, self._first_repeat, terminates)
        discount = gamma**repeat
        units = reward_units(replay.data, 1 / (1 - gamma))
        rewards = self._with_novelty(units(-replay.data.cost), data).astype(np.float32) / self._first_repeat

        held_out = self._test_model(data, rewards, discount) if new.start and new else None
        model_rates = SCHEDULE.rates(new, replay.final_rows, SCHEDULE.model_updates * settings.trial_updates)
        self._dynamics.fit(data, len(new), model_rates, rng)
        self._reward_model.fit(data, rewards, len(new), model_rates[::2], rng)
        env = ModelEnv(self._dynamics, self._reward_model, data, rewards, repeat, self._has("residuals"))
        rates = SCHEDULE.rates(new, replay.final_rows, settings.trial_updates)
        self._agent.improve(Decisions.real(data, rewards, repeat), env, discount, rates, rng)
        self._states = data.states
        self._learnt_rows = len(data)
        self._deliver(data, float(units.scale) * self._first_repeat)
        self._describe(env, data, held_out)

    def _deliver(self, data: ScaledTransitions, reward_unit: float) -> None:
        simulator = self._simulator
        bounds, lifted = (simulator.low, simulator.high), self._directions.dictionary
        self._policy = delivered_policy(self._agent, data, lifted, bounds, simulator.state_size, reward_unit)
        if len(data) >= SCHEDULE.tensor_growth * self._tensor_rows or not self._replay.left:
            self.tensor = self._directions.tensor(self._dynamics.tensor(data))
            self._tensor_rows = len(data)

    def _with_novelty(self, rewards: Array, data: ScaledTransitions) -> Array:
        """The rewards are left out until they show a goal. One that was reached by chance is too faint a trail."""
        replay = self._replay
        # The search for a goal has its share of this run's own budget, whatever an earlier run has spent.
        if not self._has("novelty") or replay.spent >= SCHEDULE.novelty_share * replay.budget:
            return rewards
        bonus = novelty(data)
        if shows_no_goal(replay.data, SCHEDULE.goals if replay.progress < 0.5 else 1):
            return np.asarray(bonus / (np.abs(bonus).max() or 1))
        return rewards + SCHEDULE.novelty(replay.progress) * bonus

    def _test_model(self, data: ScaledTransitions, rewards: Array, discount: float) -> Array:
        """On the steps that it has not learnt from, which sets the agent's trust in it. Returns its state errors."""
        new = ScaledTransitions(data.original[self._learnt_rows :], self._states, self._actions)
        rewards = rewards[self._learnt_rows :]
        env = ModelEnv(self._dynamics, self._reward_model, new, rewards, self._repeat)
        errors = env.state_errors(data.step_size)
        if (real := Decisions.real(new, rewards, self._repeat)).size > 1:
            forecast = env.step(real.z.T, real.a.T)
            self._agent.weigh_model(real, forecast, self._repeat**0.5 * float(np.median(errors)), discount)
        return errors

    def _describe(self, env: ModelEnv, data: ScaledTransitions, held_out: Array | None) -> None:
        errors = env.state_errors(data.step_size) if held_out is None else held_out
        self._median_errors = [*self._median_errors, float(np.median(errors))][-_RECENT_ROUNDS:]
        model = {
            "dictionary": self._dynamics.description,
            "relative_error": float(root_mean_square(errors)),
            "median_error": float(np.median(self._median_errors)),
            "held_out": held_out is not None,
            "trust": self._agent.trust,
            "rollout_length": self._agent.rollout_length,
            "noisy": self._simulator.draws_noise,
            "stride": self._first_repeat,
        }
        source = OFFERED if offered_function(self._simulator, self._replay.data) else "rewards"
        self._facts = {
            "rounds": self._rounds,
            "model": model | self._directions.describe(),
            "cost": {"source": source, "form": "learnt", "relative_error": env.reward_error},
            "found_goal": not shows_no_goal(self._replay.data),
            "trial": _described(self._recent) if self._recent else None,
        }

    def policy(self) -> Policy:
        return self._policy

    def facts(self) -> dict[str, Any]:
        return self._facts

    def state(self) -> State:
        return super().state() | {
            "agent": self._agent.state(),
            "dynamics": self._dynamics.state(),
            "reward_model": self._reward_model.state(),
            "directions": vars(self._directions),
            "states": vars(self._states),
            "repeat": self._first_repeat,
            "learnt_rows": self._learnt_rows,
            "tensor_rows": self._tensor_rows,
            "rounds": self._rounds,
            "recent": self._recent,
            "median_errors": self._median_errors,
            "latest": self._policy.to_state(),
            "facts": self._facts,
        }

    def restore(self, state: State) -> None:
        """A checkpoint of format 2 holds other networks, so new ones learn from its steps."""
        super().restore(state)
        self._policy = policy_from_state(state["latest"])
        self._facts = state["facts"]
        if "agent" in state:
            self._restore_learnt(state)
            self._tensor_rows = state["tensor_rows"]
            self._rounds = state["rounds"]
            self._recent = [Episode(*each) for each in state["recent"]]
            self._median_errors = state["median_errors"]

    def _restore_learnt(self, state: State) -> None:
        self._build(Directions(**state["directions"]), state["repeat"])
        self._agent.restore(state["agent"])
        self._dynamics.restore(state["dynamics"])
        self._reward_model.restore(state["reward_model"])
        self._states = Standardiser(**state["states"])
        self._learnt_rows = state["learnt_rows"]


def has_fixed_features(settings: RoundSettings, dictionary: Dictionary | None) -> bool:
    """Whether the user has said anything of the tensor's features or of its fit."""
    given = (dictionary, settings.state_order, settings.action_order, settings.regressor_setting)
    return any(each is not None for each in given) or settings.regressor != "ridge"


def _described(episodes: list[Episode]) -> dict[str, Any]:
    return {
        "kind": "network",
        "cost": -float(np.mean([episode.episodic_return for episode in episodes])),
        "episodes": len(episodes),
        "episode_steps": max(episode.length for episode in episodes),
        "at_step": episodes[-1].step,
    }
