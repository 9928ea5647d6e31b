"""SAKC as published: value-based SAC whose value is wᵀφ(x) and whose critic target goes through the tensor."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.simulator import Simulator
from koopmanrl.learning.identification import identify, published_dictionaries
from koopmanrl.learning.learner import Report
from koopmanrl.learning.sac_learner import SacLearner
from koopmanrl.policies.base import Value
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings


class PublishedSakc(SacLearner):
    _settings: SakcSettings

    def __init__(self, settings: SakcSettings, simulator: Simulator) -> None:
        self._phi, _ = published_dictionaries(settings, simulator)
        super().__init__(settings, simulator, "koopman", self._phi.size(simulator.state_size))

    def advance(self) -> Report:
        if self.tensor is None:
            self.tensor, data = identify(self._settings, self._simulator, self._settings.seed)
            self.env_steps += len(data)
        return super().advance()

    def _value_inputs(self, x: Array, u: Array, x_next: Array) -> tuple[Array, Array]:
        assert self.tensor is not None
        features = self._phi(x)
        return features, self.tensor.K @ self.tensor.action_dictionary(u) @ features

    def _value(self) -> Value:
        # w is a reward-to-go.
        return Value(self._phi, -self._model.groups["value"].values.astype(np.float64))
