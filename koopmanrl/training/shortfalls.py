"""Signs that a task needs more than regulation near where random actions lead."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.seeds import stream
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.tasks.cost import Cost, importance
from koopmanrl.tasks.environment_cost import POOR_FIT
from koopmanrl.tasks.quadratic import QuadraticCost

_FLAT = 1e-4  # of the costs' spread
_ROUGH = 0.04  # likewise, where costs are low: a larger error blurs the goal, as it does the point of a distance
_COVERED = 0.5  # the starts' costs must spread over this share of the data's
_PATHS = 32
_STEPS = 1000
_NO_GAIN = 0.9
_FAR = 0.5  # of the starts' excess over the least cost


def shows_no_goal(data: Transitions, endings: int = 1) -> bool:
    """Whether fewer episodes than `endings` have terminated, and the other costs follow from the actions alone.

    Where no step has any reward, an ending gains and loses nothing, so it is no goal.
    """
    if not data.cost.any():
        return True
    if data.terminated.sum() >= min(endings, len(data)):
        return False
    u = data.u[~data.terminated]
    costs = data.cost[~data.terminated]
    design = Monomials(2)(Standardiser.of_std(u)(u))
    excess = costs - costs[0]
    residuals = design @ np.linalg.lstsq(design, excess)[0] - excess
    return bool(root_mean_square(residuals) <= _FLAT * excess.std())


def beyond_a_fitted_cost(cost: Cost, data: Transitions, starts: Array) -> str | None:
    """A fit of the rewards holds only near the data, so unless it is exact, the starts must cover the task."""
    if cost.source == "rewards" and shows_no_goal(data):
        return "the first rewards showed no goal"
    if cost.exact:
        return None
    spread = data.cost.std() or 1.0
    weights = importance((data.cost - data.cost.min()) / spread) * ~data.terminated
    near_the_goal = np.linalg.norm(weights * (cost(data.x, data.u) - data.cost)) / (np.linalg.norm(weights) or 1.0)
    if cost.error > POOR_FIT or near_the_goal > _ROUGH * spread:
        return "the rewards are far from quadratic"
    usual = data.u.mean(axis=0)
    first, seen = (cost(x, np.tile(usual, (len(x), 1))) for x in (starts, data.x))
    if data.terminated.any() or np.ptp(first) < _COVERED * np.ptp(seen):
        return "the rewards are not quadratic, and the starts do not cover the task"
    return None


def gains_nothing(own: Transitions, data: Transitions) -> bool:
    """Whether a policy's `own` steps cost about as much as the first steps of paths, or more."""
    least = data.cost.min()
    return bool(own.cost.mean() - least > _NO_GAIN * (data.cost[data.first].mean() - least))


def stays_far_from_the_goal(env: ModelEnv, act: Act) -> bool:
    """Whether imagined episodes end about as far from the cheapest state as they began."""
    cost = env.task.cost
    task = env.task
    if task.termination or not (cost.exact and isinstance(cost, QuadraticCost)):
        return False
    z = np.ascontiguousarray(env.starts[:, :_PATHS])
    ends = env.dynamics.rollout(act, z, min(task.episode_steps, _STEPS), stream(0, "goal")).states[-1]
    u = np.tile(env.actions.undo(env.equilibrium[env.n :]), (z.shape[1], 1))
    first, last = (env.states.undo(each.T) for each in (z, ends))
    least = cost(cost.cheapest_state(first, u), u[0])
    return bool(cost(last, u).mean() - least > _FAR * (cost(first, u).mean() - least) > 0)
