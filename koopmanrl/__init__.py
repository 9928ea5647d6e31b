"""Koopman-assisted reinforcement learning. Importing the package registers its four Gymnasium environments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from koopmanrl import environments as environments
from koopmanrl.core.errors import DivergedError, InputError, KoopmanWarning
from koopmanrl.core.version import VERSION as __version__

if TYPE_CHECKING:
    import gymnasium

    from koopmanrl.koopman_tensor import Dictionary
    from koopmanrl.models.model import Model as ForecastModel
    from koopmanrl.policies.base import Policy
    from koopmanrl.policies.predictive.status import Status
    from koopmanrl.runs.calling import Report, Result

__all__ = [
    "DivergedError",
    "ForecastModel",
    "InputError",
    "KoopmanWarning",
    "Policy",
    "Result",
    "Status",
    "__version__",
    "fit",
    "load",
    "train",
]

# Imported on first use, so that `koopmanrl --help` does not wait for them.
_CLASSES = {
    "ForecastModel": ("koopmanrl.models.model", "Model"),
    "Policy": ("koopmanrl.policies.base", "Policy"),
    "Result": ("koopmanrl.runs.calling", "Result"),
    "Status": ("koopmanrl.policies.predictive.status", "Status"),
}


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module 'koopmanrl' has no attribute {name!r}")
    module, attribute = _CLASSES[name]
    return getattr(import_module(module), attribute)


def __dir__() -> list[str]:
    return [*globals(), *_CLASSES]


def load(path: str | PathLike[str]) -> Any:
    """The policy of a run folder, the model of a `koopmanrl fit` folder, or a saved policy, model or tensor."""
    from koopmanrl.runs.loading import load_stored

    return load_stored(path)


def fit(data: Any, *, state: Sequence[str | int], action: Sequence[str | int], **settings: Any) -> ForecastModel:
    """A forecasting model of measured logs: a path, a DataFrame, a dict of arrays, or a list of those.

    `state` and `action` name the columns. The other keywords are the flags of `koopmanrl fit`.
    """
    from koopmanrl.runs import forecasting

    return forecasting.fit(data, {"state": state, "action": action, **settings})


def train(
    algorithm: str,
    env: gymnasium.Env | str | None = None,
    *,
    cost: Callable[[Any, Any], Any] | None = None,
    state_dictionary: Dictionary | None = None,
    run_dir: str | PathLike[str] | None = None,
    resume: bool = False,
    callback: Callable[[Report], Any] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Train an agent on an environment object or id, or on the logs in `data=`, which are given as to `fit`.

    `algorithm` is sakc, skvi, mpc, lqr, sac_q, sac_v or reinforce. `cost(x, u)`, batched over leading axes, takes the
    place of minus the reward. `state_dictionary` gives the tensor's features of the state. `run_dir` is a new folder to
    record the run in, or with `resume` one to go on with. `callback(report)` is called after each piece of work, and
    stops the run by returning False or 0. `progress` shows a bar. The other keywords are the command-line settings,
    `start_from`, `preset` and `config_file` among them. The result has `policy`, `returns`, `tensor` and `summary`.
    """
    from koopmanrl.registry import find_algorithm
    from koopmanrl.runs import calling
    from koopmanrl.training.user_code import UserCode

    options = calling.Options(run_dir, resume, callback, progress)
    return calling.train(find_algorithm(algorithm), env, settings, UserCode(cost, state_dictionary), options)
