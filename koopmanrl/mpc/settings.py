"""The settings of predictive control."""

from dataclasses import dataclass, replace

from koopmanrl.agents.settings import LogTaskSettings, TensorSettings
from koopmanrl.core.fields import COLUMN, setting
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.models.settings import LINEAR


@dataclass(frozen=True)
class MpcSettings(LogTaskSettings, TensorSettings, AgentSettings):
    disturbance: tuple[str, ...] = setting(
        (), "with data: columns that act on the system, and are measured but not set", what=COLUMN
    )
    state_low: tuple[float, ...] = setting((), "a soft lower limit on each state, or -inf", unbounded=True)
    state_high: tuple[float, ...] = setting((), "a soft upper limit on each state, or inf", unbounded=True)
    action_rate: tuple[float, ...] = setting((), "the largest change of each action in a step", above=0, unbounded=True)
    safe_action: tuple[float, ...] = setting((), "the actions to give while a sensor is dead, unplugged or frozen")
    sensor_interval: tuple[int, ...] = setting(
        (), "for each state, the usual steps from one reading to the next, with NaN between", least=1, most=10**5
    )
    state_weights: tuple[float, ...] | None = setting(
        None,
        "with data: the price of each squared error; at 0 a state floats within its limits "
        "(auto: one over the state's variance in the logs)",
        least=0,
    )
    action_weights: tuple[float, ...] | None = setting(
        None, "with data: the price of each action's squared departure from the steady one (auto: none)", least=0
    )
    move_weights: tuple[float, ...] | None = setting(
        None, "the price of each action's squared change in a step (auto: tuned, or none on an environment)", least=0
    )
    horizon: int | None = setting(
        None, "steps that a plan looks beyond the dead time (auto: tuned)", least=1, most=1000
    )
    moves: int | None = setting(
        12, "steps at which a plan is free (auto: from logs, as few as will do)", least=1, most=50
    )
    linear: bool = setting(False, f"with data: {LINEAR}")
    jitter: float = setting(
        0.0035, "with data: the share of its range by which noise may move an action in a step", above=0, most=1
    )
    num_rounds: int = setting(4, "on an environment: most rounds of gathering data and refitting", least=1)
    num_starts: int = setting(100, "on an environment: resets that show where episodes begin", least=0, most=10**5)

    @property
    def columns(self) -> LogSettings:
        """To the model, a measured disturbance is one more action."""
        return replace(self, action=self.action + self.disturbance)
