"""The algorithm of a user's own `Agent`, which runs in the same rounds as the default agents."""

from koopmanrl.agents.settings import LogControlSettings
from koopmanrl.core.errors import InputError
from koopmanrl.data.simulator import Simulator
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.building import refuse_log_settings, require_no_environment
from koopmanrl.training.choosing import loop_on_logs, loop_on_simulator
from koopmanrl.training.learner import Learner
from koopmanrl.training.user_code import UserCode

_UNREAD = (
    *("preset", "trials", "trial_updates", "without", "round_iterations", "tolerance", "linear_start"),
    *("local_features", "local_width", "return_steps", "slope_weight", "keep_best"),
)


def _build(settings: LogControlSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if code.agent is None:
        raise InputError("'custom' stands for an agent of your own. Pass that koopmanrl.Agent in place of the name.")
    if idle := [name for name in _UNREAD if getattr(settings, name) != getattr(LogControlSettings, name)]:
        raise InputError(f"{', '.join(idle)} can have no effect on an agent of your own. Leave that out.")
    if simulator is None:
        require_no_environment(settings)
        return loop_on_logs(settings, code, code.agent)
    refuse_log_settings(settings)
    return loop_on_simulator(settings, simulator, code, code.agent)


CUSTOM = Algorithm("custom", "An agent of your own.", LogControlSettings, _build)
