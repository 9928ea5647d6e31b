"""What SAKC and SKVI share on fixed features: iterate on imagined rollouts, and keep what the model rates best."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from koopmanrl.agents.base import Agent, Round
from koopmanrl.agents.settings import RoundSettings
from koopmanrl.agents.value_fit import return_steps
from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.imagination.start_states import StartStates
from koopmanrl.models.equilibrium import Regulator
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy

_COOLING = 0.01  # the last temperature over the first


def annealed(alpha: float, progress: float) -> float:
    return float(alpha * _COOLING**progress)


@checkpointed
class PolicyIteration(Agent):
    """Learning goes on from the latest iterate, whether or not that is the best."""

    latest: StoredPolicy
    starts: StartStates

    iterates = True

    def __init__(self, settings: RoundSettings, gamma: float | None, dtype: str = "float32") -> None:
        self.settings = settings
        self.dtype = dtype
        self.gamma = gamma

    @abstractmethod
    def initial(self, env: ModelEnv, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        """The policy of the model's own regulator or, without one, a policy that has learnt nothing."""

    @abstractmethod
    def iterate(self, env: ModelEnv, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        """Advance `latest` by an iteration for each point of `schedule`, which runs from 0 to 1 over all rounds."""

    def go_on_from(self, policy: Policy) -> None:
        self.latest = policy

    def improve(self, env: ModelEnv, policy: Policy | None, round_: Round) -> Policy:
        settings = self.settings

        @cache
        def cost(policy: Policy, discount: float = self.gamma or 1.0) -> float:
            return env.expected_cost(self.in_model(env, policy), discount)

        best = policy if policy and not round_.new_model else self._best_start(env, policy, cost, round_)
        before = cost(best)
        schedule = (round_.number + np.arange(settings.round_iterations) / settings.round_iterations) / round_.most
        self._losses = self.iterate(env, round_.rng, schedule)
        if cost(self.latest) < before or not settings.keep_best:
            best = self.latest
        require_finite("the cost that the model predicts", cost(best))

        self.settled = before - cost(best) <= settings.tolerance * abs(before)
        self._predicted_cost = cost(best, 1.0) if self.gamma else cost(best)
        return best

    def losses(self) -> dict[str, float]:
        return self._losses | {"predicted_cost": self._predicted_cost}

    def facts(self) -> dict[str, Any]:
        return {"predicted_cost": self._predicted_cost}

    def _best_start(
        self, env: ModelEnv, policy: Policy | None, cost: Callable[[Policy], float], round_: Round
    ) -> Policy:
        """In a new model, its regulator may be better than all that was learnt in the old one."""
        first = round_.number == 0
        rng = round_.rng
        if first:
            self.starts = StartStates(env.starts)
        candidates = [policy or self.initial(env, None, rng)]
        if self.settings.linear_start and env.regulator:
            candidates.append(self.initial(env, env.regulator, rng))
        best = min(candidates, key=cost)
        if first or best is not policy:
            self.go_on_from(best)
            paths = env.dynamics.rollout(self.in_model(env, best), env.starts, return_steps(self.settings, env), rng)
            self.starts.follow(paths.states, rng)
        return best
