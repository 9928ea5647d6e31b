"""The agents by name, each imported on use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from koopmanrl._core.errors import InputError, unknown

if TYPE_CHECKING:
    from koopmanrl.runs._agent import Agent

# name: (module that holds the `Agent` under the name in capitals, what it is)
AGENTS = {
    "sakc": ("koopmanrl.soft_actor_koopman_critic._settings", "train the soft actor Koopman-critic"),
    "skvi": ("koopmanrl.soft_koopman_value_iteration._settings", "train soft Koopman value iteration"),
    "lqr": ("koopmanrl.baselines._settings", "baseline: the linear-quadratic regulator on the true model"),
    "sac_q": ("koopmanrl.baselines._settings", "baseline: soft actor-critic with target critics"),
    "sac_v": ("koopmanrl.baselines._settings", "baseline: soft actor-critic with a value network"),
    "reinforce": ("koopmanrl.baselines._settings", "baseline: the Monte Carlo policy gradient"),
}


def find_agent(name: str) -> Agent:
    key = str(name).lower().replace("-", "_")
    if key not in AGENTS:
        raise InputError(unknown("algorithm", name, AGENTS))
    agent: Agent = getattr(import_module(AGENTS[key][0]), key.upper())
    return agent
