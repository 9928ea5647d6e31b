"""States with limits and a weight of 0, which float freely between their limits and need no target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.log import Log
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.policies.predictive.design import Design
from koopmanrl.training.log_goal import per_column

# A state that floats may come to rest on a limit, so that is moved inwards by so many deviations of the noise and this
# share of a unit, but at most by this share of the zone.
_NOISES = 6.0
_MARGIN = 0.02
_MOST = 0.2


def _limits(settings: MpcSettings, states: Sequence[str]) -> tuple[Array, Array]:
    return per_column(settings, "state_low", states, -np.inf), per_column(settings, "state_high", states, np.inf)


def zones_of(settings: MpcSettings, states: Sequence[str]) -> Array:
    """Whether each state is one."""
    limited = np.isfinite(_limits(settings, states)).any(axis=0)
    return limited & (per_column(settings, "state_weights", states, 1.0) == 0)


def setpoints(settings: MpcSettings, log: Log) -> Array:
    """The targets, which may be those of the weighted states alone. The design is about the middle of a zone."""
    states = log.state_names
    zones = zones_of(settings, states)
    low, high = _limits(settings, states)
    values = log.states.mean(axis=0).clip(low, high)
    closed = np.isfinite(low) & np.isfinite(high)
    values[closed] = (low[closed] + high[closed]) / 2
    weighted = per_column(settings, "state_weights", states, 1.0) > 0
    if len(settings.target) == weighted.sum():
        values[weighted] = settings.target
        return values
    return np.where(zones, values, per_column(settings, "target", states))


def floating(design: Design, zones: Array) -> Design:
    """From a design that was tuned to hold those states too. So at a limit it reacts as that would."""
    if not zones.any():
        return design
    columns = np.flatnonzero(zones)
    stage, final, limits = (part.copy() for part in (design.stage, design.final, design.limits))
    stage[:, columns] = final[:, columns] = 0
    margin = np.minimum(_NOISES * design.noise[columns] + _MARGIN, _MOST * np.ptp(limits[:, columns], axis=0))
    limits[:, columns] += [margin, -margin]
    return replace(design, stage=stage[stage.any(axis=1)], final=final, limits=limits)
