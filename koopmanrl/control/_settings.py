"""The groups of settings that agents share.

A field's default is the published, untuned behaviour, and what a `config.json` that lacks the field means. It must
never change: better values belong in the `default` preset.
"""

from dataclasses import dataclass
from pathlib import Path

from koopmanrl._core.choices import DRIVERS, REGRESSORS
from koopmanrl._core.fields import fields_of, setting
from koopmanrl.data._log_settings import LogSettings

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

    @property
    def logs(self) -> tuple[str, ...]:
        """The logs that stand in for an environment, if any."""
        return ()

    @property
    def source(self) -> str:
        """What the run learns from, by name."""
        return Path(self.logs[0]).name if self.logs else self.env_id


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
    gamma: float | None = setting(0.99, "discount per step (auto: from the episode length)", above=0, most=1)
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


_IMAGINED = ("critic or backup", "imagined")


@dataclass(frozen=True)
class ImaginationSettings(TensorSettings):
    """How the default SKVI and SAKC learn inside the tensor. The published algorithms read none of these."""

    num_rounds: int = setting(6, "most rounds of gathering data, refitting and improving", least=1, only=_IMAGINED)
    round_iterations: int = setting(6, "fits of the value in a round", least=1, only=_IMAGINED)
    tolerance: float = setting(
        1e-4, "stop once a round gains less than this share of the cost", least=0, only=_IMAGINED
    )
    num_starts: int = setting(
        1000, "resets, with no step, that show where episodes begin", least=0, most=10**5, only=_IMAGINED
    )
    scale_states: bool = setting(True, "centre states on the cheapest one, and scale them", only=_IMAGINED)
    on_policy_data: bool = setting(True, "refit the tensor on the policy's own paths", only=_IMAGINED)
    prune_terms: bool = setting(
        False, "under noise, drop the insignificant terms of a tensor fitted by automatic ridge", only=_IMAGINED
    )
    linear_start: bool = setting(True, "start from the regulator of the linearised tensor, if better", only=_IMAGINED)
    local_features: int = setting(
        150, "most Gaussians in the value, beside quadratics", least=0, most=2000, only=_IMAGINED
    )
    local_width: float = setting(1.0, "their width, over the spacing of their centres", above=0, only=_IMAGINED)
    return_steps: int = setting(100, "imagined steps in each target of the value", least=1, most=5000, only=_IMAGINED)
    slope_weight: float = setting(
        3.0, "weight of the value's slopes in its fit, beside its levels", least=0, only=_IMAGINED
    )
    keep_best: bool = setting(True, "keep the iterate that the model judges best, not the last", only=_IMAGINED)


@dataclass(frozen=True)
class RoundSettings(ImaginationSettings, AgentSettings):
    pass


@dataclass(frozen=True)
class LogControlSettings(LogSettings, RoundSettings):
    data: tuple[str, ...] = setting((), "logs to learn from, in place of an environment")
    target: tuple[float, ...] = setting((), "with data: the state to hold")
    action_low: tuple[float, ...] = setting((), "with data: the least value of each action")
    action_high: tuple[float, ...] = setting((), "with data: the greatest")
    state_weights: tuple[float, ...] = setting((1.0,), "with data: the price of each squared error", least=0)
    action_weights: tuple[float, ...] = setting((1.0,), "with data: the price of each squared action", least=0)
    history: int | None = setting(None, "with data: states that the policy reads (auto: as `fit` chooses)", least=1)
    episode_steps: int = setting(1000, "with data: steps over which the cost is predicted", least=2, most=10**7)

    @property
    def logs(self) -> tuple[str, ...]:
        return self.data


LOG_FIELDS = tuple(name for name in fields_of(LogControlSettings) if name not in fields_of(RoundSettings))


def discount(gamma: float | None, horizon: float) -> float:
    return 1 - 1 / max(horizon, 10) if gamma is None else gamma
