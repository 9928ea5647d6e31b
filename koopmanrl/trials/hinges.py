"""Steep units at the ends of a coordinate's range, where the data piles up.

A joint's stop or the end of a rail is a kink. Smooth units take it for a spring, and a policy would bounce on that.
"""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.storage import State

_END = 0.01  # the share of the rows beyond the end of a range
_NEAR, _PILE = 0.1, 0.04  # at a stop, this share of the rows is within so many units of the end...
_OVERSHOOT = 0.4  # ...and none is so many beyond it
_SLOPES = np.array([30.0, 10.0])  # of the units at each stop, which are...
_ON = 2.0  # ...this far on at the stop itself


class Hinges:
    """They take over the first rows of a network's first layer, and are then trained like the others."""

    def __init__(self) -> None:
        self._stops: list[list[int]] = []  # the coordinate and the side of each
        self._units: Standardiser | None = None

    def aim(self, first: Array, z: Array, units: Standardiser) -> None:
        """Add any new stop of the states z, and keep the known ones in place as the units change."""
        if self._units is not None:
            known = first[: len(self._stops) * len(_SLOPES)]
            known[:, 0] += known[:, 1:] @ self._units(units.centre)
            known[:, 1:] *= units.scale / self._units.scale
        self._units = units
        for side in (-1, 1):
            beyond = side * z - (ends := np.quantile(side * z, 1 - _END, axis=0))
            piled = ((beyond > -_NEAR).mean(axis=0) > _PILE) & (beyond.max(axis=0) < _OVERSHOOT)
            for coordinate in np.flatnonzero(piled & (np.ptp(z, axis=0) > 0)).tolist():
                start = len(self._stops) * len(_SLOPES)
                if [coordinate, side] not in self._stops and start < len(first) // 2:
                    rows = first[start : start + len(_SLOPES)]
                    rows[:] = 0
                    rows[:, 0], rows[:, 1 + coordinate] = _ON - _SLOPES * ends[coordinate], side * _SLOPES
                    self._stops.append([coordinate, side])

    def state(self) -> State:
        return {"stops": self._stops, "units": self._units and vars(self._units)}

    def restore(self, state: State) -> None:
        self._stops, self._units = state["stops"], state["units"] and Standardiser(**state["units"])
