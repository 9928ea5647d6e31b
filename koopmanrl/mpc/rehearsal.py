"""A predictive controller, limits and all, in closed loop with a simulated plant. All is in the predictor's units."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.loop import ABSURD, Loop
from koopmanrl.policies.predictive.program import Program


class Actuator(NamedTuple):
    """How a simulated plant departs from its model: by a gain, and by more factors below and above the logged actions."""

    gain: float = 1.0
    below: float = 1.0
    above: float = 1.0


def simulate(
    model: Predictor,
    program: Program,
    plant: Predictor,
    start: Array,
    targets: Array,
    loads: Array,
    actuator: Actuator = Actuator(),  # noqa: B008
) -> Array:
    """The states and the actions (steps, n + m) from the plant's steady row `start`, under each step's target and load.

    A load adds to the action. Once the plant has run away, the rest of the rows repeat.
    """
    n, m, now = program.n, program.m, int(plant.lags.max())
    loop, rows = Loop(model, program), np.tile(start, (now + len(targets) + 1, 1))
    seen, steady = np.empty((len(targets), n + m)), start[n : n + m]
    covered = np.minimum(plant.box[0, n : n + m], steady), np.maximum(plant.box[1, n : n + m], steady)
    for t, (target, load) in enumerate(zip(targets, loads, strict=True)):
        loop.target, state = target, rows[now + t, :n]
        action = loop.step(state, None if t else steady)
        seen[t, :n], seen[t, n:] = state, action
        if np.abs(state).max() > ABSURD:
            seen[t:] = seen[t]
            break
        beyond = action - np.minimum(np.maximum(action, covered[0]), covered[1])
        bent = action + beyond * np.where(beyond < 0, actuator.below - 1, actuator.above - 1)
        rows[now + t, n : n + m] = steady + actuator.gain * (bent - steady) + load
        rows[now + t + 1, :n] = plant.step(rows[now + t - plant.lags, plant.columns, None])[:, 0]
    return seen
