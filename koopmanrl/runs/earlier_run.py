"""`start_from`: the data, the model and the policy that an earlier run's folder holds. That folder is only read."""

from pathlib import Path
from typing import Any

from koopmanrl.agents.settings import LIMITS
from koopmanrl.core import storage
from koopmanrl.core.checkpoint import rebuilt
from koopmanrl.core.errors import warn
from koopmanrl.core.fields import fields_of
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.journal import first_paths
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments.making import same_id
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.runs import folder as folders
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.checkpoints import stored_checkpoint
from koopmanrl.runs.loading import load_stored
from koopmanrl.runs.migration import migrated
from koopmanrl.training.warm_start import REPLAYED_PATHS, REPLAYED_STEPS, WarmStart

_SYSTEM = ("env_kwargs", "system_seed")
_GOAL = (
    *("state", "action", "disturbance", "target", "reward", "terminated", "action_low", "action_high", *LIMITS),
    *("state_weights", "action_weights", "move_weights", "steady_action", "horizon", "moves"),
)
# What was learnt under other values of these has another shape or meaning.
_SHAPE = (
    *("hidden_size", "dtype", "scale_states", "without", "history"),
    *("state_order", "action_order", "regressor", "regressor_setting"),
)
_BULK = ("source", "log", "tensor", "facts")


def warm_start_of(agent: Algorithm, settings: AgentSettings) -> WarmStart:
    assert settings.start_from is not None
    folder = Path(settings.start_from)
    config = migrated(folders.stored_config(folder))
    checkpoint = stored_checkpoint(folder / folders.CHECKPOINT)
    training = checkpoint["training"] if checkpoint else {}
    policy = policy_from_state(training["policy"]) if training else load_stored(folder)
    loop = training.get("learner", {})
    objects = {*config.get("from_python", ()), *settings.from_python}
    loop = loop.get("inner", loop)  # if that run started from another
    method = loop.get("method", {})

    data = starts = None
    if "method" in loop and loop["replay"]:
        data = Transitions.join(rebuilt(list[Transitions], loop["replay"]["parts"]))
        starts = method["source"]["starts"] if "source" in method else data.x[data.first]
    elif (folder / folders.DATA).exists():
        data = storage.load(folder / folders.DATA, {"transitions": lambda columns: Transitions(**columns)})
        starts = data.x[data.first]
    if data is None and not settings.logs:
        warn(f"{folder} keeps no steps of an environment, so only its policy is taken over.")
    alike = config["algorithm"] == agent.name and _same(_SHAPE, config, settings) and objects <= {"env", "cost"}
    same_system = same_id(config["env_id"], settings.env_id) and _same(_SYSTEM, config, settings)
    return WarmStart(
        policy,
        data,
        starts,
        first_paths(folder / folders.STEPS, len(policy.low), REPLAYED_PATHS, REPLAYED_STEPS),
        {name: part for name, part in method.items() if name not in _BULK} if alike else {},
        loop.get("online_because"),
        training.get("episode_steps"),
        same_system,
        "cost" not in objects,
        _same(_GOAL, config, settings),
    )


def _same(names: tuple[str, ...], config: dict[str, Any], settings: AgentSettings) -> bool:
    def stored(name: str) -> Any:
        value = config.get(name)
        return fields[name].default if value is None and not fields[name].optional else value

    fields = fields_of(type(settings))
    return all(fields[name].check(stored(name)) == getattr(settings, name) for name in names if name in fields)
