"""The Kalman filter's gain. `export` has a twin in C."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.policies.predictive.design import Design


class KalmanFilter:
    """Its state is the remembered states, the latest first, and then the bias.

    The steady-state gain suits a reading in every step. A rare one must count for more, so while a sensor is slow the
    covariance is carried along.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self._covariance: Array | None = None  # of the forecast, where it is not the steady one

    def change(self, innovations: Array, believed: list[int], slow: bool) -> Array:
        """(history + 1, n): the update of that state by the `believed` sensors."""
        design = self._design
        if not slow or design.filter is None or design.variances is None:
            self._covariance = None
            return design.correction @ innovations
        transition, process_noise, steady = design.filter
        covariance = steady if self._covariance is None else self._covariance
        change = np.zeros(len(steady))
        for i in believed:
            column = covariance[i]
            gain = column / (column[i] + design.variances[i])
            change += gain * (innovations[i] - change[i])
            covariance = covariance - np.outer(gain, column)
        covariance = transition @ covariance @ transition.T + process_noise
        sound = np.isfinite(covariance).all() and (covariance.diagonal() >= 0).all()
        self._covariance = (covariance + covariance.T) / 2 if sound else None
        return change.reshape(-1, len(innovations))
