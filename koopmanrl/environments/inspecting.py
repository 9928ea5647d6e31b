"""What an environment object says of how it was made: its wrappers, its time limit, and the settings that make it."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from koopmanrl.core.errors import InputError
from koopmanrl.core.keywords import Keywords
from koopmanrl.environments import BENCHMARKS, LinearSystem
from koopmanrl.environments.base import System

_TRANSPARENT_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit)


def wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def may_alter(layer: gymnasium.Env) -> bool:
    return type(layer) not in _TRANSPARENT_WRAPPERS


def require_fixed_units(env: gymnasium.Env) -> None:
    for layer in wrappers(env):
        if {"obs_rms", "return_rms"} & vars(layer).keys() and getattr(layer, "update_running_mean", True):
            raise InputError(
                f"the wrapper {type(layer).__name__} changes its units as it goes, so a model's earlier steps would be "
                "wrong, and a policy would not suit a new wrapper. Leave it out: this agent scales states and rewards "
                "itself. Or fix its units first, with update_running_mean = False."
            )


def time_limit(env: gymnasium.Env) -> int | None:
    # Gymnasium has no public name for the limit of an environment that was not registered.
    limits = [each._max_episode_steps for each in wrappers(env) if isinstance(each, TimeLimit)]  # noqa: SLF001
    # Nor has dm_control, whose limit shimmy does not declare. Finding it out would take an episode of random actions.
    of_dm_control: float = getattr(getattr(env.unwrapped, "_env", None), "_step_limit", math.inf)
    if (limit := min([of_dm_control, *limits])) < math.inf:
        return math.ceil(limit)
    return env.unwrapped.episode_steps if isinstance(env.unwrapped, System) else None


def settings_that_make(env: gymnasium.Env, with_module: bool = False) -> tuple[dict[str, Any], bool]:
    """Those of `EnvironmentSettings`, and whether they make this very environment or only name it.

    `with_module` names the module of its class in the id, so that another process can find it.
    """
    inner = env.unwrapped
    limit = time_limit(env)
    plain = not any(map(may_alter, wrappers(env)))
    settings: dict[str, Any] = {"env_id": inner.spec.id if inner.spec else type(inner).__name__, "env_kwargs": {}}
    keywords = inner.spec.kwargs if inner.spec else {}
    # A benchmark gets its tuned settings, however it was made.
    if plain and isinstance(inner, System) and type(inner) in BENCHMARKS.values():
        settings["env_id"] = f"{type(inner).__name__}-v0"
        keywords = {}
        if isinstance(inner, LinearSystem):
            settings["system_seed"] = inner.system_seed
        elif inner.dt != type(inner)().dt:
            keywords = {"dt": inner.dt}
    elif inner.spec is None:
        plain = False
    if not plain or (registered := gymnasium.registry.get(settings["env_id"])) is None:
        return settings, False
    try:
        own = {name: value for name, value in keywords.items() if repr(value) != repr(registered.kwargs.get(name, ...))}
        settings["env_kwargs"] = Keywords.read("env_kwargs", own)
    except InputError:
        return settings, False
    settings["max_episode_steps"] = None if limit == registered.max_episode_steps else limit
    module = type(inner).__module__
    if with_module and module.partition(".")[0] not in ("gymnasium", "koopmanrl"):
        if module == "__main__":
            return settings, False
        settings["env_id"] = f"{module}:{settings['env_id']}"
    return settings, limit is not None or registered.max_episode_steps is None
