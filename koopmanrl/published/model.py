"""What a soft actor-critic learns, and the batches that it learns from."""

from typing import Literal, NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.policies.layers import initial_parameters
from koopmanrl.published.adam import Parameters
from koopmanrl.published.settings import SacSettings, ValueSacSettings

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
    """The parameters in groups, each with its own Adam, and the target, which is the Polyak average of one group."""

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
        self.settings = settings
        self.kind = kind
        dtype = settings.dtype
        self.actions = Standardiser(actions.centre.astype(dtype), actions.scale.astype(dtype))
        m = len(actions.scale)
        hidden = settings.hidden_size
        # Of the networks in each group.
        self.shapes = {"actor": [(n, hidden, 2 * m)], "critics": [(n + m, hidden, 1)] * 2}
        if kind == "network":
            self.shapes["value"] = [(n, hidden, 1)]
        start = {
            name: np.concatenate([initial_parameters(*shape, rng) for shape in shapes])
            for name, shapes in self.shapes.items()
        }
        start["log_alpha"] = np.zeros(1)
        if kind == "koopman":
            start["value"] = np.zeros(features)
        self.groups = {name: Parameters.of(values.astype(dtype)) for name, values in start.items()}
        self.rates = {"actor": settings.policy_lr, "critics": settings.q_lr, "log_alpha": settings.alpha_lr}
        if isinstance(settings, ValueSacSettings):
            self.rates["value"] = settings.v_lr
        self.followed = "critics" if kind == "critics" else "value"
        self.target = self.groups[self.followed].values.copy()
