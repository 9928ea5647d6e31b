"""Settings that the method of a default agent does not read. They are refused, or named in a warning."""

from collections.abc import Iterable
from typing import Any

from koopmanrl.core.settings import AgentSettings, imagines

_OF_ALL = ("total_timesteps", "trials", "critic", "backup")
_OF_THE_TENSOR = ("state_order", "action_order", "regressor", "regressor_setting")
_ONLINE_ALONE = ("trial_updates", "without")
_ONLINE = (*_OF_ALL, *_OF_THE_TENSOR, *_ONLINE_ALONE, "gamma", "alpha")
_OF_THE_ACTOR = ("hidden_size", "policy_lr", "batch_size")

# Each in the words of a message.
ONLINE = "online learning"
ROUNDS = "rounds on fixed features"
REGULATOR = "the regulator of many states"


def method_of(facts: dict[str, Any]) -> str:
    if facts.get("by_trials"):
        return ONLINE
    return REGULATOR if "directions" in facts.get("model", ()) else ROUNDS


def idle_settings(names: Iterable[str], settings: AgentSettings, method: str) -> list[str]:
    """Those of the names that can have no effect on it."""
    values = vars(settings)
    if not imagines(values):
        return []
    if method == ROUNDS:
        return [name for name in names if name in (*_ONLINE_ALONE, "cuda")]
    read: tuple[str, ...] = (*_OF_ALL, "num_rounds", "num_starts")
    if method == ONLINE:
        read = (*_ONLINE, *_OF_THE_ACTOR) if "critic" in values else _ONLINE
        read += ("lstsq_driver",) * (values["regressor"] != "ridge")
        read += ("num_starts",) * (not values["trials"] or values["num_starts"] == 0)  # the rounds before it read that
    return [name for name in names if name not in read]
