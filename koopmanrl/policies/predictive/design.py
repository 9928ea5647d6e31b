"""The numbers that define a predictive controller, in its predictor's units."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array

USUAL_MOVES = 12


@dataclass(frozen=True)
class Design:
    """The stage cost is |stage·(y − r, u − s, u₋₁ − s)|², and the terminal cost |final·(y − r)|².

    r is the setpoint, and s the steady-state action for it. The fields' names are those of stored files.
    """

    rest: Array  # (columns,): the operating point: the setpoint, about its steady action, and the usual disturbances
    limits: Array  # (2, n + m): soft for the states, hard for the actions
    rate: Array  # (m,)
    noise: Array  # (n,): the sensors' standard deviations, and 0 for a latent state
    stage: Array  # (rank, n + 2·m)
    final: Array  # (n, n)
    horizon: int
    knots: Array  # the steps at which a plan is free, from 0. It is a straight line between them, and then constant.
    correction: Array  # (history + 1, n, n): the Kalman gain, of each remembered state and then of the bias
    # (2, sensors): the steps after which a constant reading is a fault: by itself, and after a large change of action.
    # Either may be infinite. Without this, only readings that are not numbers are faults.
    patience: Array | None = None
    safe_action: Array | None = None  # (m,), for as long as a sensor is at fault
    periods: Array | None = None  # (n,): of each state that is an angle and wraps, and else 0
    setpoint_lag: float = 0.0  # steps: the mean delay of a first-order filter on the setpoint
    # For slow sensors. (3, s, s): the filter's transition matrix, its process noise and the steady covariance of its
    # forecast, where s is the size of `correction`'s first two axes. Without them the gain is always that one.
    filter: Array | None = None
    variances: Array | None = None  # (sensors,): of their noise, in the units of those
    intervals: Array | None = None  # (sensors,): the steps from one reading to the next, where the user has said

    @property
    def setpoint_pole(self) -> float:
        return self.setpoint_lag / (1 + self.setpoint_lag)

    @property
    def state_weights(self) -> Array:
        return np.square(self.stage[:, : len(self.noise)]).sum(axis=0)

    @property
    def floats(self) -> bool:
        """Whether it only keeps states within their zones."""
        return not self.state_weights.any()


def row_limits(limits: Array, row: Array) -> Array:
    """(2, columns): the limits of the states and the actions, with the disturbances fixed at this row's."""
    return np.hstack([limits, [row[limits.shape[1] :]] * 2])


def spread_knots(count: int, last: int) -> Array:
    """Up to `count` steps from 0 to `last`, ever farther apart."""
    growing = np.geomspace(4, last + 4, count) - 4
    return np.unique(np.maximum(growing.round(), np.arange(count)).clip(max=last).astype(int))
