"""What a step of a predictive controller reports."""

from enum import IntFlag


class Status(IntFlag):
    """The bits of `policy.status`. The exported C has the same, with `CONTROLLER_` before each name.

    They are `BAD_INPUT` (1), `SOLVER_FAILED` (2), `SENSOR_FAULT` (4) and `MODEL_MISMATCH` (8). `OK` is 0.
    """

    OK = 0
    BAD_INPUT = 1  # a number was missing or wild, so the model or the last value stood in
    SOLVER_FAILED = 2  # the previous plan was followed
    SENSOR_FAULT = 4  # a sensor is dead, unplugged or frozen, and is not steered by
    MODEL_MISMATCH = 8  # the plant does not answer as its model says
