"""From the actor-critic to a policy that stands alone."""

import numpy as np

from koopmanrl.agents.actor_critic import ActorCritic
from koopmanrl.agents.categorical import Categorical
from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.koopman_tensor.dictionaries.learnt import features_of
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.choices import ChoicePolicy
from koopmanrl.policies.features import FeaturePolicy

_ROWS = 1500  # of the value's fit
_PENALTY = 1e-8


def delivered_policy(
    agent: ActorCritic,
    data: ScaledTransitions,
    components: PrincipalComponents,
    bounds: tuple[Array, Array],
    reward_unit: float,
) -> Policy:
    """The actor's moving average. Its cost-to-go is the critic's, projected on the same features by least squares.

    The data's coordinates are the `components` of the state that the policy reads.
    """
    dictionary, last = features_of(agent.actor.average, agent.actor.activation, data.states)
    z = some(data.x, _ROWS)
    features = dictionary(data.states.undo(z))
    costs = -reward_unit * agent.value(z.T)
    dictionary = components.dictionary(dictionary)
    value = Value(dictionary, ridge_fit(features, costs[:, None], _PENALTY)[:, 0])
    n = len(components.undo(z[0]))
    policy = agent.policy(z.T)
    if isinstance(policy, Categorical):
        return ChoicePolicy(n, *bounds, value, dictionary, last)
    return FeaturePolicy(n, *bounds, value, dictionary, last[: len(last) // 2], float(np.median(policy.std)))
