"""Which cost an environment asks for: the `cost(x, u)` that it offers, or minus its rewards."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.data.offer import Offer
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.function import as_given
from koopmanrl.tasks.kinds import fit_cost
from koopmanrl.tasks.quadratic import QuadraticCost

OFFERED = "cost(x, u)"
POOR_FIT = 0.2  # of the standard deviation of the costs
_MAX_ROWS = 10_000
_FAR_FROM_REWARD = 0.5  # of the standard deviation of the rewards


def environment_cost(simulator: Simulator, data: Transitions) -> Cost:
    """The offered cost as it is or, without one, a fit to the rewards."""
    data = data.thinned(_MAX_ROWS)
    ordinary = _ordinary(data)
    if (offer := simulator.offer) and _holds(offer, ordinary):
        return as_given(offer.function, data.x, data.u, simulator.low, simulator.high, OFFERED)
    return fit_cost(ordinary.x, ordinary.u, ordinary.cost, "rewards")


def fitted_environment_cost(simulator: Simulator, data: Transitions) -> QuadraticCost:
    """Either of them as a fit that is quadratic in the action, which a policy can store whole."""
    data = data.thinned(_MAX_ROWS)
    ordinary = _ordinary(data)
    if (offer := simulator.offer) and _holds(offer, ordinary):
        cost = fit_cost(data.x, data.u, offer.cost(data.x, data.u), OFFERED, QuadraticCost)
    else:
        cost = fit_cost(ordinary.x, ordinary.u, ordinary.cost, "rewards", QuadraticCost)
    assert isinstance(cost, QuadraticCost)
    return cost


def offered_costs(simulator: Simulator, data: Transitions) -> Array:
    """What each step cost the agent: as offered or, without an offer that holds, minus the reward."""
    if not (offer := simulator.offer) or not _holds(offer, _ordinary(data)):
        return data.cost
    return np.where(data.terminated, data.cost, offer.cost(data.x, data.u))


def offered_function(simulator: Simulator, data: Transitions) -> Cost | None:
    """The offered cost, if the data's costs are its values."""
    offer = simulator.offer
    data = _ordinary(data.thinned(_MAX_ROWS))
    if offer and _mirrors(offer, data):
        return as_given(offer.function, data.x, data.u, simulator.low, simulator.high, OFFERED)
    return None


def _mirrors(offer: Offer, data: Transitions) -> bool:
    """Whether the offered cost gives the data's costs."""
    try:
        return bool(np.allclose(offer.cost(data.x, data.u), data.cost, rtol=1e-4, atol=1e-6))
    except InputError:  # wrappers have changed even the shapes
        return False


def _ordinary(data: Transitions) -> Transitions:
    """The last reward of a terminated episode often holds a bonus or a penalty that no smooth function follows."""
    return data[~data.terminated] if data.terminated.mean() < 0.5 else data


def _holds(offer: Offer, data: Transitions) -> bool:
    """Whether the offered cost speaks of the observations and the actions that the agent meets."""
    name = type(offer.owner).__name__
    if not offer.hidden:
        if np.std(offer.cost(data.x, data.u) - data.cost) > _FAR_FROM_REWARD * np.std(data.cost) + 1e-9:
            warn(
                f"the cost(x, u) of {name} is far from minus the reward. The agent minimises it, and the evaluation "
                "reports the rewards: check its sign, or pass it as train(..., cost=) to have both follow it."
            )
        return True
    if _mirrors(offer, data):
        return True
    if offer.from_wrapper:
        raise InputError(
            f"the cost(x, u) of {name} is not minus the reward, and lies inside other wrappers that may change the "
            f"observations or the actions. Make {name} the outermost wrapper, or pass the cost as train(..., cost=)."
        )
    return False


def warn_if_poor(cost: Cost) -> None:
    if cost.error > POOR_FIT:
        warn(
            f"the cost fitted to the environment's {cost.source} is off by {cost.error:.0%} of its spread, so the "
            "policy may pursue the wrong goal. The fit is smooth in the state and quadratic in the action."
        )
