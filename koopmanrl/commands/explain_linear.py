"""A run linearised at one operating point: its feedback gain, and its open-loop and closed-loop dynamics."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.formulas import DIGITS, Formula, eigenvalue_table, typeset
from koopmanrl.commands.subject import Subject
from koopmanrl.core.arrays import Array, as_unit
from koopmanrl.core.errors import DivergedError, InputError
from koopmanrl.core.linearising import differentiate
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import Indicators
from koopmanrl.koopman_tensor.dictionaries.symbols import ONE, shifted, variable
from koopmanrl.policies.base import Policy
from koopmanrl.policies.choices import ChoicePolicy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.linear import LinearPolicy, lqr_on_true_model
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.runs.display import table

WIDEST = 12  # variables of a law or a matrix that is written out whole
_MOST_TERMS = 60  # of a law with more variables, likewise
_LARGEST = 4  # terms that stand for a longer law
_NEAR = 0.1  # standard deviations of the states: the neighbourhood in which the tangent is compared with the policy
_SMALL = 1e-3  # standard deviations too: the step of the differences, and what counts as zero in the operating point
_NO_GAIN = 1e-9


@dataclass(frozen=True)
class Feedback:
    """A policy, as a function of the linearisation's states, and its gain −∂u/∂x at the operating point."""

    policy: Policy
    act: Callable[[Array], Array]
    gain: Array


@dataclass(frozen=True)
class Linearisation:
    """δx′ = a·δx + b·δu and δu = −gain·δx about (x, u). Under a dead time, x ends with the actions on their way."""

    where: str
    states: list[str]
    actions: list[str]
    x: Array
    u: Array
    std: Array  # of the states
    feedback: Feedback | None
    a: Array | None
    b: Array | None

    @classmethod
    def of(cls, subject: Subject, simulator: Simulator | None, xs: Array, us: Array) -> "Linearisation":
        """`xs` and `us` are typical states and actions."""
        policy = subject.policy
        tensor = subject.tensor
        states, actions = subject.names
        where, x, u = _operating_point(subject, simulator, xs, us)
        std, action_std = (as_unit(part.std(axis=0)) for part in (xs, us))
        x = np.where(np.abs(x) < _SMALL * std, 0.0, x)
        step: Any = tensor.predict if tensor and tensor.generator_dt is None else None
        feedback = a = b = None
        if isinstance(policy, ValuePolicy):  # on its grid of actions it is a staircase, which has no gradient
            policy = policy_from_state(policy.to_state() | {"refine_actions": True})
        if isinstance(policy, ChoicePolicy):  # which has no gradient
            u = policy.action(x, None)
        elif policy and not isinstance(policy, PredictivePolicy):  # whose action depends on its past and its limits
            act = policy.act
            if wait := max(subject.dead_time, default=0):
                x = np.r_[x, np.tile(act(x), wait)]
                std = np.r_[std, np.tile(action_std, wait)]
                actions = list(subject.model.action_names)
                states = states + [f"{name}[t-{lag}]" for lag in range(wait, 0, -1) for name in actions]
                act, step = _after_waiting(act, step, *subject.sizes)
            u = act(x)
            feedback = Feedback(policy, act, 0.0 - differentiate(act, x, _SMALL * std))
        if step and tensor and isinstance(tensor.action_dictionary, Indicators):
            u = u.round()
            where += f", under the action {', '.join(f'{entry:g}' for entry in u)}"
            a = differentiate(lambda rows: step(rows, np.tile(u, (len(rows), 1))), x, _SMALL * std)
            b = np.empty((len(x), 0))
        elif step:
            split = [len(x)]
            both = differentiate(
                lambda rows: step(*np.hsplit(rows, split)), np.r_[x, u], _SMALL * np.r_[std, action_std]
            )
            a, b = np.hsplit(both, split)
        return cls(where, states, actions, x, u, std, feedback, a, b)

    def as_json(self, dt: float | None) -> dict[str, Any]:
        arrays = {"x": self.x, "u": self.u, "gain": None, "A": self.a, "B": self.b}
        if feedback := self.feedback:
            arrays.update(gain=feedback.gain, low=feedback.policy.low, high=feedback.policy.high)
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


def _operating_point(subject: Subject, simulator: Simulator | None, x: Array, u: Array) -> tuple[str, Array, Array]:
    """The state to linearise about, in words and in numbers, and an action for want of a policy."""
    policy = subject.policy
    n = x.shape[1]
    usual = u.mean(axis=0)
    reference = simulator.attribute("reference_point") if simulator and not simulator.wrapped else None
    if reference is not None and np.size(reference) == n:
        return "the target", np.asarray(reference, float).ravel(), usual
    if isinstance(policy, LinearPolicy):
        return "the target", policy.arguments()["target"], usual
    if policy and simulator:
        with suppress(DivergedError):
            episode = subject.delayed(
                simulator.episodes((subject.outer or policy).controller(), 1, stream(0, "plot", 0))
            )
            return "the end of an episode", episode.x[-1], episode.u[-1]
    if policy and policy.value:
        point = policy.value.dictionary.input_units(n).centre
        return "the target" if subject.settings.get("target") else "the centre of the value's features", point, usual
    return "the middle of the data", x.mean(axis=0), usual


