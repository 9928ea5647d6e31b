"""The method that a run begins with: fixed features, unless the states are many or the user asks otherwise."""

import math
from collections.abc import Callable
from functools import partial

from koopmanrl.agents.base import Agent
from koopmanrl.agents.regulator import KoopmanLqr
from koopmanrl.agents.settings import LogControlSettings, RoundSettings
from koopmanrl.core.errors import InputError
from koopmanrl.data.actions import coded_size
from koopmanrl.data.simulator import Simulator
from koopmanrl.models.model import Model
from koopmanrl.training.identification import check_identification, is_small
from koopmanrl.training.loop import Method, TrainingLoop
from koopmanrl.training.online.state import MOST_ACTIONS, MOST_STATES
from koopmanrl.training.replay import Replay
from koopmanrl.training.rounds.log_source import LogSource
from koopmanrl.training.rounds.many_states import ROWS_PER_VARIABLE, ManyStateSource
from koopmanrl.training.rounds.method import FixedFeatures
from koopmanrl.training.rounds.simulator_source import SimulatorSource, first_paths
from koopmanrl.training.user_code import UserCode


def loop_on_logs(settings: LogControlSettings, code: UserCode, agent: Agent) -> TrainingLoop:
    if settings.offline:
        raise InputError("only sakc and skvi learn from a reward column. Give your agent a target or a cost.")
    if settings.outcomes or settings.next_state or settings.discrete is not None:
        raise InputError(
            "terminated, truncated, next_state and discrete go with a reward: name its column with --reward."
        )
    return TrainingLoop(FixedFeatures(settings, LogSource(settings, code), agent), None)


def loop_on_simulator(
    settings: RoundSettings,
    simulator: Simulator,
    code: UserCode,
    agent: Agent,
    online: Callable[[Replay], Method] | None = None,
) -> TrainingLoop:
    """An agent without an `online` method needs `trials` to be false."""
    earlier = code.warm_start
    replay = Replay(simulator, settings.total_timesteps, earlier.data if earlier else None)
    fallback = online and partial(online, replay)
    reason = _needs_online(settings, simulator, code)
    if reason and (settings.trials is False or not online):
        raise InputError(f"a task with {reason} needs the online learning of sakc or skvi, and trials must allow it.")
    reason = "as asked" if settings.trials else reason or (earlier.by_trials if earlier else None)
    if settings.trials is False or (is_small(simulator.state_size, simulator.action_size) and not reason):
        if code.model is None:
            _check_first_paths(settings, simulator, code)
        return TrainingLoop(FixedFeatures(settings, SimulatorSource(settings, replay, code), agent), replay, fallback)
    _check_size(settings, simulator)
    assert fallback is not None
    if reason or code.model is not None or code.state_dictionary is not None or settings.state_order is not None:
        return TrainingLoop(fallback(), replay, fallback, reason or "many states, with a given model or features")
    return TrainingLoop(
        FixedFeatures(settings, ManyStateSource(settings, replay, code), KoopmanLqr()), replay, fallback
    )


def _needs_online(settings: RoundSettings, simulator: Simulator, code: UserCode) -> str | None:
    if simulator.discrete:
        return "discrete actions"
    if (settings.history or 1) > 1 or (isinstance(code.model, Model) and code.model.history > 1):
        return "a history"
    return None


def _check_first_paths(settings: RoundSettings, simulator: Simulator, code: UserCode) -> None:
    transitions = math.prod(first_paths(settings)) + simulator.inherited
    try:
        check_identification(settings, simulator.state_size, simulator.action_size, transitions, code.state_dictionary)
    except InputError as error:
        if transitions < settings.num_paths * settings.num_steps_per_path:
            raise InputError(f"{error} The paths are capped by total_timesteps.") from None
        raise


def _check_size(settings: RoundSettings, simulator: Simulator) -> None:
    n = simulator.state_size
    m = coded_size(simulator.coding)
    if n > MOST_STATES or m > MOST_ACTIONS:
        raise InputError(
            f"the limit is {MOST_STATES} states and {MOST_ACTIONS} actions, and this environment has {n:,} and {m:,}. "
            "Keep fewer, with gymnasium.wrappers.TransformObservation or TransformAction: a field on a coarser grid."
        )
    if settings.total_timesteps + simulator.inherited < (least := 2 * ROWS_PER_VARIABLE * (n + m)):
        raise InputError(
            f"{settings.total_timesteps:,} steps are too few for {n} states and {m} actions: "
            f"raise total_timesteps to at least {least}."
        )
