"""The groups of settings that agents share.

A field's default is the published, untuned behaviour, and what a `config.json` that lacks the field means. It must
never change: better values belong in the `default` preset.
"""

from dataclasses import dataclass

from koopmanrl._core.choices import DRIVERS, REGRESSORS
from koopmanrl._core.fields import setting

PRESETS = ("default", "paper")
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class AgentSettings:
    preset: str = setting("default", "default: the best we know; paper: the published algorithm", choices=PRESETS)
    env_id: str = setting("LinearSystem-v0", "a benchmark, any Gymnasium id, or module:Id-v0")
    seed: int = setting(1, "fixes everything; -1 draws one (42 with torch_deterministic)", least=-1, most=MAX_SEED)
    system_seed: int | None = setting(None, "draws the linear system's A (auto: the seed)", least=0, most=MAX_SEED)
    total_timesteps: int = setting(
        50_000, "logged steps; for an agent that learns in rounds, the cap on all simulator steps", least=1, most=10**9
    )
    exp_name: str | None = setting(None, "part of the run folder's name (auto: the algorithm)")
    threads: int = setting(1, "size of every numerical thread pool", least=1, most=256)
    cuda: bool = setting(False, "train the networks on the GPU; least squares stays on the CPU")
    torch_deterministic: bool = setting(False, "make CUDA repeat, at some cost in speed; the CPU repeats anyway")
    checkpoint_seconds: float = setting(10.0, "time between checkpoints", least=0)


@dataclass(frozen=True)
class TensorSettings:
    num_paths: int = setting(100, "random paths that identify the tensor", least=1, most=10**7)
    num_steps_per_path: int = setting(300, "steps in each of them", least=1, most=10**7)
    state_order: int | None = setting(2, "degree of the state monomials (auto: by held-out error)", least=1, most=1000)
    action_order: int | None = setting(
        2, "degree of the action monomials (auto: by held-out error)", least=1, most=1000
    )
    regressor: str = setting("ols", "how the tensor is fitted", choices=REGRESSORS)
    regressor_setting: float | None = setting(None, "its penalty, threshold or rank (auto: by held-out error)", above=0)
    lstsq_driver: str = setting("gelsd", "LAPACK's least-squares driver", choices=DRIVERS)


@dataclass(frozen=True)
class ActorSettings(AgentSettings):
    gamma: float = setting(0.99, "discount per step", above=0, most=1)
    policy_lr: float = setting(3e-4, "the actor's learning rate", above=0)
    hidden_size: int = setting(256, "width of the two hidden layers", least=1, most=4096)
    dtype: str = setting("float32", "precision of the networks", choices=("float32", "float64"))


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
