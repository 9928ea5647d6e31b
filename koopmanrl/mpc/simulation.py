"""A predictive controller, limits and all, in closed loop with a simulated plant. All is in the predictor's units."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.program import Program


def simulate(
    program: Program,
    plant: Predictor,
    start: Array,
    setpoints: Array,
    disturbances: Array,
    gain: float = 1.0,
    delay: float = 0.0,
) -> Array:
    """The states and the actions (steps, n + m), from the plant's steady state `start`.

    The `gain` multiplies the action's departure from that steady state, and each step's disturbance adds to it. The
    `delay` is a share of a step. Once the plant has run away, the remaining rows repeat.
    """
    loop = Loop(program)
    n = plant.n  # its latent states need not be the controller's
    actions = slice(n, n + program.m)
    measured = plant.measured
    lags = plant.lags.max()
    rows = np.tile(start, (lags + len(setpoints) + 1, 1))
    record = np.empty((len(setpoints), n + program.m))
    steady = last = start[actions]
    for t, setpoint in enumerate(setpoints):
        now = lags + t
        state = record[t, :n] = rows[now, :n]
        action = record[t, n:] = loop.step(state[:measured], setpoint[:measured], applied=None if t else steady)
        if np.abs(state).max() > ABSURD:
            record[t:] = record[t]
            break
        delayed = action + delay * (last - action)
        rows[now, actions] = steady + gain * (delayed - steady) + disturbances[t]
        rows[now + 1, :n] = plant.step(rows[now - plant.lags, plant.columns, None])[:, 0]
        last = action
    return record
