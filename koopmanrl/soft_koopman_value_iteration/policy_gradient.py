"""How SKVI acts online: by the Boltzmann policy π ∝ exp(Q/α), which it follows from values of Q alone."""

import numpy as np

from koopmanrl.agents.actor_critic import Distribution
from koopmanrl.agents.categorical import Categorical
from koopmanrl.agents.critic import Critic
from koopmanrl.core.arrays import Array

PAIRS = 4  # of antithetic actions, for each state


def boltzmann_gradient(policy: Distribution, critic: Critic, z: Array, alpha: float, rng: np.random.Generator) -> Array:
    """At the policy's outputs, of its cross-entropy with the Boltzmann one.

    Over discrete actions that is exact. Over continuous ones it is found by self-normalised importance sampling.
    """
    if isinstance(policy, Categorical):
        return policy.expected - np.exp(policy.normalised(policy.option_values(critic, z, rng) / alpha))
    noise = np.array([policy.noise(rng) for _ in range(PAIRS)])
    noise = np.concatenate([noise, -noise])
    actions = policy.action(noise)
    values = np.array([critic(z, a).mean(axis=0) for a in actions])
    logits = values / alpha - policy.log_density(noise, actions)
    weights = np.exp(logits - logits.max(axis=0))
    excess = (weights / weights.sum(axis=0) - 1 / len(noise))[:, None]  # equal weights are a baseline
    return policy.output_gradient(-(excess * noise).sum(axis=0) / policy.std, -(excess * noise * noise).sum(axis=0))
