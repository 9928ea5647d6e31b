"""All that differs between the agents on fixed features: how they improve a policy in the model."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, cast

import numpy as np

from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.policies.base import Policy

REGULATOR_DISCOUNT = 0.9999  # nearly none: without any, the cost of an equilibrium would add up without end


class Round(NamedTuple):
    number: int  # from 0
    most: int  # rounds that a run may have
    last: bool
    new_model: bool  # whether it may differ much from that of the round before
    rng: np.random.Generator


@checkpointed
class Agent(ABC):
    """A way to improve a policy in a model. A subclass must give `improve`.

    `koopmanrl.train` takes one in place of an algorithm's name. It then collects the data and fits the model and the
    cost, round by round.
    """

    iterates = False  # whether it gains from more rounds once the model is final
    settled = False  # whether its last round gained so little that another, in the same model, would gain nothing
    dtype = "float64"  # of imagined rollouts
    gamma = cast(float | None, None)  # the discount, where the user or the agent fixes one

    @abstractmethod
    def improve(self, env: ModelEnv, policy: Policy | None, round_: Round) -> Policy | None:
        """A policy for this round's imagined environment, or None if it has none.

        `policy` is the result of the round before, if there was one. The last round's policy is delivered. `round_` has
        the round's `number` from 0, whether it is the `last`, and the `rng` from which to draw all random numbers.
        """

    def in_model(self, env: ModelEnv, policy: Policy) -> Act:
        """The deterministic policy, as imagined rollouts call it. An agent may know a quicker way for its own."""
        return env.acting(policy)

    def losses(self) -> dict[str, float]:
        """Of the last round, for the log."""
        return {}

    def facts(self) -> dict[str, Any]:
        """Of the last round, for the summary."""
        return {}
