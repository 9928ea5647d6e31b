"""The four benchmark systems, registered with Gymnasium on import."""

import gymnasium

from koopmanrl.environments._systems import DoubleWell, FluidFlow, LinearSystem, Lorenz

__all__ = ["DoubleWell", "FluidFlow", "LinearSystem", "Lorenz"]

_SYSTEMS = {f"{system.__name__}-v0": system for system in (LinearSystem, FluidFlow, Lorenz, DoubleWell)}

for _id, _system in _SYSTEMS.items():
    gymnasium.register(_id, f"{__name__}:{_system.__name__}", max_episode_steps=_system.episode_steps)
