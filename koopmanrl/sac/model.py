"""What a soft actor-critic learns, and the batches that it learns from."""

from typing import Literal, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.policies.layers import initial_parameters
from koopmanrl.sac.adam import Parameters
from koopmanrl.sac.settings import SacSettings, ValueSacSettings

# What the critics' target reads at the next state: w̄ᵀKᵘφ(x), a target value network, or target critics.
ValueKind = Literal["koopman", "network", "critics"]


class Batch(NamedTuple):
    x: Array  # (rows, n)
    u: Array  # (rows, m)
    reward: Array  # (rows,)
    alive: Array  # (rows,): 0 after a true termination
    now: Array  # what the value reads: φ(x), or x
    then: Array  # what the target reads: Kᵘφ(x), or x′


@checkpointed
class SacModel:
    """The parameters in groups, each with its own Adam, and the slowly following copy of one group."""

    groups: dict[str, Parameters]
    target: Array

    def __init__(
        self,
        settings: SacSettings,
        kind: ValueKind,
        n: int,
        actions: Standardiser,
        features: int,
        rng: np.random.Generator,
    ) -> None:
        assert settings.gamma is not None
        self.gamma = settings.gamma
        self.settings, self.kind, dtype = settings, kind, np.dtype(settings.dtype)
        self.actions = Standardiser(actions.centre.astype(dtype), actions.scale.astype(dtype))
        m, hidden = len(actions.scale), settings.hidden_size
        self.actor_shape, self.critic_shape, self.value_shape = (n, hidden, 2 * m), (n + m, hidden, 1), (n, hidden, 1)
        start = {
            "actor": initial_parameters(*self.actor_shape, rng),
            "critics": np.concatenate([initial_parameters(*self.critic_shape, rng) for _ in range(2)]),
            "log_alpha": np.zeros(1),
        }
        self.rates = {"actor": settings.policy_lr, "critics": settings.q_lr, "log_alpha": settings.alpha_lr}
        if kind != "critics":
            assert isinstance(settings, ValueSacSettings)
            start["value"] = np.zeros(features) if kind == "koopman" else initial_parameters(*self.value_shape, rng)
            self.rates["value"] = settings.v_lr
        self.groups = {name: Parameters.of(values.astype(dtype)) for name, values in start.items()}
        self.followed = "critics" if kind == "critics" else "value"
        self.target = self.groups[self.followed].values.copy()
