"""The policy's distribution over discrete actions: a softmax for each choice, from the outputs of its network."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from koopmanrl.agents.critic import Critic
from koopmanrl.core.arrays import Array


class Categorical:
    """`outputs` (options, batch) are logits, and `groups` are the options of each choice. An action is one-hot."""

    def __init__(self, outputs: Array, groups: Sequence[slice]) -> None:
        self._groups = groups
        self.log_probabilities = self.normalised(outputs)
        self.expected = np.exp(self.log_probabilities)
        self.entropy_unit = float(sum(np.log(group.stop - group.start) for group in groups))

    def normalised(self, logits: Array) -> Array:
        """The logarithm of their softmax."""
        shifted = np.vstack([logits[group] - logits[group].max(axis=0) for group in self._groups])
        return shifted - np.log(self._totals(np.exp(shifted)))

    def _totals(self, values: Array) -> Array:
        """For each option, the sum over its group."""
        totals = np.empty_like(values)
        for group in self._groups:
            totals[group] = values[group].sum(axis=0)
        return totals

    def _greatest(self, scores: Array) -> Array:
        a = np.zeros(scores.shape, np.float32)
        for group in self._groups:
            a[group.start + scores[group].argmax(axis=0), np.arange(scores.shape[1])] = 1
        return a

    @property
    def mode(self) -> Array:
        return self._greatest(self.log_probabilities)

    def noise(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(self.expected.shape, np.float32)

    def action(self, noise: Array) -> Array:
        """By the Gumbel-max trick. The noise is Gaussian, so that it can be correlated in time."""
        return self._greatest(self.log_probabilities - np.log(-log_ndtr(noise)))

    def log_density(self, noise: Array, action: Array) -> Array:
        return (action * self.log_probabilities).sum(axis=0)

    def gradient_through_expected(self, cotangent: Array) -> Array:
        """Of cotangent·expected, at the outputs."""
        return self.expected * (cotangent - self._totals(self.expected * cotangent))

    def option_values(self, critic: Critic, z: Array, rng: np.random.Generator) -> Array:
        """Q for each option, with the other choices drawn from the policy."""
        drawn = self.action(self.noise(rng))
        values = np.empty_like(drawn)
        for group in self._groups:
            for option in range(group.start, group.stop):
                a = drawn.copy()
                a[group] = 0
                a[option] = 1
                values[option] = critic(z, a).mean(axis=0)
        return values
