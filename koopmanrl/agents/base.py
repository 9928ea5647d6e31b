"""All that differs between the agents on fixed features: how they improve a policy in the model."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.imagination.model_env import Act, ModelEnv
from koopmanrl.policies.base import Policy


class Round(NamedTuple):
    number: int  # from 0
    most: int  # rounds that a run may have
    last: bool
    new_model: bool  # whether it may differ much from that of the round before
    rng: np.random.Generator


class Improvement(NamedTuple):
    policy: Policy
    settled: bool = False  # whether more rounds in the same model would gain nothing
    losses: dict[str, float] = {}  # noqa: RUF012
    facts: dict[str, Any] = {}  # noqa: RUF012  (for the run's summary)


@checkpointed
class Agent(ABC):
    iterates = False  # whether it gains from more rounds once the model is final
    dtype = "float64"  # of imagined rollouts

    @abstractmethod
    def improve(self, env: ModelEnv, policy: Policy | None, round_: Round) -> Improvement:
        """`policy` is the result of the round before, or that of the run which this one starts from."""

    def in_model(self, env: ModelEnv, policy: Policy) -> Act:
        """The deterministic policy, as imagined rollouts call it. An agent may know a quicker way for its own."""
        return acting(env, policy)


def acting(env: ModelEnv, policy: Policy) -> Act:
    def act(z: Array, a: Array, _: int) -> None:
        a[:] = env.actions(policy.action(env.states.undo(z.T), None)).T

    return act
