"""Settings that the method of a default agent does not read. They are refused, or named in a warning."""

from collections.abc import Iterable
from typing import Any

from koopmanrl.core.fields import fields_of
from koopmanrl.core.settings import AgentSettings, imagines

_OF_ALL = ("total_timesteps", "trials", "history", "critic", "backup")
_OF_THE_TENSOR = ("state_order", "action_order", "regressor", "regressor_setting")
_ONLINE_ALONE = ("trial_updates", "without")
_ONLINE = (*_OF_ALL, *_OF_THE_TENSOR, *_ONLINE_ALONE, "gamma", "alpha")
_OF_EXPLORING = {"action_repeat", "short_paths", "novelty"}
_OF_THE_ACTOR = ("hidden_size", "policy_lr", "batch_size")

# Each in the words of a message.
ONLINE = "online learning"
ROUNDS = "rounds on fixed features"
OFFLINE = "offline learning"
REGULATOR = "the regulator of many states"


def method_of(facts: dict[str, Any]) -> str:
    if facts.get("by_trials"):
        return ONLINE
    if "trust" in facts.get("model", ()):
        return OFFLINE
    return REGULATOR if "directions" in facts.get("model", ()) else ROUNDS


def logs_monitoring(algorithm: str, settings: AgentSettings, summary: dict[str, Any]) -> bool:
    """Whether `returns.csv` holds the deterministic policy's episodes from one start, and not those of training."""
    in_rounds = algorithm in ("mpc", "custom") or imagines(vars(settings))
    return in_rounds and not (summary.get("trial") or summary.get("by_trials"))


def switched_off_by(settings: AgentSettings, name: str) -> str | None:
    """The setting that chooses an algorithm to which this one does not belong, if any does."""
    switches, needed = fields_of(type(settings))[name].only or ("", None)
    return next((switch for switch in switches.split(" or ") if getattr(settings, switch, needed) != needed), None)


def idle_settings(names: Iterable[str], settings: AgentSettings, method: str) -> list[str]:
    """Those of the names that can have no effect on it."""
    values = vars(settings)
    if not imagines(values):
        return []
    if method == ROUNDS:
        return [name for name in names if name in (*_ONLINE_ALONE, "cuda")]
    read: tuple[str, ...] = (*_OF_ALL, "num_rounds", "num_starts")
    if method in (ONLINE, OFFLINE):
        read = (*_ONLINE, *_OF_THE_ACTOR) if "critic" in values else _ONLINE
        read += ("lstsq_driver",) * (values["regressor"] != "ridge")
        read += ("num_starts",) * (not values["trials"] or values["num_starts"] == 0)  # the rounds before it read that
    if method == OFFLINE:
        read = tuple(set(read) - {"total_timesteps", "num_starts", "trials"})
    if set(values["without"]) & (_OF_EXPLORING if method == OFFLINE else {"behaviour"}):
        read = tuple(set(read) - {"without"})
    return [name for name in names if name not in read]
