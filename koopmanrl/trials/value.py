"""A cost-to-go that is linear in learnt features, trained on imagined λ-returns."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.learnt import features_of
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Passes
from koopmanrl.policies.base import Value

HIDDEN = (64, 64)
_FOLLOWING = 0.02  # how fast the output's origin and unit follow the returns
_LEAST_SPREAD = 1e-3  # of the origin


class LearntValue:
    """V = centre + scale·network(z). When these two move, the last layer makes up for it."""

    def __init__(self, n: int, steps: int, batch: int, rng: np.random.Generator) -> None:
        self.network = Network(n, HIDDEN, 1, rng)
        self._passes = Passes(self.network.weights, steps + 1, batch)
        self.centre, self.scale = 0.0, 0.0

    def __call__(self, states: Array) -> tuple[Array, Array]:
        """The values (steps + 1, batch) of a tape's states, and their gradients."""
        self._passes.inputs[:] = states
        outputs = self._passes.forward()
        slopes = self._passes.backward(np.ones_like(outputs))
        return self.centre + self.scale * outputs[:, 0], self.scale * slopes

    def learn(self, values: Array, returns: Array, weight: Array, rate: float) -> None:
        """One step from the `values` of the last call towards the returns (steps, batch)."""
        misses = ((values[:-1] - returns) / self.scale).clip(-1, 1) * weight
        self.network.descend(self._passes.gradient(misses[:, None], rescaled=True), rate)
        centre = self.centre + _FOLLOWING * (float(returns[0].mean()) - self.centre)
        scale = self.scale + _FOLLOWING * (float(returns[0].std()) + _LEAST_SPREAD * abs(centre) - self.scale)
        last = self.network.weights.last
        last *= self.scale / scale
        last[0, 0] += (self.centre - centre) / scale
        self.centre, self.scale = centre, scale

    def stored(self, states: Standardiser) -> Value:
        weights = self.scale * self.network.weights.last[0].astype(np.float64)
        weights[0] += self.centre
        return Value(features_of(self.network, states), weights)

    def state(self) -> State:
        return {"network": self.network.state(), "centre": self.centre, "scale": self.scale}

    def restore(self, state: State) -> None:
        self.network.restore(state["network"])
        self.centre, self.scale = state["centre"], state["scale"]
