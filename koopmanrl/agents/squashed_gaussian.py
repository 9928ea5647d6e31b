"""The policy's distribution: a = tanh(mean + std·ε), from the outputs of its network."""

import numpy as np

from koopmanrl.core.arrays import Array

# log std = centre + reach·tanh(output + shift), which lies between −4.5 and 0.5, and starts at −0.5.
_CENTRE = -2.0
_REACH = 2.5
_SHIFT = 0.7
_LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


class SquashedGaussian:
    """`outputs` (2·m, batch) are the means, and then those for the standard deviations. Noise is (..., m, batch)."""

    def __init__(self, outputs: Array) -> None:
        m = len(outputs) // 2
        self.mean = outputs[:m]
        self._level = np.tanh(outputs[m:] + _SHIFT)
        self.std = np.exp(_CENTRE + _REACH * self._level)
        self.entropy_unit = m

    @property
    def mode(self) -> Array:
        """The deterministic policy's action."""
        return np.tanh(self.mean)

    expected = mode  # nearly

    def noise(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(self.mean.shape, np.float32)

    def action(self, noise: Array) -> Array:
        return np.tanh(self.mean + self.std * noise)

    def log_density(self, noise: Array, action: Array) -> Array:
        each = noise * noise / 2 + np.log(self.std * (1 + 1e-6 - action * action)) + _LOG_ROOT_TWO_PI
        return -each.sum(axis=-2)

    def output_gradient(self, d_mean: Array, d_log_std: Array) -> Array:
        return np.vstack([d_mean, d_log_std * _REACH * (1 - self._level**2)])

    def gradient_through_expected(self, cotangent: Array) -> Array:
        """Of cotangent·expected, at the outputs."""
        return np.vstack([cotangent * (1 - self.expected**2), np.zeros_like(cotangent)])
