"""A user's function as the cost."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.offer import CostCallable, call_cost, finite_cost
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.quadratic import QuadraticCost

_PROBES = 10_000  # in the box of the data, and as many in a box three times as wide, which holds all imagined states
_MOST_UNKNOWNS = 400  # of a quadratic that is worth fitting
_SAME = 1e-8  # of the standard deviation of the costs: what rounding leaves between a quadratic and its fit


@dataclass(frozen=True)
class FunctionCost(Cost):
    function: CostCallable
    ceiling: float  # the cost of an imagined state at which the function is not finite
    source: str

    def __call__(self, x: Array, u: Array) -> Array:
        values = call_cost(self.function, x.reshape(-1, x.shape[-1]), u.reshape(-1, u.shape[-1]))
        return np.where(np.isfinite(values), values, self.ceiling).reshape(x.shape[:-1])


def as_given(function: CostCallable, x: Array, u: Array, low: Array, high: Array, source: str) -> Cost:
    """The function itself or, if it is a quadratic in and far around the data, that quadratic, which is quicker."""
    if isinstance(function, Cost):
        return function
    values = finite_cost(function, x, u)
    given = FunctionCost(function, float(values.max()), source)
    if min(len(x), _MOST_UNKNOWNS) <= Monomials(2).size(x.shape[1] + u.shape[1]):
        return given
    quadratic = QuadraticCost.fit(x, u, values)
    rng = stream(0, "cost probes")
    box = Standardiser.of_box(x.min(axis=0), x.max(axis=0))
    probes = [box.undo(rng.uniform(-width, width, (_PROBES, x.shape[1]))) for width in (1, 3)]
    x = np.vstack([x, *probes])
    u = np.vstack([u, rng.uniform(low, high, (2 * _PROBES, len(low)))])
    try:
        values = given(x, u)
    except InputError:  # no quadratic refuses a point
        return given
    if np.abs(quadratic(x, u) - values).max() <= _SAME * values.std():
        return replace(quadratic, source=source)
    return given
