"""The agent for many states: the linear-quadratic regulator of a tensor that is linear in its features.

Its value is the quadratic form that value iteration converges to, so it is the policy of both SAKC and SKVI there.
"""

import numpy as np
import scipy.linalg

from koopmanrl.agents.base import REGULATOR_DISCOUNT, Agent, Round
from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.linearising import riccati
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.tasks.quadratic import QuadraticCost

_LEAST_CURVATURE = 1e-8  # of the largest
_CONCAVE = 0.01  # a cost with so much negative curvature, beside its largest, has no least point


class KoopmanLqr(Agent):
    def improve(self, env: ModelEnv, policy: Policy | None, round_: Round) -> Policy | None:
        assert isinstance(env.model, Model) and isinstance(env.task.cost, QuadraticCost)
        tensor = env.model.tensor
        # The cost as a quadratic form in (φ, a), where the first feature is the constant.
        decoder = scipy.linalg.block_diag(np.vstack([np.eye(1, len(tensor.K)), tensor.decoder]), np.eye(env.m))
        cost = decoder.T @ env.task.cost.matrix_in(Standardiser(np.zeros(env.n), np.ones(env.n)), env.actions) @ decoder
        curvatures, axes = np.linalg.eigh(cost[1:, 1:])
        if curvatures.min() < -_CONCAVE * curvatures.max():
            return None
        cost[1:, 1:] = axes * np.maximum(curvatures, _LEAST_CURVATURE * curvatures.max()) @ axes.T
        step = np.hstack([tensor.K[:, :, 0], tensor.K[:, 0, 1:]])
        try:
            gain = riccati(step, cost / curvatures.max(), REGULATOR_DISCOUNT)[0]
        except (np.linalg.LinAlgError, ValueError):
            return None
        centre = tensor.decoder[:, 0]
        state_gain = env.actions.scale[:, None] * tensor.state_dictionary.vjp(np.tile(centre, (env.m, 1)), gain)
        return LinearPolicy(env.n, env.task.low, env.task.high, None, state_gain, centre, env.actions.undo(-gain[:, 0]))
