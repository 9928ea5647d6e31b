"""The agents by name, each imported on use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from koopmanrl.core.errors import InputError, unknown

if TYPE_CHECKING:
    from koopmanrl.runs.algorithm import Algorithm

# name: (package that holds the `Algorithm` under the name in capitals, what it is)
AGENTS = {
    "sakc": ("koopmanrl.soft_actor_koopman_critic", "train the soft actor Koopman-critic"),
    "skvi": ("koopmanrl.soft_koopman_value_iteration", "train soft Koopman value iteration"),
    "mpc": ("koopmanrl.mpc", "design a predictive controller, from logs or an environment"),
    "lqr": ("koopmanrl.baselines", "baseline: the linear-quadratic regulator on the true model"),
    "sac_q": ("koopmanrl.baselines", "baseline: soft actor-critic with target critics"),
    "sac_v": ("koopmanrl.baselines", "baseline: soft actor-critic with a value network"),
    "reinforce": ("koopmanrl.baselines", "baseline: the Monte Carlo policy gradient"),
}


def find_algorithm(name: str) -> Algorithm:
    key = str(name).lower().replace("-", "_")
    if key == "custom":  # a user's own, which is no command
        return import_module("koopmanrl.custom").CUSTOM
    if key not in AGENTS:
        raise InputError(unknown("algorithm", name, AGENTS))
    return getattr(import_module(AGENTS[key][0]), key.upper())
