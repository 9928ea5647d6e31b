"""Rounds on a tensor of fixed features, fitted by EDMD. The policy is learnt in that model alone."""

import numpy as np

from koopmanrl.agents.base import REGULATOR_DISCOUNT, Agent, Round
from koopmanrl.agents.settings import RoundSettings
from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.checkpoint import checkpointed, restore
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import discount
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.imagination.units import state_units
from koopmanrl.models.given import relative_error
from koopmanrl.models.held_out import ACCURATE
from koopmanrl.models.model import Model, StoredModel
from koopmanrl.models.region import saturation_limits
from koopmanrl.policies.base import Policy
from koopmanrl.training.learner import Episode, Report
from koopmanrl.training.loop import Method, Shortfall
from koopmanrl.training.rounds.sources import Source

# The automatic horizon, in episodes, grows late in the run or once the model is accurate. A short one is steadier,
# and a long one less biased.
_SHORTEST = 0.25
_LONGEST = 8.0
_LATENESS = 3


@checkpointed
class FixedFeatures(Method):
    source: Source
    agent: Agent
    units: Standardiser | None = None  # of the states. Policies are written in them, so the first round's are kept.
    _model: StoredModel | None = None
    _accurate: bool = False

    def __init__(self, settings: RoundSettings, source: Source, agent: Agent) -> None:
        super().__init__(settings.num_rounds)
        self.source = source
        self.agent = agent
        self.env: ModelEnv | None = None
        self._settings = settings

    def generator(self) -> np.random.Generator:
        return stream(self._settings.seed, "round", self.done)

    def collect(self, rng: np.random.Generator) -> list[Episode]:
        source = self.source
        if self.done == 0:
            self._new_data = True
            self._error_on_new_rows = 0.0
            source.begin()
            self._inherit()
        else:
            steps = source.steps
            rows = len(source.data)
            source.collect(self.delivered(), self.done, self._accurate)
            self._new_data = source.steps > steps
            self._error_on_new_rows = self._error_from(rows) if self._model and len(source.data) > rows else 0.0
        return []

    def _inherit(self) -> None:
        earlier = self.source.warm_start
        if earlier and earlier.same_cost and earlier.learner.get("units") and self.source.received(earlier.policy):
            restore(self, {name: earlier.learner.get(name) for name in ("units", "policy", "model")})

    def _error_from(self, row: int) -> float:
        """Of the old model on the new rows, relative to a step.

        Imagined states are kept near those seen, so a model that the policy outruns is wrong however well it fits.
        """
        assert self._model is not None
        data = self.source.data
        seen = np.vstack([data.x_next[:row], self.source.starts])
        new = data[row:]
        if (np.abs(new.x_next - (seen.max(axis=0) + seen.min(axis=0)) / 2) > np.ptp(seen, axis=0)).any():
            return np.inf
        return relative_error(
            self._model.step(new.x, new.u).clip(*saturation_limits(data.x_next)) - new.x_next, data.x_next - data.x
        )

    def fit(self, rng: np.random.Generator) -> Shortfall:
        source = self.source
        if self._new_data or self.env is None:
            task = source.task()
            if shortfall := source.task_shortfall(task):
                return shortfall
            data = source.relevant(task)
            self.units = self.units or state_units(task, data, self._settings.scale_states)
            if self._new_data or self._model is None:
                self._model = source.fit(data, self.units, self._model)
            self._take_tensor()
            gamma = self.agent.gamma or max(self._discount(1), REGULATOR_DISCOUNT)
            self.env = ModelEnv(self._model, task, data, self.units, gamma, self.agent.dtype)
        return source.model_shortfall(self.env, self.done)

    def improve(self, rng: np.random.Generator) -> Shortfall:
        env = self.env
        source = self.source
        agent = self.agent
        assert env is not None
        number = self.done
        final = self.total - 1
        accurate = max(self._error_on_new_rows, env.model.error or 0.0, env.task.cost.error) < ACCURATE
        model_is_final = (accurate and self._accurate) or source.exhausted
        last = number == final or (model_is_final and not agent.iterates)
        self._accurate = accurate
        env.discount = self._discount(1 if accurate or last else number / final)

        new_model = number == 0 or (self._new_data and not accurate)
        policy = agent.improve(env, self.policy, Round(number, self.total, last, new_model, rng))
        if policy is None:
            return "the agent finds no policy in the model"
        if not isinstance(policy, Policy) or (policy.state_size, len(policy.low)) != (env.n, env.m):
            raise InputError(
                f"{type(agent).__name__}.improve must return a koopmanrl.Policy for {env.n} states and {env.m} "
                f"actions, not {policy!r}."
            )
        self.policy = policy
        converged = number > 0 and (accurate or not source.counted) and agent.settled
        if last:
            self._next = self.total
        elif converged:  # only the last round is left, whose small steps polish the policy
            self._next = final
        else:
            self._next = number + 1
        return source.policy_shortfall(env, agent.in_model(env, policy)) if converged else None

    def _discount(self, trust: float) -> float:
        """`trust` runs from 0 to 1."""
        episodes = _SHORTEST * (_LONGEST / _SHORTEST) ** trust**_LATENESS
        return discount(self.agent.gamma, episodes * self.source.episode_steps)

    def evaluate(self, rng: np.random.Generator) -> Report:
        env = self.env
        source = self.source
        policy = self.policy
        assert env is not None and policy is not None
        step = source.steps if source.counted else self.done
        self.done = self._next
        if last := self.done == self.total:
            source.review(env, self.agent.in_model(env, policy))
        self.facts = {
            "rounds": self.facts.get("rounds", 0) + 1,
            "model": {
                "dictionary": env.model.description,
                "relative_error": env.model.error,
                **source.describe(env.model),
            },
            "cost": env.task.cost.describe(),
            **self.agent.facts(),
            **source.facts(),
        }
        # Steps only rise from row to row, so once the budget is spent the next row waits for the final policy.
        monitored = last or (self._new_data and not source.exhausted)
        episodes = source.monitor(policy, last) if monitored else []
        return Report(step, episodes, self.agent.losses() | {"model_error": env.model.error or 0.0})

    def _take_tensor(self) -> None:
        self.tensor = self._model.tensor if isinstance(self._model, Model) else None

    after_restore = _take_tensor

    def delivered(self) -> Policy:
        return self.source.deliver(super().delivered())

    def runners_up(self) -> list[Policy]:
        return self.source.runners_up()

    def model(self) -> Model | None:
        return self.source.stored(self._model) if self._model else None

    def predicted_cost(self, policy: Policy) -> float | None:
        env = self.env
        inner = self.source.received(policy)
        return env.evaluate(inner) if env and inner else None
