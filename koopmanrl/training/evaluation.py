"""The cost of a deterministic policy, beside the references that exist for its system."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import DivergedError
from koopmanrl.core.seeds import stream
from koopmanrl.data.offer import UnpricedState
from koopmanrl.data.screening import BadReadings
from koopmanrl.data.simulator import Controller, Simulator
from koopmanrl.environments import LinearSystem
from koopmanrl.environments.references import benchmark_starts, shipped_costs
from koopmanrl.models.search import Progress
from koopmanrl.policies.base import Policy
from koopmanrl.policies.linear import lqr_on_true_model
from koopmanrl.policies.predictive.policy import PredictivePolicy

_NOISY_REPEATS = 16
_NOISE_SEED = 8
_EVALUATED_STEPS = 5000  # at the end of a run, so that long episodes do not take longer than it did
_EPISODES = (5, 20)  # the fewest and the most
_LEAST_ALLOWANCE = 600
# A policy is worse than no control by the first of these shares if that is significant, or else by the second.
_WORSE = 0.02
_FAR_WORSE = 0.2


@dataclass(frozen=True)
class Evaluation:
    """Mean undiscounted episode costs. None is a cost that is not finite, or a reference that does not exist."""

    costs: list[float]  # of each episode, or infinite
    mean_cost: float | None
    interval: tuple[float, float] | None  # 95%, Student's t over the starts
    no_control_cost: float | None
    lqr_cost: float | None = None
    reference: str | None = None  # what the ratio divides by: "best known" or "LQR"
    reference_cost: float | None = None
    cost_ratio: float | None = None
    mean_steps: float | None = None  # of an episode, where there is no reference
    cut_at: int | None = None  # steps, where whole episodes would have been out of proportion

    def described(self) -> dict[str, Any]:
        return {"episodes": len(self.costs)} | {name: value for name, value in vars(self).items() if name != "costs"}

    @property
    def cost(self) -> float:
        return np.inf if self.mean_cost is None else self.mean_cost

    @property
    def worse_than_no_control(self) -> bool:
        """Clearly so."""
        if (idle := self.no_control_cost) is None:
            return False
        least = self.interval[0] if self.interval else -np.inf
        return self.cost > idle + (_WORSE if least > idle else _FAR_WORSE) * abs(idle)


def known_costs(simulator: Simulator) -> dict[str, float] | None:
    """The shipped costs, if this is a benchmark as registered."""
    system = simulator.system
    return shipped_costs(system) if system and simulator.episode_steps == system.episode_steps else None


def no_control(low: Array, high: Array) -> Controller:
    """Zero, or the nearest action to it."""
    action = np.clip(0.0, low, high)
    return lambda x, _: np.tile(action, (len(x), 1))


def episode_costs(
    controller: Controller,
    simulator: Simulator,
    episodes: int,
    starts: Array | None = None,
    steps: int = 0,
    repeats: int = _NOISY_REPEATS,
) -> Array:
    """The cost from each start: a benchmark's shipped ones or `starts`, else those of `episodes` seeded resets."""
    try:
        if (system := simulator.system) is None:
            runs = (simulator.episodes(controller, 1, stream(0, "evaluation", i), steps) for i in range(episodes))
            return np.array([run.cost.sum() for run in runs])
        starts = benchmark_starts(system) if starts is None else starts
        repeated = np.repeat(starts, repeats if system.noise_size else 1, axis=0)
        paths = simulator.side_by_side(
            controller, repeated, simulator.episode_steps, np.random.default_rng(_NOISE_SEED)
        )
        return paths.cost.reshape(len(repeated), -1).sum(axis=1).reshape(len(starts), -1).mean(axis=1)
    except BadReadings:
        raise
    except (DivergedError, UnpricedState):
        return np.full(episodes if starts is None else len(starts), np.inf)


def _mean(costs: Array) -> float | None:
    return float(costs.mean()) if np.isfinite(costs).all() else None


def allowance(learnt_from: int) -> int:
    """The steps that monitoring may take, and the evaluation of a policy, and that of no control."""
    return max(learnt_from, _LEAST_ALLOWANCE)


def default_size(simulator: Simulator, learnt_from: int) -> tuple[int, int]:
    """The episodes at the end of a run, and the steps at which they are cut, or 0."""
    limit = simulator.episode_steps
    allowed = allowance(learnt_from)
    episodes = min(int(np.clip(_EVALUATED_STEPS // limit, *_EPISODES)), max(2, allowed // limit))
    return episodes, allowed // 2 if limit > allowed and simulator.system is None else 0


def evaluate(
    policy: Policy, simulator: Simulator, episodes: int = 20, cut_at: int = 0, progress: Progress | None = None
) -> Evaluation:
    from scipy.special import stdtrit

    limit = cut_at or simulator.episode_steps
    before = simulator.link.asked
    begun = 0

    most = limit * (1 if simulator.system else 2 * episodes)  # a benchmark's episodes run side by side

    def shown(controller: Controller, remark: str) -> Controller:
        def act(x: Array, step: int) -> Array:
            nonlocal begun
            begun += step == 0
            if progress:
                progress(min((begun - 1) * limit + step + 1, most), most, remark)
            return controller(x, step)

        return act

    repeats = 1 if isinstance(policy, PredictivePolicy) else _NOISY_REPEATS  # it plans for one episode at a time
    controller = shown(policy.controller(), "steps, with the policy")
    costs = episode_costs(controller, simulator, episodes, steps=cut_at, repeats=repeats)
    steps = (simulator.link.asked - before) / len(costs) or limit
    mean = _mean(costs)
    interval = None
    if mean is not None and len(costs) > 1:
        half = float(stdtrit(len(costs) - 1, 0.975) * costs.std(ddof=1) / np.sqrt(len(costs)))
        interval = (mean - half, mean + half) if np.isfinite(half) else None
    if known := known_costs(simulator):
        references = (known["no_control"], known["lqr"], "best known", known["best_known"])
        return Evaluation(costs.tolist(), mean, interval, *references, mean and mean / known["best_known"])
    idle = shown(no_control(simulator.low, simulator.high), "steps, without control")
    uncontrolled = _mean(episode_costs(idle, simulator, episodes, steps=cut_at))
    if not isinstance(simulator.system, LinearSystem):
        return Evaluation(costs.tolist(), mean, interval, uncontrolled, mean_steps=steps, cut_at=cut_at or None)
    lqr = float(episode_costs(lqr_on_true_model(simulator).controller(), simulator, episodes).mean())
    return Evaluation(costs.tolist(), mean, interval, uncontrolled, lqr, "LQR", lqr, mean and mean / lqr)
