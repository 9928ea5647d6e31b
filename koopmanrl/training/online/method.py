"""Online learning: collect some episodes, fit the model to all steps so far, and improve the policy on both."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.actor_critic import ActorCritic, Hyperparameters, PolicyGradient
from koopmanrl.agents.delivery import delivered_policy
from koopmanrl.agents.settings import RoundSettings
from koopmanrl.agents.squashed_gaussian import SquashedGaussian
from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.checkpoint import checkpointed, restore
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.decisions import Decisions, action_repeat
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.imagination.branches import BranchedRollouts
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.learnt import FixedDynamics, LearntDynamics, OnlineModel
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.tasks.reward_model import RewardModel
from koopmanrl.training.identification import ONE_STEP_HINTS, is_small, model_settings, names_the_model
from koopmanrl.training.learner import Episode, Report
from koopmanrl.training.loop import Method, Shortfall
from koopmanrl.training.online.collection import collect_round, exploring
from koopmanrl.training.online.rewards import novelty, reward_units
from koopmanrl.training.online.schedule import SCHEDULE
from koopmanrl.training.replay import Replay
from koopmanrl.training.shortfalls import shows_no_goal
from koopmanrl.training.user_code import UserCode

_LOST_VARIANCE = 1e-4  # by the principal components of many states
_MOST_COMPONENTS = 48
_RECENT_EPISODES = 3  # that the summary reports
_RECENT_ROUNDS = 5
_LEARNT = ("components", "first_repeat", "agent", "dynamics", "reward_model", "states", "learnt_rows")  # to inherit


@checkpointed
class Online(Method):
    tensor: KoopmanTensor | None
    _components: PrincipalComponents
    _first_repeat: int
    _agent: ActorCritic
    _dynamics: OnlineModel
    _reward_model: RewardModel
    _states: Standardiser  # in which the networks read states
    _recent: list[Episode]
    _median_errors: list[float]  # of the model in recent rounds, since one path may be a mishap
    _rounds: int = 0
    _learnt_rows: int = 0  # that the updates have been made for
    _tensor_rows: int = 0

    unit = "steps"

    def __init__(
        self, settings: RoundSettings, code: UserCode, hyper: Hyperparameters, gradient: PolicyGradient, replay: Replay
    ) -> None:
        super().__init__(settings.total_timesteps)
        self._settings = settings
        self._replay = replay
        self._simulator = replay.simulator
        self._code = code
        self._hyper = hyper.without(settings.without)
        self._policy_gradient = gradient
        self._actions = Standardiser.of_box(self._simulator.low, self._simulator.high)
        self._recent = []
        self._median_errors = []

    def generator(self) -> np.random.Generator:
        return stream(self._settings.seed, "online", self._rounds)

    def _has(self, part: str) -> bool:
        return part not in self._settings.without

    @property
    def _repeat(self) -> int:
        holding = self._replay.progress <= SCHEDULE.holding_share or self._replay.data.terminated.any()
        return self._first_repeat if holding else 1

    def _begin(self, rng: np.random.Generator) -> list[Episode]:
        replay = self._replay
        simulator = self._simulator
        earlier = self._code.warm_start
        if earlier and earlier.data and earlier.same_cost and "first_repeat" in earlier.learner:
            restore(self, copy.deepcopy({name: earlier.learner[name] for name in _LEARNT}))
            return []
        random_steps = np.clip(round(SCHEDULE.random_share * self.total), *SCHEDULE.random_steps)
        path_steps = SCHEDULE.short_paths[0] if self._has("short_paths") else simulator.episode_steps
        episodes = replay.collect_random(random_steps, path_steps, rng)
        components = PrincipalComponents()
        reads_all_states = self._code.state_dictionary is not None or self._code.model is not None
        if not is_small(simulator.state_size, simulator.action_size) and not reads_all_states:
            components = PrincipalComponents.leading(replay.data, _LOST_VARIANCE, _MOST_COMPONENTS)
            half = simulator.state_size / 2
            if half < components.describe()["directions"] and half <= _MOST_COMPONENTS:
                components = PrincipalComponents()  # they would save little, and mix states that mean different things
        data = ScaledTransitions.of(components.of(replay.data), self._actions)
        self._build(components, action_repeat(data, simulator.episode_steps) if self._has("action_repeat") else 1)
        return episodes

    def _build(self, components: PrincipalComponents, repeat: int) -> None:
        settings = self._settings
        rng = stream(settings.seed, "networks")
        n = components(self._replay.data.x[0]).size
        m = self._simulator.action_size
        self._components = components
        self._first_repeat = repeat
        self._agent = ActorCritic(n, m, self._hyper, self._policy_gradient, rng)
        self._reward_model = RewardModel(n, m, rng)
        self._dynamics = LearntDynamics(n, m, rng)
        if names_the_model(settings, self._code) or settings.regressor != "ridge":
            hints = replace(ONE_STEP_HINTS, dictionary=self._code.state_dictionary, model=self._code.model)
            self._dynamics = FixedDynamics(model_settings(settings, history=1, horizon=1), hints)

    def collect(self, rng: np.random.Generator) -> list[Episode]:
        if not self._rounds:
            return self._begin(rng)
        passes = self._agent.actor.passes(1)

        def policy(x: Array) -> SquashedGaussian:
            return SquashedGaussian(passes.forward(self._states(self._components(x)).T)[0])

        controller = exploring(policy, self._actions, self._repeat, rng)
        episodes = collect_round(self._replay, controller, self._has("short_paths"), rng)
        self._recent = (self._recent + episodes)[-_RECENT_EPISODES:]
        return episodes

    def fit(self, rng: np.random.Generator) -> Shortfall:
        replay = self._replay
        settings = self._settings
        steps = self._simulator.episode_steps
        data = self._data = ScaledTransitions.of(self._components.of(replay.data), self._actions)
        new = range(self._learnt_rows, len(data))
        gamma = SCHEDULE.discount(
            vars(settings)["gamma"], steps, self._first_repeat, bool(replay.data.terminated.any())
        )
        self._discount = gamma**self._repeat
        units = reward_units(replay.data, 1 / (1 - gamma))
        self._reward_unit = float(units.scale) * self._first_repeat
        rewards = self._with_novelty(units(-replay.data.cost), data).astype(np.float32) / self._first_repeat

        self._held_out = self._test_model(data, rewards) if new.start and new else None
        rates = SCHEDULE.rates(new, replay.final_rows, SCHEDULE.model_updates * settings.trial_updates)
        self._dynamics.update(data, len(new), rates, rng)
        self._reward_model.fit(data, rewards, len(new), rates[::2], rng)
        self._real = Decisions.real(data, rewards, self._repeat)
        self._imagined = BranchedRollouts(
            self._dynamics, self._reward_model, data, rewards, self._repeat, self._has("residuals")
        )
        return None

    def improve(self, rng: np.random.Generator) -> Shortfall:
        data = self._data
        simulator = self._simulator
        rates = SCHEDULE.rates(
            range(self._learnt_rows, len(data)), self._replay.final_rows, self._settings.trial_updates
        )
        self._agent.improve(self._real, self._imagined, self._discount, rates, rng)
        del self._real
        self._states = data.states
        self._learnt_rows = len(data)
        bounds = (simulator.low, simulator.high)
        lifted = self._components.dictionary
        self.policy = delivered_policy(self._agent, data, lifted, bounds, simulator.state_size, self._reward_unit)
        return None

    def evaluate(self, rng: np.random.Generator) -> Report:
        replay = self._replay
        if replay.rows >= SCHEDULE.tensor_growth * self._tensor_rows or not replay.left:
            tensor = self._dynamics.tensor(self._data)
            self.tensor = tensor and self._components.tensor(tensor)
            self._tensor_rows = replay.rows
        self._rounds += 1
        self.done = min(replay.spent, self.total)
        self._describe()
        del self._data, self._imagined  # they are as large as the replay, and the next round makes its own
        losses = {"model_error": self.facts["model"]["relative_error"], "model_trust": self._agent.trust}
        return Report(replay.spent, [], losses | {"alpha": self._agent.temperature})

    def _with_novelty(self, rewards: Array, data: ScaledTransitions) -> Array:
        """The rewards are left out until they show a goal. One that was reached by chance is too faint a trail."""
        replay = self._replay
        # The search for a goal has its share of this run's own budget, whatever an earlier run has spent.
        if not self._has("novelty") or replay.spent >= SCHEDULE.novelty_share * replay.budget:
            return rewards
        bonus = novelty(data)
        if shows_no_goal(replay.data, SCHEDULE.goals if replay.progress < SCHEDULE.goals_share else 1):
            return bonus / (np.abs(bonus).max() or 1)
        return rewards + SCHEDULE.novelty(replay.progress) * bonus

    def _test_model(self, data: ScaledTransitions, rewards: Array) -> Array:
        """On the steps that it has not learnt from, which sets the agent's trust in it. Returns its state errors."""
        new = ScaledTransitions(data.original[self._learnt_rows :], self._states, self._actions)
        rewards = rewards[self._learnt_rows :]
        env = BranchedRollouts(self._dynamics, self._reward_model, new, rewards, self._repeat)
        errors = env.state_errors(data.step_size)
        if (real := Decisions.real(new, rewards, self._repeat)).size > 1:
            forecast = env.step(real.z.T, real.a.T)
            self._agent.weigh_model(real, forecast, self._repeat**0.5 * float(np.median(errors)), self._discount)
        return errors

    def _describe(self) -> None:
        held_out = self._held_out
        errors = self._imagined.state_errors(self._data.step_size) if held_out is None else held_out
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
        self.facts = {
            "rounds": self._rounds,
            "model": model | self._components.describe(),
            "cost": {"source": source, "form": "learnt", "relative_error": self._imagined.reward_error},
            "found_goal": not shows_no_goal(self._replay.data),
            "trial": _described(self._recent) if self._recent else None,
        }

    def before_restore(self, state: State) -> None:
        """Without networks, as in a checkpoint of format 2, new ones learn from the steps."""
        if "agent" in state:
            self._build(PrincipalComponents(**state["components"]), state["first_repeat"])


def _described(episodes: list[Episode]) -> dict[str, Any]:
    return {
        "cost": -float(np.mean([episode.episodic_return for episode in episodes])),
        "episodes": len(episodes),
        "episode_steps": max(episode.length for episode in episodes),
        "at_step": episodes[-1].step,
    }
