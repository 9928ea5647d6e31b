"""The three files of an exported policy."""

from collections.abc import Sequence
from string import Template

import numpy as np

from koopmanrl.core.version import VERSION
from koopmanrl.data.observations import coordinate_names
from koopmanrl.export.policies import write_policy
from koopmanrl.export.predictive import write_predictive
from koopmanrl.export.source import Source, piece, quoted
from koopmanrl.policies.base import Policy
from koopmanrl.policies.predictive.policy import PredictivePolicy

_PLAIN = {
    "fallback": "an observation was not finite, so the last action was repeated",
    "step": """/* Call it once in each time step. */
int controller_step(controller *c, const double *observation, double *action);""",
    "line": "the observation",
    "inputs": "CONTROLLER_STATES",
    "arguments": "input",
}
_PREDICTIVE = {
    "fallback": "an input was not finite, or absurd, so the model or the last value stood in",
    "step": """/* Call it once in each time step. Each of `target`, `disturbance` and `applied` may be NULL.
 * The first two then stay as they were. `applied` is the action that the system really got in the last step. */
int controller_step(controller *c, const double *observation, const double *target, const double *disturbance,
                    const double *applied, double *action);""",
    "line": "the observation, the target, and then any disturbances",
    "inputs": "2 * CONTROLLER_STATES + CONTROLLER_DISTURBANCES",
    "arguments": "input, input + CONTROLLER_STATES, input + 2 * CONTROLLER_STATES, NULL",
}


def c_files(policy: Policy, origin: str, action_names: Sequence[str] = (), dt: float | None = None) -> dict[str, str]:
    """The text of each, by its name. The actions are those of the deterministic policy."""
    source = Source()
    source.constants(action_low=policy.low.astype(float), action_high=policy.high.astype(float))
    sizes = {"STATES": policy.state_size, "ACTIONS": len(policy.low)}
    if isinstance(policy, PredictivePolicy):
        write_predictive(source, policy)
        sizes["DISTURBANCES"] = len(policy.disturbances.scale)
        words = _PREDICTIVE
    else:
        write_policy(source, policy)
        words = _PLAIN
    signals = _signals(policy, action_names)
    if dt:
        signals.append(f"A time step was {dt:.6g} in the units of the logs.")
    header = Template(piece("controller.h")).substitute(
        words,
        version=VERSION,
        origin=quoted(origin),
        signals="\n".join(f" * {line}" for line in signals),
        memory=f"{source.state_bytes:,}",
        constants=f"{source.constant_bytes:,}",
        sizes="\n".join(f"#define CONTROLLER_{name} {size}" for name, size in sizes.items()),
        fields=source.declarations,
    )
    example = Template(piece("example.c")).substitute(words)
    return {"controller.h": header, "controller.c": source.text(), "example.c": example}


def _signals(policy: Policy, action_names: Sequence[str]) -> list[str]:
    """A line for each input and output."""
    n = policy.state_size
    m = len(policy.low)
    names = getattr(policy, "names", [])
    states = coordinate_names(policy.observation_layout) or names[:n] or [f"x{i}" for i in range(n)]
    actions = action_names or names[n : n + m] or [f"u{i}" for i in range(m)]
    inputs = [f"observation[{i}]: {quoted(name)}" for i, name in enumerate(states)]
    kind = "a whole number " * policy.discrete
    outputs = [
        f"action[{i}]: {quoted(name)}, {kind}from {policy.low[i]:.6g} to {policy.high[i]:.6g}"
        for i, name in enumerate(actions)
    ]
    if not isinstance(policy, PredictivePolicy):
        return inputs + outputs
    target = policy.predictor.units.undo(policy.design.rest)
    for i, (low, high) in enumerate(policy.states.undo(policy.limits[:, :n]).T):
        kept = f"; kept from {low:.6g} to {high:.6g} where possible" if np.isfinite([low, high]).any() else ""
        inputs.append(f"target[{i}]: for {quoted(states[i])}, at first {target[i]:.6g}{kept}")
    inputs += [f"disturbance[{i}]: {quoted(name)}" for i, name in enumerate(names[n + m :])]
    for i, rate in enumerate(policy.design.rate * policy.actions.scale):
        if rate < np.inf:
            outputs[i] += f", by at most {rate:.6g} a step"
    return inputs + outputs
