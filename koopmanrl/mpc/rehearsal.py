"""A controller in closed loop with its own model, or with a spoilt one. All is in the predictor's units."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.loop import Loop
from koopmanrl.policies.predictive.policy import ABSURD
from koopmanrl.policies.predictive.program import Program


class Plant(NamedTuple):
    """How the rehearsed system departs from the model."""

    gain: float = 1.0
    delay: int = 0


def rehearse(
    predictor: Predictor,
    program: Program,
    start: Array,
    targets: Array,
    loads: Array | None = None,
    noise: Array | None = None,
    plant: Plant = Plant(),  # noqa: B008
) -> Array:
    """The states and the actions (steps, n + m) from a steady row, under each step's target, load and sensor noise.

    A load adds to the action. Once the system has run away, the rest of the rows repeat.
    """
    n, m, now, steps = program.n, program.m, program.now, len(targets)
    loop, rows = Loop(predictor, program), np.tile(start, (now + plant.delay + steps + 1, 1))
    seen, reads = np.empty((steps, n + m)), program.reads[:, None]
    for t in range(steps):
        loop.target, state = targets[t], rows[now + t, :n]
        action = loop.step(state if noise is None else state + noise[t], None if t else start[n : n + m])
        seen[t, :n], seen[t, n:] = state, action
        if np.abs(state).max() > ABSURD:
            seen[t:] = seen[t]
            break
        change = plant.gain * (action - start[n : n + m])
        rows[now + t + plant.delay, n : n + m] += change if loads is None else change + loads[t]
        rows[now + t + 1, :n] = predictor.step(rows.ravel()[(now + t) * program.width + reads])[:, 0]
    return seen
