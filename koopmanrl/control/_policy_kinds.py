"""The kinds of policy that a file may hold."""

from koopmanrl._core.storage import State
from koopmanrl.control._gaussian_policy import GaussianPolicy
from koopmanrl.control._logged_policy import LoggedPolicy
from koopmanrl.control._lqr import LinearPolicy
from koopmanrl.control._policy import Policy, Value
from koopmanrl.control._residual_policy import ResidualPolicy
from koopmanrl.control._value_policy import ValuePolicy

_KINDS: dict[str, type[Policy]] = {
    kind._kind: kind for kind in (GaussianPolicy, LinearPolicy, LoggedPolicy, ResidualPolicy, ValuePolicy)
}


def policy_from_state(state: State) -> Policy:
    arguments: State = state | {"value": state["value"] and Value.from_state(state["value"])}
    if "inner" in state:
        arguments["inner"] = policy_from_state(state["inner"])
    kind, shape = arguments.pop("kind"), arguments.pop("shape", ())
    policy = _KINDS[kind]._from_state(arguments)
    policy._shape = tuple(shape)
    return policy
