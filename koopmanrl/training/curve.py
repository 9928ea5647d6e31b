"""A learning curve that is measured alike for every agent: the deterministic policy, at set steps, from set starts."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.references import benchmark_starts
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.training.evaluation import Evaluation, allowance, episode_costs

USUAL_EPISODES = 3
_MARKS = (100, 200, 300, 500, 700)  # and ten times as many, and so on


def marks(until: float) -> list[int]:
    """The steps at which a curve has its points, below this."""
    steps: Iterator[int] = (mark * 10**power for power in itertools.count() for mark in _MARKS)
    return list(itertools.takewhile(lambda step: step < until, steps))


@dataclass(frozen=True)
class Snapshot:
    policy: StoredPolicy
    steps: list[int]  # the marks at which it was the latest policy


@checkpointed
class LearningCurve:
    """Policies are kept as the run goes, and measured at its end. So measuring can change nothing that is learnt."""

    _snapshots: list[Snapshot]

    def __init__(self, episodes: int | None) -> None:
        """Without a number of `episodes`, the latest points get the usual one, as far as monitoring has left steps."""
        self._episodes = episodes
        self._snapshots = []

    def note(self, policy: Policy, since: int, until: int) -> None:
        """The policy was made from so many steps, and its successor from so many."""
        if self._episodes != 0 and (steps := [mark for mark in marks(until) if mark >= since]):
            self._snapshots.append(Snapshot(policy, steps))

    def measured(
        self, simulator: Simulator, final: Policy, evaluation: Evaluation, steps: int, monitored: int
    ) -> list[dict[str, Any]]:
        """The points, each with its `steps` and the `returns` of its episodes. None is a return that is not finite."""
        if self._episodes == 0 or evaluation.cut_at:
            return []
        count = self._episodes or USUAL_EPISODES
        left = np.inf if self._episodes or simulator.system else allowance(steps) - monitored
        starts = benchmark_starts(simulator.system)[:count] if simulator.system else None

        def costs_of(policy: Policy) -> list[float]:
            try:
                return episode_costs(policy.controller(), simulator, count, starts, repeats=1).tolist()
            finally:
                policy.reset()

        last = evaluation.costs[:count] if len(evaluation.costs) >= count or not self._episodes else costs_of(final)
        points = {steps: last}
        for snapshot in reversed(self._snapshots):
            if count * simulator.episode_steps > left:
                break
            before = simulator.link.asked
            points |= dict.fromkeys(snapshot.steps, costs_of(snapshot.policy))
            left -= simulator.link.asked - before
        return [
            {"steps": step, "returns": [-cost if np.isfinite(cost) else None for cost in points[step]]}
            for step in sorted(points)
        ]
