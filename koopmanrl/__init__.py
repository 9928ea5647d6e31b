"""Koopman-assisted reinforcement learning. Importing the package registers its four Gymnasium environments."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING, Any

from koopmanrl import environments as environments
from koopmanrl.core.errors import DivergedError, InputError, KoopmanWarning
from koopmanrl.core.version import VERSION as __version__

if TYPE_CHECKING:
    import gymnasium

    from koopmanrl.koopman_tensor import Dictionary
    from koopmanrl.runs.training import Result

__all__ = ["DivergedError", "InputError", "KoopmanWarning", "__version__", "load", "train"]


def load(path: str | PathLike[str]) -> Any:
    """The policy of a run folder, the model of a `koopmanrl fit` folder, or a saved policy, model or tensor."""
    from koopmanrl.runs.loading import load_stored

    return load_stored(path)


def train(
    algorithm: str,
    env: gymnasium.Env | str | None = None,
    *,
    cost: Callable[[Any, Any], Any] | None = None,
    state_dictionary: Dictionary | None = None,
    **settings: Any,
) -> Result:
    """Train an agent on an environment object or id, with no run folder and no printing.

    `algorithm` is sakc, skvi, mpc, lqr, sac_q, sac_v or reinforce. `cost(x, u)`, batched over leading axes, takes the
    place of minus the reward. `state_dictionary` gives the tensor's features of the state. The other keywords are the
    command-line settings, `preset` and `config_file` among them. The result has `policy`, `returns`, `tensor` and
    `summary`.
    """
    from koopmanrl.agents import find_agent
    from koopmanrl.learning.settings import UserCode
    from koopmanrl.runs.training import train_in_memory

    return train_in_memory(find_agent(algorithm), env, settings, UserCode(cost, state_dictionary))
