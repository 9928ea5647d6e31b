"""The limits that the settings put on states and actions."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.training.log_goal import per_column


def scaled_limits(
    settings: MpcSettings, states: Sequence[str], actions: Sequence[str], bounds: Array, units: Standardiser
) -> tuple[Array, Array]:
    """The `limits` and the `rate` of a design. `units` begin with those of the states and of the actions."""
    low = per_column(settings, "state_low", states, -np.inf)
    high = per_column(settings, "state_high", states, np.inf)
    if not (low < high).all():
        raise InputError(f"state_low must be below state_high, not {low.tolist()} and {high.tolist()}.")
    size = len(states) + len(actions)
    limits = (np.hstack([[low, high], bounds]) - units.centre[:size]) / units.scale[:size]
    return limits, per_column(settings, "action_rate", actions, np.inf) / units.scale[len(states) : size]


def safe_action(settings: MpcSettings, actions: Sequence[str], bounds: Array) -> Array | None:
    if not settings.safe_action:
        return None
    safe = per_column(settings, "safe_action", actions)
    low, high = bounds
    if ((safe < low) | (safe > high)).any():
        raise InputError(f"safe_action must be within {low.tolist()} and {high.tolist()}, not {safe.tolist()}.")
    return safe


def sensor_intervals(settings: MpcSettings, states: Sequence[str]) -> Array | None:
    return per_column(settings, "sensor_interval", states) if settings.sensor_interval else None
