"""Where the rounds on fixed features get their transitions and their task: a simulator, or logs."""

from abc import ABC, abstractmethod
from typing import Any

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.tasks.task import Task
from koopmanrl.training.learner import Episode
from koopmanrl.training.loop import Shortfall
from koopmanrl.training.warm_start import WarmStart


@checkpointed
class Source(ABC):
    starts: Array  # first states of episodes

    counted = False  # whether its transitions are simulator steps

    def __init__(self, episode_steps: int, warm_start: WarmStart | None) -> None:
        self.episode_steps = episode_steps
        self.warm_start = warm_start

    @property
    @abstractmethod
    def data(self) -> Transitions: ...

    @property
    def steps(self) -> int:
        """The simulator steps that went into the data."""
        return 0

    @property
    def exhausted(self) -> bool:
        return True

    @abstractmethod
    def begin(self) -> None:
        """Get the first transitions, and the `starts`."""

    def collect(self, policy: Policy, number: int, accurate: bool) -> None:  # noqa: B027
        """Add those of the round with this number, given whether the model is accurate already."""

    @abstractmethod
    def task(self) -> Task: ...

    def relevant(self, task: Task) -> Transitions:
        """The part of the data that the model is for."""
        return self.data

    @abstractmethod
    def fit(self, data: Transitions, units: Standardiser, previous: DynamicsModel | None) -> DynamicsModel:
        """The model of the relevant data. `units` are those in which it will be asked about states."""

    def task_shortfall(self, task: Task) -> Shortfall:
        """Why the fitted cost will not do, if there is a better way."""
        return None

    def model_shortfall(self, env: ModelEnv, number: int) -> Shortfall:
        """Likewise, for this round's model."""
        return None

    def policy_shortfall(self, env: ModelEnv, act: Act) -> Shortfall:
        """Likewise, for a policy that has converged."""
        return None

    def describe(self, model: DynamicsModel) -> dict[str, Any]:
        """For the summary, beside the model's own description and its error."""
        return {"noisy": model.noise is not None}

    def monitor(self, policy: Policy, last: bool) -> list[Episode]:
        return []

    def runners_up(self) -> list[Policy]:
        return []

    def stored(self, model: DynamicsModel) -> Model | None:
        """The model to keep beside the policy, if any."""
        return None

    def deliver(self, policy: Policy) -> Policy:
        """The policy as its user meets it."""
        return policy

    def received(self, policy: Policy) -> Policy | None:
        """The reverse, for another run's: one that reads this model's states and has no memory."""
        return None if isinstance(policy, LoggedPolicy | PredictivePolicy) else policy

    @abstractmethod
    def review(self, env: ModelEnv, act: Act) -> None:
        """Warn of whatever makes the final policy doubtful."""

    def facts(self) -> dict[str, Any]:
        return {}
