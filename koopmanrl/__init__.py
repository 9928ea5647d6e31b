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

    from koopmanrl.agents.base import Agent
    from koopmanrl.imagination.model_env import ModelEnv
    from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
    from koopmanrl.models.base import DynamicsModel
    from koopmanrl.models.model import Model as ForecastModel
    from koopmanrl.policies.base import Policy
    from koopmanrl.policies.linear import LinearPolicy
    from koopmanrl.policies.predictive.status import Status
    from koopmanrl.runs.calling import Report, Result

__all__ = [
    "Agent",
    "DivergedError",
    "DynamicsModel",
    "ForecastModel",
    "InputError",
    "KoopmanWarning",
    "LinearPolicy",
    "ModelEnv",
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
    "Agent": ("koopmanrl.agents.base", "Agent"),
    "DynamicsModel": ("koopmanrl.models.base", "DynamicsModel"),
    "LinearPolicy": ("koopmanrl.policies.linear", "LinearPolicy"),
    "ModelEnv": ("koopmanrl.imagination.model_env", "ModelEnv"),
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
    """Open the policy of a run folder, the model of a `koopmanrl fit` folder, or a saved policy, model or tensor.

    Neither the environment nor the data is needed.
    """
    from koopmanrl.runs.loading import load_stored

    return load_stored(path)


def fit(data: Any, *, state: Sequence[str | int], action: Sequence[str | int], **settings: Any) -> ForecastModel:
    """Fit a forecasting model to measured logs.

    Args:
        data: A path, a DataFrame, a dict of arrays, an array, or a list of those. A named index counts as a column.
        state: The columns that hold the measured state, by name or by number from 1.
        action: The columns that hold the action, which is applied from its row to the next.
        **settings: The flags of `koopmanrl fit`.
    """
    from koopmanrl.runs import forecasting

    return forecasting.fit(data, {"state": state, "action": action, **settings})


def train(
    algorithm: str | Agent,
    env: gymnasium.Env | str | None = None,
    *,
    cost: Callable[[Any, Any], Any] | None = None,
    state_dictionary: Dictionary | None = None,
    model: DynamicsModel | KoopmanTensor | Callable[[Any, Any], Any] | None = None,
    run_dir: str | PathLike[str] | None = None,
    resume: bool = False,
    callback: Callable[[Report], Any] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Train an agent on an environment, or on the logs in `data=`, which are given as to `fit` or are Minari's.

    Args:
        algorithm: One of sakc, skvi, mpc, lqr, sac_q, sac_v and reinforce, or an `Agent` of your own.
        env: A Gymnasium environment, or its id.
        cost: `cost(x, u)` maps flat states (..., n) and actions (..., m) to costs (...). It replaces minus the reward
            in training, in the returns and in the evaluation. With `data=` it replaces the weights, and `target` is
            optional. It must be finite wherever the system goes. Beyond that it may return NaN, but must not raise.
        state_dictionary: The tensor's features of the state, in place of `state_order` and the search. Unless it
            starts with `Monomials`, `Monomials(1)` is put before it. The default agents centre and scale leading
            monomials that have no centre or scale, and their value function has features of its own. With `data=`
            it reads the whole delay state, and `history` is 1 unless given. With a subclass of your own, the tensor
            and a policy of the paper preset cannot be saved, and resuming recomputes the run from its recorded steps.
        model: What sakc, skvi or your own agent uses in place of its tensor: a `DynamicsModel`, a fitted tensor, or a
            function from batches of states and actions to the next states. With `data=` it needs a `reward`.
        run_dir: A new or empty folder to record the run in.
        resume: Finish the run in `run_dir`, or return it if it is finished. The rest of the call must be the same.
            Some old steps may be taken again, to check that the environment has not changed.
        callback: `callback(report)` is called after each round, or each short stretch of a published agent's steps.
            The report has `done`, `total`, `unit`, `env_steps`, `returns`, `losses` and `policy`. Try that policy in
            an environment of your own, because the run's may be in mid-episode. Any false value but None stops the
            run, whose result then has the status `stopped` and no evaluation.
        progress: Show a progress bar on standard error.
        **settings: The command's flags, such as `seed`, `env_kwargs`, `preset`, `config_file` and `start_from`.
    """
    from koopmanrl.agents.base import Agent
    from koopmanrl.models.given import as_model
    from koopmanrl.registry import find_algorithm
    from koopmanrl.runs import calling
    from koopmanrl.training.user_code import UserCode

    options = calling.Options(run_dir, resume, callback, progress)
    if not isinstance(algorithm, str | Agent):
        raise InputError(f"algorithm must be a name or an instance of a koopmanrl.Agent, not {algorithm!r}.")
    name, agent = (algorithm, None) if isinstance(algorithm, str) else ("custom", algorithm)
    code = UserCode(cost, state_dictionary, model=as_model(model), agent=agent)
    return calling.train(find_algorithm(name), env, settings, code, options)
