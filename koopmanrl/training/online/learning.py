"""Rounds on learnt features: fit the model to all steps so far, and improve the actor-critic on both."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.actor_critic import ActorCritic, Hyperparameters, PolicyGradient
from koopmanrl.agents.delivery import delivered_policy
from koopmanrl.agents.settings import RoundSettings
from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import stream
from koopmanrl.data.actions import Coding, OneHot, coded_size
from koopmanrl.data.decisions import Decisions
from koopmanrl.data.transitions import ScaledTransitions, Transitions
from koopmanrl.imagination.branches import BranchedRollouts
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.learnt import FixedDynamics, LearntDynamics, OnlineModel
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.policies.base import Policy
from koopmanrl.tasks.reward_model import RewardModel
from koopmanrl.training.identification import ONE_STEP_HINTS, has_fixed_features, model_settings
from koopmanrl.training.loop import Method, Shortfall
from koopmanrl.training.online.rewards import reward_units
from koopmanrl.training.online.schedule import SCHEDULE
from koopmanrl.training.user_code import UserCode

_RECENT_ROUNDS = 5
LEARNT = ("components", "first_repeat", "history", "agent", "dynamics", "reward_model", "states")  # to inherit


@checkpointed
class LearntFeatures(Method):
    """A subclass says where the steps come from: a simulator, or a log with rewards."""

    tensor: KoopmanTensor | None
    _components: PrincipalComponents  # of the state, which is a delay state if there is a history
    _first_repeat: int
    _agent: ActorCritic
    _dynamics: OnlineModel
    _reward_model: RewardModel
    _states: Standardiser  # in which the networks read states
    _median_errors: list[float]  # of the model in recent rounds, since one path may be a mishap
    _history: int = 1  # observations that make up the state
    _rounds: int = 0
    _learnt_rows: int = 0  # that the updates have been made for
    _tensor_rows: int = 0

    def __init__(
        self, total: int, settings: RoundSettings, code: UserCode, hyper: Hyperparameters, gradient: PolicyGradient
    ) -> None:
        super().__init__(total)
        self._settings = settings
        self._code = code
        self._hyper = hyper.without(settings.without)
        self._policy_gradient = gradient
        self._median_errors = []

    @property
    @abstractmethod
    def _actions(self) -> Coding: ...

    @property
    @abstractmethod
    def _episode_steps(self) -> int: ...

    @property
    def _repeat(self) -> int:
        """The steps in one of this round's decisions."""
        return 1

    @abstractmethod
    def _steps(self) -> Transitions:
        """All so far, between delay states if there is a history."""

    @abstractmethod
    def _rates(self, updates_per_row: float) -> Array:
        """The share of the learning rate for each update of this round."""

    @abstractmethod
    def _as_met(self, policy: Policy) -> Policy:
        """The policy of observations, from that of the state."""

    def _shaped(self, rewards: Array, data: ScaledTransitions) -> Array:
        """With any bonus for exploring."""
        return rewards

    def generator(self) -> np.random.Generator:
        return stream(self._settings.seed, "online", self._rounds)

    def _has(self, part: str) -> bool:
        return part not in self._settings.without

    def _build(self, n: int, components: PrincipalComponents, repeat: int) -> None:
        """For states of this size, before the `components` are taken."""
        settings = self._settings
        actions = self._actions
        rng = stream(settings.seed, "networks")
        n = components(np.zeros(n)).size
        m = coded_size(actions)
        self._components = components
        self._first_repeat = repeat
        groups = actions.groups if isinstance(actions, OneHot) else ()
        self._agent = ActorCritic(n, m, self._hyper, self._policy_gradient, rng, groups)
        self._reward_model = RewardModel(n, m, rng)
        self._dynamics = LearntDynamics(n, m, rng, bool(groups))
        if has_fixed_features(settings, self._code):
            hints = replace(ONE_STEP_HINTS, dictionary=self._code.state_dictionary, model=self._code.model)
            self._dynamics = FixedDynamics(model_settings(settings, history=1, horizon=1), hints, actions)

    def fit(self, rng: np.random.Generator) -> Shortfall:
        settings = self._settings
        steps = self._components.of(self._steps())
        data = self._data = ScaledTransitions.of(steps, self._actions)
        new = len(data) - self._learnt_rows
        terminates = bool(steps.terminated.any())
        gamma = SCHEDULE.discount(vars(settings)["gamma"], self._episode_steps, self._first_repeat, terminates)
        self._discount = gamma**self._repeat
        units = reward_units(steps, 1 / (1 - gamma))
        self._reward_unit = float(units.scale) * self._first_repeat
        rewards = self._shaped(units(-steps.cost), data).astype(np.float32) / self._first_repeat

        self._held_out = self._test_model(data, rewards) if 0 < new < len(data) else None
        rates = self._rates(SCHEDULE.model_updates * settings.trial_updates)
        self._dynamics.update(data, new, rates, rng)
        self._reward_model.fit(data, rewards, new, rates[::2], rng)
        if self._agent.behaviour:
            self._agent.behaviour.fit(data, new, self._agent.trust, rates, rng)
        self._real = Decisions.real(data, rewards, self._repeat)
        self._imagined = BranchedRollouts(
            self._dynamics, self._reward_model, data, rewards, self._repeat, self._has("residuals")
        )
        return None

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

    def improve(self, rng: np.random.Generator) -> Shortfall:
        data = self._data
        self._agent.improve(self._real, self._imagined, self._discount, self._rates(self._settings.trial_updates), rng)
        del self._real
        self._states = data.states
        self._learnt_rows = len(data)
        self.policy = self._as_met(
            delivered_policy(self._agent, data, self._components, self._bounds, self._reward_unit)
        )
        return None

    @property
    @abstractmethod
    def _bounds(self) -> tuple[Array, Array]: ...

    def _end_round(self, last: bool, noisy: bool, cost_source: str) -> dict[str, float]:
        """Sets the tensor and the facts, and returns the losses."""
        rows = len(self._data)
        if rows >= SCHEDULE.tensor_growth * self._tensor_rows or last:
            tensor = self._dynamics.tensor(self._data)
            self.tensor = tensor and self._components.tensor(tensor)
            self._tensor_rows = rows
        self._rounds += 1
        held_out = self._held_out
        errors = self._imagined.state_errors(self._data.step_size) if held_out is None else held_out
        self._median_errors = [*self._median_errors, float(np.median(errors))][-_RECENT_ROUNDS:]
        model: dict[str, Any] = {
            "dictionary": self._dynamics.description,
            "relative_error": float(root_mean_square(errors)),
            "median_error": float(np.median(self._median_errors)),
            "held_out": held_out is not None,
            "trust": self._agent.trust,
            "rollout_length": self._agent.rollout_length,
            "noisy": noisy,
            "stride": self._first_repeat,
            **({"history": self._history} if self._history > 1 else self._components.describe()),
        }
        self.facts = {
            "rounds": self._rounds,
            "model": model,
            "cost": {"source": cost_source, "form": "learnt", "relative_error": self._imagined.reward_error},
        }
        del self._data, self._imagined  # they are as large as the replay, and the next round makes its own
        return {
            "model_error": model["relative_error"],
            "model_trust": self._agent.trust,
            "alpha": self._agent.temperature,
        }
