"""A round's real steps under one policy."""

from collections.abc import Callable

import numpy as np

from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.learner import Episode
from koopmanrl.policies.base import Policy
from koopmanrl.trials.contest import Contest, Record
from koopmanrl.trials.gathering import Experience
from koopmanrl.trials.plan import PLAN


class Trial:
    """`episodes` are the whole ones, for the log."""

    def __init__(
        self, experience: Experience, policy: Policy, noise: float, hold: int, rng: np.random.Generator
    ) -> None:
        self._experience, self._policy, self._noise, self._hold, self._rng = experience, policy, noise, hold, rng
        self._began, self._pace = experience.used, np.zeros(0)
        self._paths: list[Transitions] = []
        self.episodes: list[Episode] = []

    def run(self, path_steps: int, limits: dict[int, float] | None = None) -> None:
        experience = self._experience
        until = experience.used + int(np.clip(experience.budget // PLAN.rounds, *PLAN.round_steps))
        while experience.left and experience.used < until:
            self._follow(path_steps, limits)

    def _follow(self, steps: int, limits: dict[int, float] | None = None) -> None:
        experience, used = self._experience, self._experience.used
        path, whole = experience.follow(self._policy, self._noise, steps, self._rng, self._hold, limits)
        if whole:
            self.episodes.append(Episode(experience.spent, -float(path.cost.sum()), len(path)))
            self._paths.append(experience.since(used))
            self._pace = path.cost.cumsum()

    def enter(self, contest: Contest, kind: str, estimate: Callable[[Record], float]) -> float | None:
        """Challenge the champion with the whole episodes, if there are any, and return their cost."""
        experience, paths = self._experience, self._paths
        if not paths:
            return None

        def record() -> Record:
            costs, starts = np.array([path.cost.sum() for path in paths]), np.array([path.x[0] for path in paths])
            return Record(costs, starts, self._pace)

        cost = estimate(record())
        # Where an episode can fail, a single good one may be luck.
        lucky = len(paths) == 1 and experience.data.terminated.any() and cost < contest.cost
        if lucky and experience.left >= len(paths[0]):
            self._follow(experience.simulator.episode_steps)
            cost = estimate(record())
        about = {"kind": kind, "episodes": len(paths), "episode_steps": max(map(len, paths))}
        contest.challenge(self._policy, cost, about | {"at_step": experience.spent}, record())
        return cost

    def longest_paths(self) -> Transitions | None:
        steps = self._experience.since(self._began)
        lengths = np.bincount(steps.path)[steps.path]
        return steps[lengths == lengths.max()] if len(steps) else None


def path_steps(experience: Experience, progress: float, searching: bool) -> int:
    """The most that a path of this round may take."""
    whole, left = experience.simulator.episode_steps, experience.left
    if experience.data.terminated.any() and not searching:
        return whole
    if (searching or progress < PLAN.cutting) and left >= whole + PLAN.cut_steps:
        return PLAN.cut_steps
    return left % whole if left % whole >= PLAN.round_steps[0] and left > whole else whole


def race_limits(experience: Experience, contest: Contest, progress: float) -> dict[int, float]:
    """By number of steps: what minus the return so far has to stay below, for a path to go on."""
    if contest.record is None or progress >= PLAN.racing or experience.data.terminated.any():
        return {}
    limits = contest.record.pace - PLAN.lead * np.abs(contest.record.pace)
    return {steps: float(limits[steps - 1]) for steps in range(PLAN.cut_steps, len(limits), PLAN.cut_steps)}
