"""The kinds of cost that are fitted to rewards, and that a file may hold."""

from koopmanrl.core.arrays import Array
from koopmanrl.core.storage import State
from koopmanrl.tasks.bumpy import BumpyCost
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.quadratic import QuadraticCost

KINDS: dict[str, type[Cost]] = {"quadratic": QuadraticCost, "bumpy": BumpyCost}  # the simplest first


def fit_cost(x: Array, u: Array, costs: Array, source: str, family: type = Cost) -> Cost:
    """The first kind of the family that is exact or, failing that, the one of least error."""
    fits: list[Cost] = []
    for kind in KINDS.values():
        if issubclass(kind, family) and (fit := kind.fit(x, u, costs)):
            fits.append(fit)
            if fit.exact:
                break
    best = min(fits, key=lambda fit: fit.error)
    return best.from_state(best.to_state() | {"source": source})


def cost_state(cost: Cost) -> State:
    return {"kind": next(name for name, kind in KINDS.items() if type(cost) is kind), **cost.to_state()}


def cost_from_state(state: State) -> Cost:
    arguments = dict(state)
    unnamed = "bumpy" if state.get("bumps") else "quadratic"  # files of release 0.1.0 name no kind
    return KINDS[arguments.pop("kind", unnamed)].from_state(arguments)
