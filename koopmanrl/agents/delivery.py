"""From the actor-critic to a policy that stands alone."""

from collections.abc import Callable

import numpy as np

from koopmanrl.agents.actor_critic import ActorCritic
from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.learnt import features_of
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.policies.base import Value
from koopmanrl.policies.features import FeaturePolicy

_ROWS = 1500  # of the value's fit
_PENALTY = 1e-8


def delivered_policy(
    agent: ActorCritic,
    data: ScaledTransitions,
    of_the_state: Callable[[Dictionary], Dictionary],
    bounds: tuple[Array, Array],
    state_size: int,
    reward_unit: float,
) -> FeaturePolicy:
    """The actor's moving average. Its cost-to-go is the critic's, projected on the same features by least squares.

    `of_the_state` turns features of the data's coordinates into those of the system's state.
    """
    dictionary, last = features_of(agent.actor.average, agent.actor.activation, data.states)
    z = some(data.x, _ROWS)
    features = dictionary(data.states.undo(z))
    costs = -reward_unit * agent.value(z.T)
    dictionary = of_the_state(dictionary)
    value = Value(dictionary, ridge_fit(features, costs[:, None], _PENALTY)[:, 0])
    std = float(np.median(agent.policy(z.T).std))
    return FeaturePolicy(state_size, *bounds, value, dictionary, last[: len(last) // 2], std)
