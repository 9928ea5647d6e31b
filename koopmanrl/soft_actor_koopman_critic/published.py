"""SAKC as published: value-based SAC whose value is wᵀφ(x) and whose critic target goes through the tensor."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.learning.identification import agent_dictionaries, identify
from koopmanrl.learning.learner import Report
from koopmanrl.learning.sac_learner import SacLearner
from koopmanrl.policies.base import Value
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings


class PublishedSakc(SacLearner):
    _settings: SakcSettings

    def __init__(self, settings: SakcSettings, simulator: Simulator, dictionary: Dictionary | None = None) -> None:
        self._dictionary = dictionary
        phi, _ = agent_dictionaries(settings, simulator, dictionary)
        super().__init__(settings, simulator, "koopman", phi.size(simulator.state_size))

    def advance(self) -> Report:
        if self.tensor is None:
            self.tensor, data = identify(self._settings, self._simulator, self._settings.seed, self._dictionary)
            self.env_steps += len(data)
        return super().advance()

    def _value_inputs(self, x: Array, u: Array, x_next: Array) -> tuple[Array, Array]:
        assert self.tensor is not None
        features = self.tensor.state_dictionary(x)
        return features, self.tensor.K @ self.tensor.action_dictionary(u) @ features

    def _value(self) -> Value:
        assert self.tensor is not None
        # w is a reward-to-go.
        return Value(self.tensor.state_dictionary, -self._model.groups["value"].values.astype(np.float64))
