"""The settings of the agents that learn in rounds."""

from dataclasses import dataclass

from koopmanrl.core.choices import DRIVERS, REGRESSORS
from koopmanrl.core.fields import fields_of, setting
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.logs.settings import LogSettings, RewardSettings
from koopmanrl.models.settings import DEAD_TIME, LATENT_STATES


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


MOST_STARTS = 1000  # unless more are asked for
ONLINE_PARTS = (
    *("koopman_backup", "residuals", "twin_critics", "normalisation", "soap"),
    *("averaging", "action_repeat", "short_paths", "novelty", "behaviour"),
)
_HISTORY = "observations in a row that make up the state (auto: chosen from the steps)"
_IMAGINED = ("critic or backup", "imagined")


@dataclass(frozen=True)
class ImaginationSettings(TensorSettings):
    """How the default SKVI and SAKC learn inside the tensor. The published algorithms read none of these."""

    num_rounds: int = setting(6, "most rounds of gathering data, refitting and improving", least=1, only=_IMAGINED)
    round_iterations: int = setting(6, "fits of the value in a round", least=1, only=_IMAGINED)
    tolerance: float = setting(
        1e-4, "stop once a round gains less than this share of the cost", least=0, only=_IMAGINED
    )
    num_starts: int | None = setting(
        MOST_STARTS,
        "resets, with no step, that show where episodes begin (auto: in proportion to the steps)",
        least=0,
        most=10**5,
        only=_IMAGINED,
    )
    scale_states: bool = setting(True, "centre states on the cheapest one, and scale them", only=_IMAGINED)
    on_policy_data: bool = setting(True, "refit the tensor on the policy's own paths", only=_IMAGINED)
    prune_terms: bool = setting(
        False,
        "on a noisy simulator, drop the insignificant terms of a tensor fitted by automatic ridge",
        only=_IMAGINED,
    )
    linear_start: bool = setting(True, "start from the regulator of the linearised tensor, if better", only=_IMAGINED)
    local_features: int = setting(
        150, "most Gaussians in the value, beside quadratics", least=0, most=2000, only=_IMAGINED
    )
    local_width: float = setting(1.0, "their width, over the spacing of their centres", above=0, only=_IMAGINED)
    return_steps: int | None = setting(
        100,
        "imagined steps in each target of the value (auto: from the episode length)",
        least=1,
        most=5000,
        only=_IMAGINED,
    )
    slope_weight: float = setting(
        3.0, "weight of the value's slopes in its fit, beside its levels", least=0, only=_IMAGINED
    )
    keep_best: bool = setting(True, "keep the iterate that the model judges best, not the last", only=_IMAGINED)
    trials: bool | None = setting(
        False, "learn online, with learnt features and real backups (auto: if the task needs it)", only=_IMAGINED
    )
    trial_updates: float = setting(
        0.2, "online: updates of the policy for each real step", above=0, most=100, only=_IMAGINED
    )
    without: tuple[str, ...] = setting((), "online: parts to switch off", choices=ONLINE_PARTS, only=_IMAGINED)


@dataclass(frozen=True)
class RoundSettings(ImaginationSettings, AgentSettings):
    history: int | None = setting(None, _HISTORY, least=1)


@dataclass(frozen=True)
class LogTaskSettings(LogSettings):
    """What every controller from logs is told."""

    data: tuple[str, ...] = setting((), "logs to learn from, in place of an environment", what="LOG")
    target: tuple[float, ...] = setting((), "with data: the state to hold")
    action_low: tuple[float, ...] = setting((), "with data: the least value of each action")
    action_high: tuple[float, ...] = setting((), "with data: the greatest")
    history: int | None = setting(None, _HISTORY, least=1)
    dead_time: tuple[int, ...] | None = setting(None, f"with data: {DEAD_TIME}", least=0, most=1000)
    latent_states: int | None = setting(None, f"with data: {LATENT_STATES}", least=0, most=32)

    @property
    def logs(self) -> tuple[str, ...]:
        return self.data

    @property
    def columns(self) -> LogSettings:
        """What is read of each log."""
        return self


@dataclass(frozen=True)
class LogControlSettings(LogTaskSettings, RewardSettings, RoundSettings):
    state_weights: tuple[float, ...] = setting((1.0,), "with data: the price of each squared error", least=0)
    action_weights: tuple[float, ...] = setting(
        (1.0,), "with data: the price of each action's squared departure", least=0
    )
    steady_action: bool = setting(
        False, "with data: price an action's departure from the one that holds the target, and not from zero"
    )
    episode_steps: int = setting(1000, "with data: steps over which the cost is predicted", least=2, most=10**7)
    discrete: bool | None = setting(
        None, "with a reward: whether the actions are choices between whole numbers (auto: if the log looks so)"
    )

    @property
    def offline(self) -> bool:
        return self.reward is not None

    @property
    def columns(self) -> LogSettings:
        return self.with_outcomes


LIMITS = ("state_low", "state_high", "action_rate", "safe_action", "sensor_interval")
LOG_FIELDS = (
    *fields_of(LogTaskSettings),
    "disturbance",
    "state_weights",
    "action_weights",
    "episode_steps",
    *("reward", "terminated", "truncated", "next_state", "discrete"),
    "jitter",
    "linear",
)
