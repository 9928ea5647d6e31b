"""The units in which policies and values read a state."""

import numpy as np

from koopmanrl.core.arrays import Standardiser, root_mean_square
from koopmanrl.data.transitions import Transitions
from koopmanrl.tasks.task import Task

_CONSTANT = 1e-12  # of the centre: a smaller spread is rounding


def state_units(task: Task, data: Transitions, scaled: bool) -> Standardiser:
    """Centred on the target or the cheapest state, with the data and the starts at no more than unit RMS about it."""
    if not scaled:
        return Standardiser(np.zeros(data.x.shape[1]), np.ones(data.x.shape[1]))
    centre = task.cost.cheapest_state(data.x, data.u) if task.target is None else task.target
    scale = np.maximum(root_mean_square(data.x - centre), root_mean_square(task.starts - centre))
    return Standardiser(centre, np.where(scale > _CONSTANT * np.abs(centre), scale, 1.0))
