"""The settings of the published algorithms, which the default agents extend."""

from dataclasses import dataclass

from koopmanrl.agents.settings import LogControlSettings
from koopmanrl.core.fields import setting
from koopmanrl.core.settings import ActorSettings

_TWIN = ("critic", "networks")
_ONE_STEP = ("backup", "one_step")


@dataclass(frozen=True)
class SacSettings(ActorSettings):
    batch_size: int = setting(256, "states in each update", least=1, most=65_536)
    alpha: float = setting(0.2, "the temperature, if it is not tuned; the default SAKC's first one", least=0)
    autotune: bool = setting(True, "tune the temperature, starting from 1", only=_TWIN)
    alpha_lr: float = setting(1e-3, "the temperature's learning rate", above=0, only=_TWIN)
    q_lr: float = setting(1e-3, "the twin critics' learning rate", above=0, only=_TWIN)
    learning_starts: int = setting(5000, "uniformly random steps before the first update", least=0, only=_TWIN)
    buffer_size: int = setting(1_000_000, "transitions that the replay buffer holds", least=1, only=_TWIN)
    policy_frequency: int = setting(2, "every so many steps, as many actor updates", least=1, most=1000, only=_TWIN)
    tau: float = setting(0.005, "how fast the target follows", above=0, most=1, only=_TWIN)


@dataclass(frozen=True)
class ValueSacSettings(SacSettings):
    v_lr: float = setting(1e-3, "the value function's learning rate", above=0, only=_TWIN)


@dataclass(frozen=True)
class KoopmanSacSettings(LogControlSettings, ValueSacSettings):
    """Those of value-based SAC, and those of the tensor."""


@dataclass(frozen=True)
class ValueIterationSettings(LogControlSettings):
    gamma: float | None = setting(
        0.99, "discount per step; one_step raises it to the power dt (auto: from the episode length)", above=0, most=1
    )
    alpha: float = setting(1.0, "the temperature; with imagined returns, relative to the typical cost", above=0)
    num_actions: int = setting(101, "points of the grid along each action", least=2, most=100_000)
    refine_actions: bool = setting(False, "let the deterministic action lie between grid points")
    batch_size: int = setting(16_384, "states in each fit of the value", least=2)
    num_training_epochs: int = setting(150, "most fits of the value", least=1, only=_ONE_STEP)
    bellman_tolerance: float = setting(0.01, "stop at this mean squared Bellman error", least=0, only=_ONE_STEP)
