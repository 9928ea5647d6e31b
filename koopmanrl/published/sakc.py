"""SAKC as published: value-based SAC whose value is wᵀφ(x) and whose critic target goes through the tensor."""

from functools import partial

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.policies.base import Value
from koopmanrl.published.sac import SacLearner
from koopmanrl.published.settings import KoopmanSacSettings
from koopmanrl.training.identification import agent_dictionaries, identify
from koopmanrl.training.learner import Report


@checkpointed
class PublishedSakc(SacLearner):
    tensor: KoopmanTensor | None = None

    def __init__(
        self, settings: KoopmanSacSettings, simulator: Simulator, dictionary: Dictionary | None = None
    ) -> None:
        self._identify = partial(identify, settings, simulator, settings.seed, dictionary)
        phi, _ = agent_dictionaries(settings, simulator, dictionary)
        super().__init__(settings, simulator, "koopman", phi.size(simulator.state_size))

    def advance(self) -> Report:
        if self.tensor is None:
            self.tensor, data = self._identify()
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

    def fitted_tensor(self) -> KoopmanTensor | None:
        return self.tensor
