"""Near-optimal control on the true equations of a benchmark, as a yardstick from any starts."""

import numpy as np
import scipy.sparse
from scipy.ndimage import map_coordinates

from koopmanrl.core.arrays import Array
from koopmanrl.data.simulator import Controller, Simulator, run_side_by_side
from koopmanrl.environments.base import System
from koopmanrl.policies.linear import lqr_on_true_model
from koopmanrl.training.evaluation import episode_costs

_STEP_SIZES = np.array([1, 0.5, 0.2, 0.05, 0.01])
_MAX_ITERATIONS, _CONVERGED, _MAX_DAMPING = 200, 1e-6, 1e6
_GRID_POINTS, _GRID_REACH = 201, 1.3  # the grid is this much wider than the start box
_BACKUPS, _IMPROVEMENTS = 100, 15


def best_known_costs(simulator: Simulator, starts: Array) -> Array:
    """The episode cost from each start: by dynamic programming under noise, and otherwise by iLQR from LQR's path."""
    assert simulator.system is not None
    if simulator.system.noise_size:
        return episode_costs(grid_controller(simulator.system), simulator, 0, starts)
    return ilqr_costs(simulator.system, lqr_on_true_model(simulator).controller(), starts, simulator.episode_steps)


def ilqr_costs(system: System, guess: Controller, starts: Array, steps: int) -> Array:
    """Improve the path of `guess` from each start to a local optimum, with the action held within its bounds."""
    paths = run_side_by_side(system, guess, starts, steps, np.random.default_rng(0))
    x, u = (part.reshape(len(starts), steps, -1) for part in (paths.x, paths.u))
    costs, damping, live = system.cost(x, u).sum(axis=1), np.zeros(len(starts)), np.arange(len(starts))
    for _ in range(_MAX_ITERATIONS):
        new_x, new_u = _forward_passes(system, x, u, *_backward_pass(system, x, u, damping[live]))
        trials = np.nan_to_num(system.cost(new_x, new_u).sum(axis=-1), nan=np.inf)
        best = trials.argmin(axis=0), np.arange(len(live))
        gained = 1 - trials[best] / costs[live]
        better = gained > 0
        x[better], u[better], costs[live[better]] = new_x[best][better], new_u[best][better], trials[best][better]
        damping[live] = np.where(better & (best[0] < 3), damping[live] / 4, 4 * damping[live] + 1)
        going = ((np.abs(gained) > _CONVERGED) | (damping[live] > 1)) & (damping[live] < _MAX_DAMPING)
        if not going.any():
            break
        x, u, live = x[going], u[going], live[going]
    return np.asarray(costs)


def _jacobians(system: System, x: Array, u: Array, step: float = 1e-6) -> Array:
    """Of the next state in (x, u): (paths, steps, n, n + 1). The action is nudged inwards, since it is clipped."""
    here, inwards = system.dynamics(x, u), np.where(u > 0, -step, step)
    columns = [(system.dynamics(x + nudge, u) - here) / step for nudge in step * np.eye(x.shape[-1])]
    return np.stack([*columns, (system.dynamics(x, u + inwards) - here) / inwards], axis=-1)


def _forward_passes(system: System, x: Array, u: Array, shift: Array, gain: Array) -> tuple[Array, Array]:
    """The new states and actions for each of the step sizes, which make the first axis."""
    new_x, new_u = np.empty((len(_STEP_SIZES), *x.shape)), u + _STEP_SIZES[:, None, None, None] * shift
    state = x[:, 0]
    for t in range(x.shape[1]):
        new_x[:, :, t] = state
        action = new_u[:, :, t] + np.vecdot(state - x[:, t], gain[:, t])[..., None]
        new_u[:, :, t] = action.clip(-system.action_bound, system.action_bound)
        state = system.dynamics(state, new_u[:, :, t])
    return new_x, new_u


def _backward_pass(system: System, x: Array, u: Array, damping: Array) -> tuple[Array, Array]:
    """The change of each action and its feedback gain, by Riccati's recursion. An action at its bound gets no gain."""
    (paths, steps, n), weight, bound = x.shape, system.action_weight, system.action_bound
    jacobians, errors, shift, gain = _jacobians(system, x, u), x - system.reference_point, u.copy(), x.copy()
    slope, curvature = np.zeros((paths, n)), np.zeros((paths, n, n))  # halves of those of the cost-to-go
    for t in reversed(range(steps)):
        f, action = jacobians[:, t], u[:, t]
        q, qq = (slope[:, None] @ f)[:, 0], f.mT @ curvature @ f
        q_u, q_uu, q_ux = q[:, n:] + weight * action, qq[:, n, n:] + weight, qq[:, n, :n]
        stiffness = q_uu + weight * damping[:, None]
        wanted = action - q_u / stiffness
        shift[:, t] = k = wanted.clip(-bound, bound) - action
        gain[:, t] = feedback = -q_ux / stiffness * (np.abs(wanted) < bound)
        slope = errors[:, t] + q[:, :n] + feedback * (q_u + q_uu * k) + q_ux * k
        half = qq[:, :n, :n] / 2 + feedback[:, :, None] * (q_ux + q_uu / 2 * feedback)[:, None]
        curvature = np.eye(n) + half + half.mT
    return shift, gain


def grid_controller(system: System) -> Controller:
    """The policy of least long-run cost of a noisy system in a plane, by policy iteration on a grid."""
    low, high = _GRID_REACH * np.array(system.start_low), _GRID_REACH * np.array(system.start_high)
    shape = (_GRID_POINTS, _GRID_POINTS)
    x = np.stack(np.meshgrid(*np.linspace(low, high, _GRID_POINTS).T, indexing="ij"), axis=-1).reshape(-1, 1, 2)
    nodes, masses = np.polynomial.hermite_e.hermegauss(3)
    noise = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    mass = np.outer(masses, masses).ravel() / masses.sum() ** 2

    def places(points: Array) -> Array:
        return np.asarray(((points - low) / (high - low)).clip(0, 1 - 1e-12) * (_GRID_POINTS - 1))

    def transitions(u: Array) -> scipy.sparse.csr_array:
        """The chance of going from each grid point to each other, with next states shared among their four corners."""
        part, cell = np.modf(places(system.dynamics(x, u[:, None, None], noise)))
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        share = np.where(corners, part[:, :, None], 1 - part[:, :, None]).prod(axis=-1) * mass[:, None]
        columns = (cell[:, :, None].astype(int) + corners) @ [_GRID_POINTS, 1]
        rows = np.arange(0, share.size + 1, share[0].size)
        return scipy.sparse.csr_array((share.ravel(), columns.ravel(), rows), (len(x), len(x)))

    value, u = np.zeros(len(x)), np.zeros(len(x))
    for _ in range(_IMPROVEMENTS):
        chances, cost = transitions(u), system.cost(x[:, 0], u[:, None])
        for _ in range(_BACKUPS):
            value = cost + chances @ value
        # Q is all but quadratic in the action, so three actions find its least.
        less, same, more = (system.cost(x[:, 0], (u + d)[:, None]) + transitions(u + d) @ value for d in (-1, 0, 1))
        u = u - (more - less) / (2 * np.maximum(more - 2 * same + less, system.action_weight))
        u = u.clip(1 - system.action_bound, system.action_bound - 1)
    return lambda points, _: map_coordinates(u.reshape(shape), places(points).T, order=1)[:, None]
