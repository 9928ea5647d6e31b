"""The rewards that the critic learns from."""

import numpy as np
from scipy.spatial import KDTree

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.seeds import some
from koopmanrl.data.transitions import ScaledTransitions, Transitions

_COMPARED = 300  # states, among which...
_NEIGHBOUR = 3  # ...novelty is the distance to this nearest one


def reward_units(data: Transitions, horizon: float) -> Standardiser:
    """In which a step's reward lies within ±1, and a final one within the `horizon`, which is in steps.

    An offset is taken off, unless episodes terminate: then it is the price of ending.
    """
    rewards = -data.cost
    ended = data.terminated
    offset = 0.0 if ended.any() else np.clip(0.0, rewards.min(), rewards.max())
    scale = (np.abs(rewards - offset) / np.where(ended, horizon, 1)).max()
    return Standardiser(np.array(offset), np.array(scale or 1.0))


def novelty(data: ScaledTransitions) -> Array:
    """A reward for steps that end far from where the others did. Its mean is zero, so that ending is no loss.

    It levels off at a standard deviation. So where the states are too many to cover, it only tells against being stuck.
    """
    others = some(data.x_next, _COMPARED)
    distances = np.tanh(KDTree(others).query(data.x_next, [min(_NEIGHBOUR, len(others))])[0][:, 0])
    return distances - distances.mean()
