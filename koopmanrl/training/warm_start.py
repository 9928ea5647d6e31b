"""What a run takes over from an earlier one, and how much of that still holds for its environment."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.storage import State
from koopmanrl.data.comparison import Change, change_between
from koopmanrl.data.offer import Priced
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.data.walk import Walk
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.tasks.kinds import fit_cost

REPLAYED_PATHS = 3
REPLAYED_STEPS = 10
_PRICING_PATHS = 40  # random ones, to which another cost is fitted
_PRICING_STEPS = 10
# Another processor may round a step differently, by these shares of a column's range and of its size.
_ALIKE = 1e-5
_ROUNDING = 1e-6


@dataclass(frozen=True)
class WarmStart:
    """`same_system` and `same_cost` are first what the settings of the two runs suggest, and then what was found."""

    policy: StoredPolicy
    data: Transitions | None  # the simulator's steps
    starts: Array | None
    paths: list[State]  # how its first episodes began, from its journal
    learner: State  # the checkpoint of its method, or nothing if that would not suit this run's
    by_trials: str | None
    episode_steps: int | None
    same_system: bool
    same_cost: bool
    same_goal: bool  # as far as settings give one: a target, weights and limits


def adopted(warm_start: WarmStart, simulator: Simulator, budget: int, rng: np.random.Generator) -> WarmStart:
    """Its data is then all that the run begins with, at this run's prices. Finding that out takes a few steps."""
    _require_fit(warm_start.policy, simulator)
    simulator.episode_steps  # noqa: B018  (it may take an episode, which is data too)
    if warm_start.data is None:
        return warm_start
    fresh = [simulator.probe] if simulator.probe else []
    warm_start, walks = _tried(warm_start, simulator, budget - simulator.spent(sum(map(len, fresh))))
    if not warm_start.same_system:
        warn(
            "this environment does not move as the earlier run's did, so that run's steps are left out. "
            "Its policy is still tried."
        )
        simulator.wasted += sum(walk.asked for walk in walks)
        return replace(warm_start, data=None, starts=None, learner={}, by_trials=None)
    fresh += map(simulator.keep, walks)
    simulator.probe = None
    old = warm_start.data
    assert old is not None
    if (offer := simulator.offer) and not offer.hidden:
        # An environment's own offer leaves out the bonus or the penalty of a last step.
        costs = np.where(old.terminated & (not isinstance(offer.owner, Priced)), old.cost, offer.cost(old.x, old.u))
        warm_start = replace(warm_start, same_cost=_alike(costs, old.cost))
        old = replace(old, cost=costs)
    elif not warm_start.same_cost:
        left = budget - simulator.spent(sum(map(len, fresh)))
        if paths := min(_PRICING_PATHS, left // (2 * _PRICING_STEPS)):
            fresh.append(simulator.random_paths(paths, _PRICING_STEPS, rng))
        if (old := _priced_like(old, fresh)) is None:
            warn(
                "this environment's rewards are not the earlier run's, and no exact fit can price that run's steps "
                "anew, so they are left out. To keep them, offer a cost(x, u), or pass one to koopmanrl.train."
            )
            simulator.wasted += sum(map(len, fresh))
            return replace(warm_start, data=None, starts=None, learner={}, by_trials=None)
    simulator.inherited = len(old)
    return replace(warm_start, data=Transitions.join([old, *fresh]))


def _require_fit(policy: Policy, simulator: Simulator) -> None:
    earlier = (policy.state_size, len(policy.low))
    now = (simulator.state_size, simulator.action_size)
    if earlier != now:
        raise InputError(f"start_from: that run has (states, actions) = {earlier}, and this environment has {now}.")
    earlier_bounds = np.array([policy.low, policy.high])
    bounds = np.array([simulator.low, simulator.high])
    if not _alike(earlier_bounds, bounds):
        raise InputError(
            f"start_from: that run's actions are bounded by {earlier_bounds.tolist()}, "
            f"and this environment's by {bounds.tolist()}."
        )


def _alike(these: Array, those: Array) -> bool:
    """As far as both go, and in each column's own units."""
    these, those = these[: len(those)], those[: len(these)]
    if not len(these):
        return False
    return bool((np.abs(these - those) <= _ALIKE * np.ptp(those, axis=0) + _ROUNDING * np.abs(those).max(axis=0)).all())


def _tried(warm_start: WarmStart, simulator: Simulator, left: int) -> tuple[WarmStart, list[Walk]]:
    """Settings do not show an edit to the environment's code, so the earlier run's first steps are taken again."""
    totals = np.cumsum([len(path["u"]) for path in warm_start.paths])
    paths = [path for path, total in zip(warm_start.paths, totals, strict=True) if 2 * total <= left]
    assert warm_start.data is not None
    change, exact, walks = replayed(paths, warm_start.data, simulator)
    same_system, same_cost = (True, True) if exact else (warm_start.same_system, warm_start.same_cost)
    same_system &= not change.dynamics
    same_cost &= not change.rewards
    return replace(warm_start, same_system=same_system, same_cost=same_cost), walks


def replayed(paths: list[State], old: Transitions, simulator: Simulator) -> tuple[Change, bool, list[Walk]]:
    """What shows to have changed when the paths are taken again, whether that is beyond doubt, and those steps."""
    walks = [simulator.replay(path["seed"], path["u"]) for path in paths]
    if not paths:
        return Change(False, False), False, walks
    pairs = zip(paths, walks, strict=True)
    repeated = [(path, walk.steps) for path, walk in pairs if _alike(walk.steps.x_next, path["x"][1:])]
    if repeated and all(_alike(steps.cost, path["cost"]) for path, steps in repeated):
        return Change(False, False), True, walks
    # Either it has changed, or it never repeats, as a rig does not.
    walks.append(simulator.replay(paths[0]["seed"], paths[0]["u"]))
    first = walks[0].steps
    again = walks[-1].steps
    if _alike(again.x_next, first.x_next) and (not repeated or _alike(again.cost, first.cost)):
        return Change(not repeated, True), True, walks
    change = change_between(old, Transitions.join([walk.data for walk in walks]))
    return change or Change(False, False), False, walks


def _priced_like(old: Transitions, fresh: list[Transitions]) -> Transitions | None:
    terms = Monomials(2).size(old.x.shape[1] + old.u.shape[1])
    if sum(map(len, fresh)) < 2 * terms or old.terminated.any():
        return None
    new = Transitions.join(fresh)
    cost = fit_cost(new.x, new.u, new.cost, "rewards")
    return replace(old, cost=cost(old.x, old.u)) if cost.exact else None
