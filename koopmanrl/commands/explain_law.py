"""The linear picture of a run about one state: its control law, and the dynamics with and without it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.commands.formulas import Formula, eigenvalue_table, typeset
from koopmanrl.commands.subject import Subject
from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.core.errors import DivergedError, InputError
from koopmanrl.core.linearising import differentiate
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor.dictionaries.symbols import ONE, shifted, variable
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.linear import LinearPolicy, lqr_on_true_model
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.runs.display import table

WIDEST = 12  # variables of a law or a matrix that is written out whole
_MOST_TERMS = 60  # of a law with more variables, likewise
_LARGEST = 4  # terms that stand for a longer law
_NEAR = 0.1  # of the states' spread: the neighbourhood in which the law is held against the policy
_ROUND = 1e-3  # of the spread too: a coordinate of the point that is nearer to zero is moved there
_DIGITS, _NO_GAIN = 5, 1e-9


@dataclass(frozen=True)
class Local:
    """u = action − gain·(x − point), and δx′ = a·δx + b·δu. Under a dead time, x ends with the actions on their way."""

    where: str
    states: list[str]
    actions: list[str]
    point: Array
    action: Array
    spread: Array  # of the states
    policy: Policy | None
    act: Callable[[Array], Array] | None  # that policy, as a function of x
    gain: Array | None
    a: Array | None
    b: Array | None

    @classmethod
    def of(cls, subject: Subject, simulator: Simulator | None, x: Array, u: Array) -> "Local":
        """`x` and `u` are typical states and actions."""
        policy, tensor, (states, actions) = subject.policy, subject.tensor, subject.names
        where, point, action = _anchor(subject, simulator, x, u)
        spread, reach = (np.where(part.std(axis=0) > 0, part.std(axis=0), 1.0) for part in (x, u))
        point = np.where(np.abs(point) < _ROUND * spread, 0.0, point)
        if isinstance(policy, PredictivePolicy):  # its action depends on its past and on its limits
            policy = None
        if isinstance(policy, ValuePolicy):  # on its grid of actions it is a staircase, which has no slope
            policy = policy_from_state(policy.to_state() | {"refine_actions": True})
        act: Any = policy and policy.act
        step: Any = tensor.predict if tensor and tensor.generator_dt is None else None
        if policy and (wait := max(subject.dead_time, default=0)):
            point, spread = np.r_[point, np.tile(act(point), wait)], np.r_[spread, np.tile(reach, wait)]
            actions = list(subject.model.action_names)
            states = [*states, *(f"{name}[t-{lag}]" for lag in range(wait, 0, -1) for name in actions)]
            act, step = _after_waiting(act, step, *subject.sizes)
        gain = a = b = None
        if act:
            action, gain = act(point), 0.0 - differentiate(act, point, 1e-3 * spread)
        if step:
            n, steps = len(point), 1e-3 * np.r_[spread, reach]
            both = differentiate(lambda rows: step(rows[:, :n], rows[:, n:]), np.r_[point, action], steps)
            a, b = both[:, :n], both[:, n:]
        return cls(where, states, actions, point, action, spread, policy, act, gain, a, b)

    def as_json(self, dt: float | None) -> dict[str, Any]:
        arrays = {"x": self.point, "u": self.action, "gain": self.gain, "A": self.a, "B": self.b}
        if self.policy:
            arrays |= {"low": self.policy.low, "high": self.policy.high}
        about = {"states": self.states, "actions": self.actions, "at": self.where, "dt": dt}
        return about | {name: None if array is None else array.tolist() for name, array in arrays.items()}


def _after_waiting(act: Callable[..., Array], step: Callable[..., Array], n: int, m: int) -> tuple[Any, Any]:
    """The policy and the step of a model without its dead time, for states that end with the waiting actions."""

    def late_act(x: Array) -> Array:
        z = x[..., :n]
        for first in range(n, x.shape[-1], m):
            z = step(z, x[..., first : first + m])
        return act(z)

    def late_step(x: Array, u: Array) -> Array:
        return np.hstack([step(x[:, :n], x[:, n : n + m]), x[:, n + m :], u])

    return late_act, late_step


def _anchor(subject: Subject, simulator: Simulator | None, x: Array, u: Array) -> tuple[str, Array, Array]:
    """The state to linearise about, in words and in numbers, and an action for want of a policy."""
    policy, (n, _), usual = subject.policy, subject.sizes, u.mean(axis=0)
    reference = simulator.attribute("reference_point") if simulator and not simulator.wrapped else None
    if reference is not None and np.size(reference) == n:
        return "the target", np.asarray(reference, float).ravel(), usual
    if isinstance(policy, LinearPolicy):
        return "the target", policy.arguments()["target"], usual
    if policy and simulator:
        try:
            episode = simulator.episodes(policy.controller(), 1, stream(0, "plot", 0))
            return "the end of an episode", episode.x[-1], episode.u[-1]
        except DivergedError:
            pass
    if policy and policy.value:
        point = policy.value.dictionary.input_units(n).centre
        return "the target" if subject.settings.get("target") else "the centre of the value's features", point, usual
    return "the middle of the data", x.mean(axis=0), usual


def control_law(subject: Subject, local: Local, simulator: Simulator | None, whole: bool, latex: bool) -> str:
    policy, gain, states, actions = local.policy, local.gain, local.states, local.actions
    assert policy is not None and gain is not None
    whole, effects = whole or len(states) <= WIDEST or gain.size <= _MOST_TERMS, np.abs(gain) * local.spread
    formulas = []
    for name, steady, row, effect in zip(actions, local.action, gain, effects, strict=True):
        shown = np.flatnonzero(effect > _NO_GAIN * effect.max())
        if not whole:
            shown = shown[np.argsort(-effect[shown], kind="stable")[:_LARGEST]]
        terms = [(-float(row[i]), shifted(variable(states[i]), local.point[i], _DIGITS + 1)) for i in shown.tolist()]
        constant = [(float(steady), ONE)] if abs(steady) > _NO_GAIN * effect.max() else []
        rest = "" if whole else f"{len(states) - len(shown)} smaller terms"
        formulas.append(Formula(variable(name), constant + terms, _DIGITS, 0, rest))
    bounds = {f"{low:g} to {high:g}" for low, high in zip(policy.low, policy.high, strict=True)}
    clipped = f"Clip it at {bounds.pop()}" if len(bounds) == 1 else "Clip it at the actions' bounds"
    lines = [f"Control law: the policy's tangent at {local.where}", "", typeset(formulas, latex), ""]
    lines.append(f"{clipped}. {_fidelity(local)}")
    if not whole:
        lines.append("--json gives the whole law as numbers, and --all_terms as formulas.")
    elif simulator and local.where == "the target" and len(states) <= WIDEST:
        lines += _beside_lqr(subject, local, simulator)
    return "\n".join(lines)


def _fidelity(local: Local) -> str:
    policy, gain = local.policy, local.gain
    assert policy is not None and gain is not None and local.act is not None
    if isinstance(policy, LinearPolicy):
        return "The policy is this law everywhere."
    offsets = _NEAR * local.spread * stream(0, "law").standard_normal((500, len(local.point)))
    actual = local.act(local.point + offsets)
    misses = (local.action - offsets @ gain.T).clip(policy.low, policy.high) - actual
    if not (size := root_mean_square((actual - local.action).ravel())):
        return "The policy is constant near there."
    return (
        f"At {_NEAR:g} of the states' spread from there, it is off the policy's response by "
        f"{root_mean_square(misses.ravel()) / size:.1%}.\n`koopmanrl export` writes the whole policy."
    )


def _beside_lqr(subject: Subject, local: Local, simulator: Simulator) -> list[str]:
    assert local.gain is not None
    try:
        lqr = lqr_on_true_model(simulator).gain
    except InputError:  # the true model is out of reach, or cannot be stabilised
        return []
    if not lqr.any():
        return []
    states, actions = ([variable(name).text for name in names] for names in subject.names)
    gains = {"greedy" if isinstance(local.policy, ValuePolicy) else "policy": local.gain, "LQR": lqr}
    rows = [
        (f"{name}, {action}", *(f"{entry + 0.0:.5g}" for entry in row))
        for name, gain in gains.items()
        for action, row in zip(actions, gain, strict=True)
    ]
    share = np.linalg.norm(local.gain - lqr) / np.linalg.norm(lqr)
    title = "Feedback gain, -du/dx, beside that of LQR on the true model"
    return ["", title, "", table(("", *states), rows), f"They differ by {share:.2%} of LQR's norm."]


def linear_dynamics(subject: Subject, local: Local, dt: float | None) -> str:
    """In place of formulas that are too long to read."""
    a, b, states, actions = local.a, local.b, local.states, local.actions
    assert a is not None and b is not None
    lines = [f"Linearised at {local.where}, dx[t+1] = A dx[t] + B du[t]", ""]
    if len(states) <= WIDEST:
        both = np.hstack([a, b])
        both = np.where(np.abs(both) < 1e-6 * np.abs(both).max(axis=1, keepdims=True), 0.0, both)
        names = [variable(name).text for name in (*states, *actions)]
        rows = [(f"{name}'", *(f"{entry:.3g}" for entry in row)) for name, row in zip(names, both, strict=False)]
        lines += [table(("A, B", *names), rows), ""]
    else:
        lines[0] += ". --json gives A and B."
    lines += ["Eigenvalues of A, the slowest to decay first", "", eigenvalue_table(np.linalg.eigvals(a), dt, most=6)]
    # The law acts several times within a step of the tensor that spans several of the environment's.
    if local.gain is not None and subject.tensor and subject.tensor.stride == 1:
        closed = eigenvalue_table(np.linalg.eigvals(a - b @ local.gain), dt, most=6)
        lines += ["", "The same under the control law", "", closed]
    return "\n".join(lines)
