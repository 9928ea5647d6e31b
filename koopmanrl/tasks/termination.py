"""Where episodes end, and what an ending costs, as learnt from the ones that did."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import symmetric_form
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.tasks.cost import Cost

_PENALTY = 1e-2  # keeps the boundary soft where the endings can be told apart perfectly
_NEWTON_STEPS = 60
_LONGEST_STEP = 4.0  # in Newton's own norm
_CONVERGED = 1e-8  # in its square


@dataclass(frozen=True)
class Termination:
    """Arriving at x ends the episode with the probability expit(vᵀ·logit·v), where v = (1, units(x))."""

    units: Standardiser
    logit: Array
    cost: float  # a bonus or a penalty, beyond that of the step

    @classmethod
    def fit(cls, data: Transitions, cost: Cost) -> Termination | None:
        """By logistic regression. None if no episode has ended."""
        if not data.terminated.any():
            return None
        units = Standardiser.of_std(data.x_next)
        design = Monomials(2)(units(data.x_next))
        weights = np.zeros(design.shape[1])
        for _ in range(_NEWTON_STEPS):
            chance = expit(design @ weights)
            gradient = design.T @ (chance - data.terminated) + _PENALTY * weights
            step = ridge_solve(design.T * (chance * (1 - chance)) @ design, gradient, 0.0, _PENALTY)
            weights -= step / max(1.0, np.sqrt(gradient @ step) / _LONGEST_STEP)
            if gradient @ step < _CONVERGED:
                break
        unexplained = data.cost - cost(data.x, data.u)
        usual = 0.0 if data.terminated.all() else np.median(unexplained[~data.terminated])
        ending = float(unexplained[data.terminated].mean() - usual)
        return cls(units, symmetric_form(weights, len(units.scale)), ending)
