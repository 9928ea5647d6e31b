"""The four benchmark systems, registered with Gymnasium on import."""

import gymnasium

from koopmanrl.environments.systems import DoubleWell, FluidFlow, LinearSystem, Lorenz

__all__ = ["DoubleWell", "FluidFlow", "LinearSystem", "Lorenz"]

BENCHMARKS = {f"{system.__name__}-v0": system for system in (LinearSystem, FluidFlow, Lorenz, DoubleWell)}

for _id, _system in BENCHMARKS.items():
    gymnasium.register(_id, f"{__name__}:{_system.__name__}", max_episode_steps=_system.episode_steps)
