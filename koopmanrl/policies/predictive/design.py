"""The numbers that define a predictive controller, in its predictor's units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array


@dataclass(frozen=True)
class Design:
    """A step costs |stage·(y − r, u − s, u₋₁ − s)|², and the last state |final·(y − r)|².

    r is the target, and s the action that would hold it.
    """

    rest: Array  # (columns,): the target, about its steady action, and the usual disturbances
    limits: Array  # (2, n + m): soft for the states, hard for the actions
    rate: Array  # (m,)
    noise: Array  # (n,): the sensors' standard deviations
    stage: Array  # (rank, n + 2·m)
    final: Array  # (n, n)
    horizon: int
    knots: Array  # the steps at which a plan is free, from 0. It is a straight line between them, and then constant.
    correction: Array  # (history + 1, n, n): of each remembered state and then of the bias, by an innovation
    # (2, n): the steps after which a reading that stands still is a fault: by itself, and under a hard push. Either may
    # be infinite. Without this, only readings that are not numbers are faults.
    patience: Array | None = None
    safe_action: Array | None = None  # (m,), for as long as a sensor is at fault
    periods: Array | None = None  # (n,): of each state that is an angle and wraps, and else 0
    setpoint_lag: float = 0.0  # steps: the mean delay of a first-order filter on the target

    @property
    def setpoint_pole(self) -> float:
        return self.setpoint_lag / (1 + self.setpoint_lag)

    @property
    def state_weights(self) -> Array:
        return np.asarray(np.square(self.stage[:, : len(self.noise)]).sum(axis=0))

    @property
    def basis(self) -> Array:
        """(horizon + 1, knots): the planned action at each step, from those at the knots."""
        steps = np.arange(self.horizon + 1)
        return np.column_stack([np.interp(steps, self.knots, unit) for unit in np.eye(len(self.knots))])

    def row_limits(self, disturbances: Array) -> Array:
        """(2, columns), of a row with these disturbances."""
        return np.hstack([self.limits, [disturbances, disturbances]])


def spread_knots(count: int, last: int) -> Array:
    """Up to `count` steps from 0 to `last`, ever farther apart."""
    growing = np.geomspace(4, last + 4, count) - 4
    return np.unique(np.maximum(growing.round(), np.arange(count)).clip(max=last).astype(int))
