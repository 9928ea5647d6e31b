"""Model predictive control through the tensor. Design one with `koopmanrl.train("mpc", ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.building import refuse_log_settings, require_no_environment
from koopmanrl.training.user_code import UserCode

if TYPE_CHECKING:
    from koopmanrl.data.simulator import Simulator
    from koopmanrl.training.learner import Learner


def _build(settings: MpcSettings, simulator: Simulator | None, code: UserCode) -> Learner:
    if simulator is None:
        from koopmanrl.mpc.from_logs import LogMpc

        require_no_environment(settings)
        return LogMpc(settings, code)

    from koopmanrl.mpc.from_simulator import mpc_loop

    refuse_log_settings(settings)
    return mpc_loop(settings, simulator, code)


MPC = Algorithm(
    "mpc", "Predictive control through a Koopman tensor, from logs or from an environment.", MpcSettings, _build
)
