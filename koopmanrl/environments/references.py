"""The starts that each benchmark is scored from, and the costs that are known from them."""

import json
from pathlib import Path

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.environments.base import System
from koopmanrl.environments.systems import LinearSystem

_FOLDER = Path(__file__).parent / "benchmarks"


def benchmark_starts(system: System) -> Array:
    return np.loadtxt(_FOLDER / f"starts_{system.slug}.csv", delimiter=",", skiprows=1)


def shipped_costs(system: System) -> dict[str, float] | None:
    """The costs of no control, of LQR and the best known, if they were worked out for this very system."""
    if system.dt != type(system)().dt:
        return None
    key = f"{type(system).__name__}-v0"
    if isinstance(system, LinearSystem):
        key += f":{system.system_seed}"
    costs: dict[str, float] | None = json.loads((_FOLDER / "control_costs.json").read_text()).get(key)
    return costs
