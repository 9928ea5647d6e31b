"""Twin soft Q-functions, each linear in a learnt dictionary of the state and the action."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Passes


@checkpointed
class Critic:
    """States (n, batch) and actions (m, batch) give values (members, batch). The target network is the average."""

    network: Network

    def __init__(self, network: Network) -> None:
        self.network = network
        self._passes: dict[tuple[int, bool], Passes] = {}

    def _room(self, batch: int, target: bool) -> Passes:
        if (batch, target) not in self._passes:
            self._passes[batch, target] = self.network.passes(batch, averaged=target)
        return self._passes[batch, target]

    def __call__(self, z: Array, a: Array, target: bool = False) -> Array:
        return self._room(z.shape[1], target).forward(z, a)[:, 0]

    def action_gradient(self, z: Array, a: Array) -> Array:
        """Of the members' mean."""
        passes = self._room(z.shape[1], False)
        members = len(passes.lift(z, a))
        return passes.input_gradient(np.ones_like(z[0], shape=(members, 1, z.shape[1])))[:, len(z) :].mean(0)

    def learn(self, z: Array, a: Array, targets: Array, rate: float, decay: float) -> None:
        """By least squares. A robust loss would take a rare success for an outlier."""
        passes = self._room(z.shape[1], False)
        self.network.descend(passes.weight_gradient(passes.forward(z, a) - targets), rate, decay)
