"""The settings of the soft actor-critic."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting
from koopmanrl.core.settings import ActorSettings

_TWIN = ("critic", "networks")


@dataclass(frozen=True)
class SacSettings(ActorSettings):
    batch_size: int = setting(256, "states in each update", least=1, most=65_536)
    alpha: float = setting(0.2, "the temperature, when it is not tuned", least=0)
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
