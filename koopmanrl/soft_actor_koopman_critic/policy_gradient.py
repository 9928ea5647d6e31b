"""How SAKC improves its policy online: by the critic's gradient at reparameterised actions."""

import numpy as np

from koopmanrl.agents.actor_critic import Distribution
from koopmanrl.agents.categorical import Categorical
from koopmanrl.agents.critic import Critic
from koopmanrl.core.arrays import Array


def pathwise_gradient(policy: Distribution, critic: Critic, z: Array, alpha: float, rng: np.random.Generator) -> Array:
    """Of α·log π(a|z) − Q(z, a), at the policy's outputs. Over discrete actions the mean is taken exactly."""
    if isinstance(policy, Categorical):
        return policy.gradient_through_expected(alpha * policy.log_probabilities - policy.option_values(critic, z, rng))
    noise = policy.noise(rng)
    a = policy.action(noise)
    d_mean = 2 * alpha * a - critic.action_gradient(z, a) * (1 - a * a)
    return policy.output_gradient(d_mean, d_mean * policy.std * noise - alpha)