def control_law(
    feedback: Feedback, linear: Linearisation, simulator: Simulator | None, settings: ExplainSettings
) -> str:
    states = linear.states
    whole = settings.all_terms or len(states) <= WIDEST or feedback.gain.size <= _MOST_TERMS
    formulas = []
    for name, steady, row in zip(linear.actions, linear.u, feedback.gain, strict=True):
        effect = np.abs(row) * linear.std
        negligible = _NO_GAIN * effect.max()
        shown = np.flatnonzero(effect > negligible)
        rest = ""
        if not whole:
            shown = shown[np.argsort(-effect[shown], kind="stable")[:_LARGEST]]
            rest = f"{len(states) - len(shown)} smaller terms"
        terms = [(steady, ONE)] if abs(steady) > negligible else []
        terms += [(-row[i], shifted(variable(states[i]), linear.x[i], DIGITS + 1)) for i in shown]
        formulas.append(Formula(variable(name), terms, DIGITS, rest))
    bounds = {f"{low:g} to {high:g}" for low, high in zip(feedback.policy.low, feedback.policy.high, strict=True)}
    clipped = bounds.pop() if len(bounds) == 1 else "the actions' bounds"
    text = (
        f"Control law: the policy's tangent at {linear.where}\n\n{typeset(formulas, settings.latex)}\n\n"
        f"Clip it at {clipped}. {_fidelity(feedback, linear)}"
    )
    if not whole:
        text += "\n--json gives the whole law as numbers, and --all_terms as formulas."
    elif simulator and linear.where == "the target" and len(states) <= WIDEST:
        with suppress(InputError):  # the true model is out of reach, or cannot be stabilised
            text += _beside_lqr(feedback, linear, lqr_on_true_model(simulator).gain)
    return text


def _fidelity(feedback: Feedback, linear: Linearisation) -> str:
    policy = feedback.policy
    if isinstance(policy, LinearPolicy):
        return "The policy is this law everywhere."
    offsets = _NEAR * linear.std * stream(0, "law").standard_normal((500, len(linear.x)))
    actual = feedback.act(linear.x + offsets)
    errors = (linear.u - offsets @ feedback.gain.T).clip(policy.low, policy.high) - actual
    if not (size := np.linalg.norm(actual - linear.u)):
        return "The policy is constant near there."
    return (
        f"At {_NEAR:g} of the states' spread from there, it is off the policy's response by "
        f"{np.linalg.norm(errors) / size:.1%}.\n`koopmanrl export` writes the whole policy."
    )


def _beside_lqr(feedback: Feedback, linear: Linearisation, lqr: Array) -> str:
    if not lqr.any():
        return ""
    ours = "greedy" if isinstance(feedback.policy, ValuePolicy) else "policy"
    labels = [f"{name}, {variable(action).text}" for name in (ours, "LQR") for action in linear.actions]
    listing = _matrix("", labels, linear.states, np.vstack([feedback.gain, lqr]) + 0.0, digits=5)
    share = np.linalg.norm(feedback.gain - lqr) / np.linalg.norm(lqr)
    return (
        f"\n\nFeedback gain, -du/dx, beside that of LQR on the true model\n\n{listing}\n"
        f"They differ by {share:.2%} of LQR's norm."
    )


def _matrix(corner: str, labels: list[str], variables: list[str], values: Array, digits: int) -> str:
    rows = [(label, *(f"{entry:.{digits}g}" for entry in row)) for label, row in zip(labels, values, strict=True)]
    return table((corner, *(variable(name).text for name in variables)), rows)


def linear_dynamics(linear: Linearisation, dt: float | None, closed_loop: bool) -> str:
    """In place of formulas that are too long to read. The loop cannot be closed over a step with action repeat."""
    a = linear.a
    b = linear.b
    assert a is not None and b is not None
    parts = [f"Linearised at {linear.where}, dx[t+1] = A dx[t]" + " + B du[t]" * bool(b.size)]
    if len(a) <= WIDEST:
        both = np.hstack([a, b])
        both[np.abs(both) < 1e-6 * np.abs(both).max(axis=1, keepdims=True)] = 0.0
        labels = [f"{variable(name).text}'" for name in linear.states]
        parts.append(_matrix("A, B" if b.size else "A", labels, linear.states + linear.actions[: b.shape[1]], both, 3))
    else:
        parts[0] += ". --json gives A and B."
    parts += ["Eigenvalues of A, the slowest to decay first", eigenvalue_table(np.linalg.eigvals(a), dt, most=6)]
    if closed_loop and linear.feedback:
        poles = np.linalg.eigvals(a - b @ linear.feedback.gain)
        parts += ["The same under the control law", eigenvalue_table(poles, dt, most=6)]
    return "\n\n".join(parts)
