"""The reward and the chance of termination of a step, learnt from the real ones."""

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import expit

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import some
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.networks.fitting import Examples, fit_network, huber_gradient
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Activation

_HIDDEN = (64, 64)
_ACTIVATION = Activation(3.0)
_RATE = 0.005
_DECAY = 0.03
_FIRST_LOGIT = -5.0  # terminations are rare
_MOST_ENDS = 2000  # that are remembered


def logistic_gradient(outputs: Array, targets: Array) -> Array:
    """Of the cross-entropy, for outputs that are logits."""
    return expit(outputs) - targets


@checkpointed
class RewardModel:
    """The reward is read from the next state, the action and the change of state; a termination from the next state.

    The last step of a terminated episode often has a bonus or a penalty, which no smooth function would follow. It is
    that of the nearest recorded end, so that a goal is told from a crash.
    """

    _reward: Network
    _termination: Network
    _step_size: Array
    _centre: float
    _scale: float
    _ends: Array
    _final_rewards: Array

    def __init__(self, n: int, m: int, rng: np.random.Generator) -> None:
        self._reward = Network((2 * n + m, *_HIDDEN, 1), _ACTIVATION, rng)
        self._termination = Network((n, *_HIDDEN, 1), _ACTIVATION, rng)
        self._termination.weights.last[..., 0] = _FIRST_LOGIT
        self._step_size = np.ones(n, np.float32)
        self._centre = 0.0
        self._scale = 1.0
        self._ends = np.empty((0, n), np.float32)
        self._final_rewards = np.empty(0, np.float32)

    def fit(self, data: ScaledTransitions, rewards: Array, new: int, rates: Array, rng: np.random.Generator) -> None:
        """The last rows are `new`. `rates` has a share of the learning rate for each gradient step."""
        ended = data.original.terminated
        ordinary = ~ended | ended.all()
        self._step_size = data.step_size
        self._centre = float(rewards[ordinary].mean())
        self._scale = float(rewards[ordinary].std()) or 1.0
        inputs = self._inputs(data.x, data.u, data.x_next)
        targets = (rewards[ordinary, None] - self._centre) / self._scale
        examples = Examples(inputs[ordinary], targets, huber_gradient, new=new)
        fit_network(self._reward, examples, _RATE * rates, _DECAY, rng)
        if ended.any():
            examples = Examples(data.x_next, ended[:, None], logistic_gradient, new=new)
            fit_network(self._termination, examples, 2 * _RATE * rates[::2], _DECAY, rng)
            last = some(np.flatnonzero(ended), _MOST_ENDS)
            self._ends = data.x_next[last]
            self._final_rewards = rewards[last] - self.reward(data.x[last], data.u[last], self._ends)

    def _inputs(self, z: Array, a: Array, z_next: Array) -> Array:
        return np.hstack([z_next, a, (z_next - z) / self._step_size])

    def reward(self, z: Array, a: Array, z_next: Array) -> Array:
        """Without that of a termination."""
        return self._centre + self._scale * self._reward(self._inputs(z, a, z_next))[0, :, 0]

    def termination(self, z_next: Array) -> tuple[Array, Array]:
        """Its chance, and the reward that it would add."""
        if not len(self._ends):
            return (np.zeros(len(z_next), np.float32),) * 2
        return expit(self._termination(z_next)[0, :, 0]), self._final_rewards[vq(z_next, self._ends)[0]]
