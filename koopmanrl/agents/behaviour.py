"""The policy that made a log, and how far a new one may depart from it where no simulator can correct the critic."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.networks.fitting import Examples, fit_network
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation

_FREEDOM = 0.07  # of the actions' variance, with a perfect model and a deterministic behaviour
_LEAST_TRUST = 0.4
_HIDDEN = (128, 64)
_RATE = 0.005
_DECAY = 0.03
_ERROR_RATE = 0.3  # at which the held-out error follows each round's
_WEIGHT_RATE = 0.01  # of its logarithm, for each update of the actor
_WEIGHTS = (1e-4, 1e4)


@checkpointed
class Behaviour:
    """The mean logged action μ(z), and a Lagrange multiplier that holds the mean of ‖π(z) − μ(z)‖² to `allowed`.

    Only the part of the actions that the state does not explain shows what other actions would do. So the allowance
    grows with that part, without limit after random actions, and with the trust in the model.
    """

    _network: Network
    unexplained: float = 0.0  # share of the actions' variance, on rows that the network had not learnt from
    allowed: float = 0.0
    weight: float = 1.0

    def __init__(self, n: int, m: int, rng: np.random.Generator) -> None:
        self._network = Network((n, *_HIDDEN, m), Activation(3.0), rng)

    def fit(self, data: ScaledTransitions, new: int, trust: float, rates: Array, rng: np.random.Generator) -> None:
        """The last rows are `new`. `rates` has a share of the learning rate for each gradient step."""
        variance = float(data.u.var(axis=0).sum())
        if 0 < new < len(data):
            error = np.square(self._network(data.x[-new:])[0] - data.u[-new:]).sum(axis=1).mean()
            share = min(0.999, float(error) / variance)
            self.unexplained += (_ERROR_RATE if self.unexplained else 1) * (share - self.unexplained)
            self.allowed = _FREEDOM * variance * max(trust, _LEAST_TRUST) ** 3 / (1 - self.unexplained) ** 2
        fit_network(self._network, Examples(data.x, data.u, np.subtract), _RATE * rates, _DECAY, rng)

    def penalty_gradient(self, z: Array, a: Array) -> Array:
        """In the policy's mean actions a (m, batch) at the states z (n, batch). The multiplier takes a step too."""
        departure = a - self._network(z.T)[0].T
        too_far = np.square(departure).sum(axis=0).mean() > self.allowed
        self.weight = float(np.clip(self.weight * np.exp(_WEIGHT_RATE if too_far else -_WEIGHT_RATE), *_WEIGHTS))
        return 2 * self.weight * departure
