"""The one training loop: collect transitions, fit the model, improve the policy in it, and evaluate that."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import DivergedError
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.training.learner import Episode, Learner, Report
from koopmanrl.training.replay import Replay

Shortfall = str | None  # why the task needs online learning after all


@checkpointed
class Method(ABC):
    """The four steps of a round, for one family of models. Each step leaves its result for the next."""

    facts: dict[str, Any]  # for the run's summary
    policy: StoredPolicy | None = None  # the best so far
    done: int = 0

    unit = "rounds"

    def __init__(self, total: int) -> None:
        self.total = total
        self.facts = {}
        self.tensor: KoopmanTensor | None = None

    @abstractmethod
    def generator(self) -> np.random.Generator:
        """The random stream of the round that comes next."""

    @abstractmethod
    def collect(self, rng: np.random.Generator) -> list[Episode]:
        """Add transitions. Returns the whole episodes among them."""

    @abstractmethod
    def fit(self, rng: np.random.Generator) -> Shortfall:
        """Fit the model of the dynamics, and that of the cost, to all transitions so far."""

    @abstractmethod
    def improve(self, rng: np.random.Generator) -> Shortfall:
        """Make a policy by that model."""

    @abstractmethod
    def evaluate(self, rng: np.random.Generator) -> Report:
        """Say how the round went, and advance `done`."""

    def delivered(self) -> Policy:
        """The policy as its user meets it."""
        assert self.policy is not None
        return self.policy

    def runners_up(self) -> list[Policy]:
        return []

    def model(self) -> Model | None:
        return None

    def predicted_cost(self, policy: Policy) -> float | None:
        return None


@checkpointed
class TrainingLoop(Learner):
    """A method that falls short gives way to `online`, which learns from the same steps within the same budget."""

    replay: Replay | None  # a simulator's steps. Logs are their source's own.
    method: Method
    online_because: str | None
    _earlier_policy: StoredPolicy | None = None  # of the method that fell short

    def __init__(
        self,
        method: Method,
        replay: Replay | None,
        online: Callable[[], Method] | None = None,
        because: Shortfall = None,
    ) -> None:
        """`because` says why the `method` is the online one already."""
        self.method = method
        self.replay = replay
        self.online_because = because
        self._online = online
        self.total = method.total
        self.unit = method.unit

    def advance(self) -> Report:
        method = self.method
        rng = method.generator()
        episodes = method.collect(rng)
        if shortfall := method.fit(rng) or method.improve(rng):
            if self._online is None:
                raise DivergedError(shortfall)
            self._earlier_policy = method.policy if method.done else None
            self._go_online(shortfall)
            assert self.replay is not None
            self.replay.price()
            self.done = self.replay.spent
            return self.advance()
        report = method.evaluate(rng)
        report.episodes[:0] = episodes
        self.done = method.done
        self.env_steps = self.replay.spent if self.replay else 0
        return report

    def _go_online(self, because: str) -> None:
        assert self._online is not None
        self.method = self._online()
        self.online_because = because
        self.total = self.method.total
        self.unit = self.method.unit

    def before_restore(self, state: State) -> None:
        if state["online_because"]:
            self._go_online(state["online_because"])

    def policy(self) -> Policy:
        return self.method.delivered()

    def fitted_tensor(self) -> KoopmanTensor | None:
        return self.method.tensor

    def model(self) -> Model | None:
        return self.method.model()

    def runners_up(self) -> list[Policy]:
        return [*self.method.runners_up(), *filter(None, [self._earlier_policy])]

    def predicted_cost(self, policy: Policy) -> float | None:
        return self.method.predicted_cost(policy)

    def seen_data(self) -> Transitions | None:
        return self.replay.data if self.replay else None

    def facts(self) -> dict[str, Any]:
        if self.replay is None:
            return self.method.facts
        return self.method.facts | {"extra_resets": self.replay.extra_resets, "by_trials": self.online_because}
