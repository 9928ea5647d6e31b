"""What a run asks of an algorithm."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy

_STEPS_SIDE_BY_SIDE = 100_000


class Episode(NamedTuple):
    step: int
    episodic_return: float
    length: int


@dataclass
class Report:
    """What one call of `advance` has to log. Losses are logged against `step`."""

    step: int
    episodes: list[Episode] = field(default_factory=list)
    losses: dict[str, float] = field(default_factory=dict)


@checkpointed
class Learner(ABC):
    """An algorithm, cut into short pieces of work between which it can be saved. It neither prints nor writes files."""

    done: int = 0  # the run is over when `done` reaches `total`
    env_steps: int = 0  # simulator steps spent on identifying, learning and choosing

    total = 1
    unit = "steps"

    @abstractmethod
    def advance(self) -> Report:
        """Do the next piece of work, or raise DivergedError."""

    @abstractmethod
    def policy(self) -> Policy:
        """A snapshot of the current policy, which later work leaves alone."""

    def runners_up(self) -> list[Policy]:
        """Others that have done well on the real system, in case the final evaluation finds its choice harmful."""
        return []

    def fitted_tensor(self) -> KoopmanTensor | None:
        return None

    def model(self) -> Model | None:
        """The model to store beside the policy, for a run on logs."""
        return None

    def seen_data(self) -> Transitions | None:
        """The simulator's steps that it has learnt from, if it keeps them."""
        return None

    def predicted_cost(self, policy: Policy) -> float | None:
        """That of another's policy in this run's last model, if it chooses by its model and can imagine that policy."""
        return None

    def facts(self) -> dict[str, Any]:
        """What else belongs in the run's summary."""
        return {}


def log_episodes(simulator: Simulator, policy: Policy, seed: int, logged: int, total: int) -> tuple[list[Episode], int]:
    """The next episodes of a finished policy that samples for `total` steps, and the new count of logged steps.

    Nothing is learnt from them, so a benchmark's run side by side. One that would end after `total` is not logged.
    """
    count = 1
    limit = simulator.episode_steps
    if simulator.system is None:
        limit = min(limit, total - logged + 1)  # one step more tells a cut episode from a whole one
    else:
        count = max(1, min(total - logged, _STEPS_SIDE_BY_SIDE) // simulator.episode_steps)
    controller = policy.controller(stream(seed, "logged actions", logged))
    steps = simulator.episodes(controller, count, stream(seed, "logged", logged), limit)
    episodes = []
    for length, episodic_return in steps.episodes():
        logged += length
        if logged <= total:
            episodes.append(Episode(logged, episodic_return, length))
    return episodes, min(logged, total)
