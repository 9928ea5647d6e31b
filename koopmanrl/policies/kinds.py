"""The kinds of policy that a file may hold."""

from typing import Annotated

from koopmanrl.core.storage import State
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.gaussian import GaussianPolicy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.policies.residual import ResidualPolicy
from koopmanrl.policies.value import ValuePolicy

KINDS: dict[str, type[Policy]] = {
    kind.kind: kind
    for kind in (
        FeaturePolicy,
        GaussianPolicy,
        LinearPolicy,
        LoggedPolicy,
        PredictivePolicy,
        ResidualPolicy,
        ValuePolicy,
    )
}


def policy_from_state(state: State) -> Policy:
    arguments: State = state | {"value": state["value"] and Value.from_state(state["value"])}
    if "inner" in state:
        arguments["inner"] = policy_from_state(state["inner"])
    kind, shape = arguments.pop("kind"), arguments.pop("shape", ())
    layout, actions = arguments.pop("layout", []), arguments.pop("action_space", None)
    policy = KINDS[kind].from_state(arguments)
    policy.observation_shape, policy.observation_layout = tuple(shape), layout
    if actions:
        policy.action_shape, policy.action_dtype = tuple(actions[0]), actions[1]
    return policy


StoredPolicy = Annotated[Policy, policy_from_state]  # for the field of a checkpoint
