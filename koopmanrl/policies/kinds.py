"""The kinds of policy that a file may hold."""

from typing import Annotated

from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.kinds import dictionary_from_state
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.choices import ChoicePolicy
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.gaussian import GaussianPolicy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.policies.residual import ResidualPolicy, layers_of_format_2
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.tasks.kinds import cost_from_state

KINDS: dict[str, type[Policy]] = {
    kind.kind: kind
    for kind in (
        ChoicePolicy,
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
    arguments = {name: _PARTS[name](tree) if name in _PARTS and tree else tree for name, tree in state.items()}
    kind = arguments.pop("kind")
    shape = arguments.pop("shape", ())
    layout = arguments.pop("layout", [])
    actions = arguments.pop("action_space", None)
    if kind == "residual" and "parameters" in arguments:
        sizes = arguments["state_size"], arguments.pop("hidden_size"), len(arguments["low"])
        arguments |= layers_of_format_2(arguments.pop("parameters"), *sizes)
    policy = KINDS[kind](**arguments)
    policy.observation_shape = tuple(shape)
    policy.observation_layout = layout
    if actions:
        policy.action_shape = tuple(actions[0])
        policy.action_dtype = actions[1]
    return policy


# How the fields that are not plain data are read.
_PARTS: State = {
    "value": Value.from_state,
    "inner": policy_from_state,
    "dictionary": dictionary_from_state,
    "psi": dictionary_from_state,
    "cost": cost_from_state,
    "model": Model.from_state,
    "predictor": Predictor.from_state,
    "design": lambda fields: Design(**fields),
}
StoredPolicy = Annotated[Policy, policy_from_state]  # for the field of a checkpoint
