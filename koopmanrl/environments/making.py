"""From an id as a user types it to an environment."""

import copy
import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from koopmanrl.core.errors import InputError, blame_the_environment, unknown
from koopmanrl.core.settings import EnvironmentSettings
from koopmanrl.environments import BENCHMARKS, LinearSystem


def full_id(env_id: str) -> str:
    """A benchmark may be named as `Lorenz`, `lorenz` or `Lorenz-v0`. Other ids pass unchanged."""
    for known, system in BENCHMARKS.items():
        if env_id.casefold() in (known.casefold(), system.__name__.casefold(), system.slug):
            return known
    return env_id


def same_id(first: str, second: str) -> bool:
    """Whether or not they name the module that registers the environment."""
    return first.rpartition(":")[2] == second.rpartition(":")[2]


def env_of(settings: EnvironmentSettings, dt: float | None = None, **more: Any) -> gymnasium.Env:
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    system_seed = 1 if settings.system_seed is None else settings.system_seed
    return make_env(settings.env_id, system_seed, dt, copy.deepcopy(settings.env_kwargs) | limit | more)


def make_env(
    env_id: str, system_seed: int = 1, dt: float | None = None, keywords: Mapping[str, Any] | None = None
) -> gymnasium.Env:
    """`Id-v0`, or `module:Id-v0` where importing the module registers the id."""
    module, _, name = full_id(env_id).rpartition(":")
    if module:
        if (
            module.startswith("shimmy")
            and not (keywords or {}).get("render_mode")
            and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
            and sys.platform == "linux"
        ):
            os.environ.setdefault("MUJOCO_GL", "disable")  # or dm_control looks for a screen as it is imported
        _import_from_working_folder(module)
    if name not in gymnasium.registry:
        hint = "" if module else " Your own environment is named as module:Id-v0."
        raise InputError(unknown("environment", name, gymnasium.registry) + hint)
    arguments: dict[str, Any] = {"system_seed": system_seed} if BENCHMARKS.get(name) is LinearSystem else {}
    if dt is not None:
        if BENCHMARKS.get(name) in (None, LinearSystem):
            raise InputError(f"dt can be set on the fluid flow, Lorenz and the double well, not on {name}.")
        arguments["dt"] = dt
    try:
        return gymnasium.make(name, **{"disable_env_checker": True, **arguments, **(keywords or {})})
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"cannot make the environment {env_id}: {error}") from None
    except Exception as error:
        if keywords and isinstance(error, TypeError | ValueError | AssertionError):
            cause = str(error).partition(" was raised from the environment creator")[0].rstrip(".")
            if "render_mode" in cause:
                raise InputError(f"the environment {env_id} cannot render: {cause}.") from None
            raise InputError(f"cannot make the environment {env_id} with {dict(keywords)}: {cause}.") from None
        blame_the_environment(error)
        raise


def _import_from_working_folder(module: str) -> None:
    # `python -m` looks in the working folder and an installed command does not; both should find the user's file.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(module.removesuffix(".py"))
    except (ImportError, SyntaxError, TypeError) as error:
        raise InputError(f"cannot import {module!r} from the working folder or PYTHONPATH: {error}.") from None
