"""A predictive controller, limits and all, in closed loop with a simulated plant. All is in the predictor's units."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.program import Program


def simulate(
    model: Predictor,
    program: Program,
    plant: Predictor,
    start: Array,
    targets: Array,
    loads: Array,
    gain: float = 1.0,
    delay: float = 0.0,
) -> Array:
    """The states and the actions (steps, n + m) from the plant's steady row `start`, under each step's target and load.

    The `gain` multiplies the action's departure from that row, and a load adds to it. The `delay` is a share of a step.
    Once the plant has run away, the rest of the rows repeat.
    """
    n, m, now = program.n, program.m, int(plant.lags.max())
    loop, rows = Loop(model, program), np.tile(start, (now + len(targets) + 1, 1))
    seen, steady = np.empty((len(targets), n + m)), start[n : n + m]
    for t, (target, load) in enumerate(zip(targets, loads, strict=True)):
        loop.target, state = target, rows[now + t, :n]
        action = loop.step(state, None if t else steady)
        seen[t, :n], seen[t, n:] = state, action
        if np.abs(state).max() > ABSURD:
            seen[t:] = seen[t]
            break
        delayed = action + delay * ((seen[t - 1, n:] if t else steady) - action)
        rows[now + t, n : n + m] = steady + gain * (delayed - steady) + load
        rows[now + t + 1, :n] = plant.step(rows[now + t - plant.lags, plant.columns, None])[:, 0]
    return seen
