"""The data of a round, in the steps and the units in which it is imagined."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.data.transitions import Transitions

# Where a step hardly moves the state, a rollout of any affordable length would see nothing happen. So an imagined step
# spans as many as move it by this share of its spread, but no more than these, and leaves an episode this many.
_WORTHWHILE_STEP, _LONGEST_STRIDE, _FEWEST_STRIDES = 0.45, 5, 100
_STEADY = 0.04  # of the actions' half range: a run whose actions rise or fall by about this much counts half
_WIDEST_RANGE = 10  # in units: a coordinate that is nearly always still, such as a contact force, stays within it
_RECENT = 0.15  # the newest rows are drawn so much more often, as a share of all
_NEIGHBOUR = 20  # novelty is the distance to this nearest state


def units_of(data: Transitions) -> Standardiser:
    states = np.vstack([data.x, data.x_next])
    spread = Standardiser.of_spread(states)
    return Standardiser(spread.centre, np.maximum(spread.scale, np.ptp(states, axis=0) / _WIDEST_RANGE))


def stride_for(data: Transitions, episode_steps: int) -> int:
    step = float(np.median(root_mean_square(data.x_next - data.x) / units_of(data).scale))
    longest_path = max(length for length, _ in data.episodes())
    most = min(_LONGEST_STRIDE, episode_steps // _FEWEST_STRIDES, longest_path // 2)
    return max(1, min(most, round(_WORTHWHILE_STEP / step) if step else 1))


def _runs(data: Transitions, stride: int) -> Array:
    """The rows (runs, stride) of every run of steps, the last first."""
    age = np.arange(len(data)) - np.flatnonzero(data.first)[data.path]
    return np.flatnonzero(age >= stride - 1)[:, None] - np.arange(stride)


def steadiness(data: Transitions, stride: int, actions: Standardiser) -> Array:
    """For each run of steps, from 0 to 1: how well its mean action stands for its actions."""
    times = np.linspace(-1, 1, stride) * (stride > 1)
    tilt = np.einsum("rtm,t->rm", actions(data.u)[_runs(data, stride)], times) / stride
    return np.asarray(1 / (1 + np.mean(tilt**2, axis=1) / _STEADY**2))


def strided(data: Transitions, stride: int) -> Transitions:
    """Every run of `stride` steps as one, with their mean action and their whole cost."""
    if stride == 1:
        return data
    runs = _runs(data, stride)
    last = runs[:, 0]
    whole = {"x": data.x[runs[:, -1]], "u": data.u[runs].mean(axis=1), "cost": data.cost[runs].sum(axis=1)}
    return replace(data[last], **whole, first=np.ones(len(last), bool))


def in_units(data: Transitions, states: Standardiser, actions: Standardiser) -> Transitions:
    z, a, z_next = (part.astype(np.float32) for part in (states(data.x), actions(data.u), states(data.x_next)))
    return replace(data, x=z, u=a, x_next=z_next)


def chances(rows: int, new: int) -> Array:
    """How often each row is drawn, when the last few are `new`."""
    weights = np.ones(rows)
    weights[rows - new :] += _RECENT * rows / max(1, new)
    return weights / weights.sum()


def priced_by_novelty(data: Transitions) -> Transitions:
    """A step costs less, the farther it ends from where the others did. Endings are no reason to stay away."""
    z = units_of(data)(data.x_next)
    distances = KDTree(z).query(z, [min(_NEIGHBOUR, len(z))])[0][:, 0]
    return replace(data, cost=-np.sqrt(distances), terminated=np.zeros_like(data.terminated))
