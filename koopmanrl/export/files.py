"""The three files of an exported policy."""

import zlib
from collections.abc import Sequence
from string import Template

import numpy as np

from koopmanrl.core.version import VERSION
from koopmanrl.data.observations import coordinate_names
from koopmanrl.export.dialect import Dialect
from koopmanrl.export.policies import write_policy
from koopmanrl.export.predictive import write_predictive
from koopmanrl.export.source import Source, piece, quoted
from koopmanrl.policies.base import Policy
from koopmanrl.policies.predictive.policy import PredictivePolicy

_USUAL = Dialect()
_WORK = """
 * A step takes at most about {:,} multiplications, which is if the solver uses up all its passes."""
_PLAIN = {
    "work": "",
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
                    const double *applied, double *action);

/* The same with previews, each a row of targets or of disturbances for each of the next steps, or NULL. The last row
 * holds. A preview is followed until another is given, or a `target` or a `disturbance` departs from it. */
int controller_step_ahead(controller *c, const double *observation, const double *target, const double *disturbance,
                          const double *applied, const double *target_preview, int target_steps,
                          const double *disturbance_preview, int disturbance_steps, double *action);""",
    "line": "the observation, the target, and then any disturbances",
    "inputs": "2 * CONTROLLER_STATES + CONTROLLER_DISTURBANCES",
    "arguments": "input, input + CONTROLLER_STATES, input + 2 * CONTROLLER_STATES, NULL",
}


def c_files(
    policy: Policy, origin: str, action_names: Sequence[str] = (), dt: float | None = None, dialect: Dialect = _USUAL
) -> dict[str, str]:
    """The text of each, by its name. The actions are those of the deterministic policy."""
    source = Source(dialect.dtype)
    source.constants(action_low=policy.low.astype(float), action_high=policy.high.astype(float))
    sizes = {"STATES": policy.state_size, "ACTIONS": len(policy.low)}
    if isinstance(policy, PredictivePolicy):
        work = write_predictive(source, policy)
        sizes["HORIZON"] = policy.design.horizon
        sizes["DISTURBANCES"] = len(policy.disturbances.scale)
        words = _PREDICTIVE | {"work": _WORK.format(work)}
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
    dialect.require_free_name(header + source.text() + example)
    header, code, example = map(dialect.translated, (header, source.text(), example))
    return {f"{dialect.name}.h": header, f"{dialect.name}.c": code, "example.c": _seal(example.encode()) + example}


def _seal(text: bytes) -> str:
    return f"/* An export replaces this file unless it has been edited ({zlib.crc32(text):08x}). */\n"


def is_unedited(example: bytes) -> bool:
    first, _, rest = example.replace(b"\r\n", b"\n").partition(b"\n")
    return first + b"\n" == _seal(rest).encode()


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
        first = f"at first {target[i]:.6g}" if policy.design.state_weights[i] else "not read"
        inputs.append(f"target[{i}]: for {quoted(states[i])}, {first}{kept}")
    inputs += [f"disturbance[{i}]: {quoted(name)}" for i, name in enumerate(names[n + m :])]
    for i, rate in enumerate(policy.design.rate * policy.actions.scale):
        if rate < np.inf:
            outputs[i] += f", by at most {rate:.6g} a step"
    return inputs + outputs
