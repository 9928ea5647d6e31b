"""The deterministic policy of any agent but `mpc`, as an ONNX model. It takes float32, and computes in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.core.version import VERSION
from koopmanrl.data.delays import delay_state
from koopmanrl.export.graph import Graph, Rows
from koopmanrl.export.onnx_dictionaries import lifted, model_step, scaled, sigmoid, unscaled
from koopmanrl.policies.action_search import FINEST_REACH, MAX_SWEEPS, OFFSETS, narrowing
from koopmanrl.policies.base import Policy
from koopmanrl.policies.choices import ChoicePolicy
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.gaussian import GaussianPolicy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.residual import LINEAR_LIMIT, ResidualPolicy
from koopmanrl.policies.value import ValuePolicy

_OPSET = 17
_IR_VERSION = 8  # the oldest that has it


def onnx_model(policy: Policy) -> bytes:
    """From `observation` to `action`. A policy with a past also takes `memory`, zero at first, and gives the next."""
    graph = Graph()
    x = graph("Cast", Rows(graph, "observation"), to=TensorProto.DOUBLE)
    inputs = [_port("observation", policy.state_size)]
    kind = TensorProto.INT64 if policy.discrete else TensorProto.FLOAT
    outputs = [_port("action", len(policy.low), kind)]
    acting = policy
    if isinstance(policy, LoggedPolicy):
        acting = policy.inner
        if policy.turns is not None:
            periods, near = policy.turns
            x -= ((x - near) / np.where(periods > 0, periods, np.inf)).apply("Round") * periods
    if isinstance(policy, LoggedPolicy) and policy.history + policy.dead_time > 1:
        action, memory, size = _with_memory(policy, x, Rows(graph, "memory"))
        graph.nodes.append(helper.make_node("Identity", [memory.name], ["next_memory"]))
        inputs.append(_port("memory", size, TensorProto.DOUBLE))
        outputs.append(_port("next_memory", size, TensorProto.DOUBLE))
    else:
        action = _action(acting, x)
    graph.nodes.append(helper.make_node("Cast", [action.name], ["action"], to=kind))
    model = helper.make_model(
        graph.finished("policy", inputs, outputs),
        producer_name="koopmanrl",
        producer_version=VERSION,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    return bytes(model.SerializeToString())


def _port(name: str, size: int, kind: int = TensorProto.FLOAT) -> Any:
    return helper.make_tensor_value_info(name, kind, ["batch", size])


def _action(policy: Policy, x: Rows) -> Rows:
    if policy.kind not in _RAW_ACTIONS:
        raise InputError("ONNX cannot hold a predictive controller's solver. Export it with --format c.")
    return _RAW_ACTIONS[policy.kind](policy, x).clip(policy.low, policy.high)


def _with_memory(policy: LoggedPolicy, x: Rows, memory: Rows) -> tuple[Rows, Rows, int]:
    """The action, the next memory and its size. It holds a 1, the past states and the past actions, oldest first."""
    n = policy.state_size
    h = policy.history
    waiting = h - 1 + policy.dead_time
    idle = np.tile(policy.idle_action, waiting)
    size = 1 + (h - 1) * n + len(idle)
    still = x @ np.c_[np.zeros(n), np.tile(np.eye(n), h - 1), np.zeros((n, len(idle)))]
    memory -= (still + np.r_[1, np.zeros((h - 1) * n), idle]) * (memory[0] - 1)
    rows = memory.beside(x)
    states = np.r_[1 : 1 + (h - 1) * n, size : size + n].reshape(h, n)
    actions = np.arange(size - len(idle), size).reshape(waiting, -1)

    model = policy.model
    if model is None or model.observer is None:
        z = rows[delay_state(states, actions[: h - 1])]
    else:
        z = x @ np.zeros((n, len(model.observer))) + model.observer[:, 0]
        for t in range(h):
            z = model_step(model, z, rows[actions[t - 1]]) if t else z
            z += (rows[states[t]] - z[range(n)]) @ model.observer[:, 1:].T
    free = np.full(policy.inner.state_size - n, np.inf)
    for arriving in actions[h - 1 :]:
        assert model is not None
        z = model_step(model, z, rows[arriving]).clip(*np.hstack([policy.reach, [-free, free]]))
    u = _action(policy.inner, z)
    return u, rows[np.r_[0, states[1:].ravel(), actions[1:].ravel()]].beside(u), size


def _linear(policy: LinearPolicy, x: Rows) -> Rows:
    return x @ -policy.gain.T + policy.raw_action(np.zeros(policy.state_size), None)


def _features(policy: FeaturePolicy, x: Rows) -> Rows:
    y = lifted(policy.dictionary, x, policy.state_size) @ policy.weights.T
    return unscaled(y.apply("Tanh"), Standardiser.of_box(policy.low, policy.high))


def _choices(policy: ChoicePolicy, x: Rows) -> Rows:
    costs = lifted(policy.dictionary, x, policy.state_size) @ -policy.weights.T
    choices = (
        x.graph("Gather", np.arange(low, high + 1)[:, None], costs[range(group.start, group.stop)].least())
        for group, low, high in zip(policy.coding.groups, policy.low, policy.high, strict=True)
    )
    return Rows.beside(*choices)


def _gaussian(policy: GaussianPolicy, x: Rows) -> Rows:
    m = len(policy.low)
    w1, b1, w2, b2, w3, b3 = policy.layers
    hidden = ((x @ w1.T + b1).apply("Max", 0) @ w2.T + b2).apply("Max", 0)
    return unscaled((hidden @ w3[:m].T + b3[:m]).apply("Tanh"), policy.units)


def _residual(policy: ResidualPolicy, x: Rows) -> Rows:
    e = scaled(x, Standardiser(policy.centre, policy.scale))
    first, second = np.hsplit(policy.second, [len(policy.first)])
    hidden = sigmoid(sigmoid(e.affine(policy.first)) @ first.T + e.affine(second))
    feedback = (e @ -policy.gain.T + policy.bias).clip(-LINEAR_LIMIT, LINEAR_LIMIT)
    y = (feedback + e.beside(hidden).affine(policy.readout)).clip(-1e3, 1e3)
    return unscaled(y / (y.apply("Pow", 8) + 1).apply("Pow", 1 / 8), policy.actions)


def _value(policy: ValuePolicy, x: Rows) -> Rows:
    q = lifted(policy.value.dictionary, x, policy.state_size) @ policy.gain
    if policy.between and policy.powers.order == 2:
        return unscaled(_least_of_quadratic(policy, q), policy.units)
    u = x.graph("Gather", policy.actions, (q @ policy.table).least())
    m = len(policy.low)
    reach = policy.reach if policy.between else 0
    while reach > FINEST_REACH:
        for span in np.diag(policy.high - policy.low):
            steps = reach * np.outer(OFFSETS, span)
            trials = ((u + step).clip(policy.low, policy.high) for step in steps)
            costs = ((lifted(policy.powers, trial, m) * q) @ np.ones((policy.gain.shape[1], 1)) for trial in trials)
            u = (u + x.graph("Gather", steps, Rows.beside(*costs).least())).clip(policy.low, policy.high)
        reach /= narrowing(m)
    return u


def _least_of_quadratic(policy: ValuePolicy, q: Rows) -> Rows:
    """As `minimise_quadratic`, by exact steps along each action in turn."""
    m = len(policy.low)
    low, high = policy.units(np.array([policy.low, policy.high]))
    middle = (low + high) / 2
    terms = policy.powers.terms(m)
    columns = np.array([[terms.index((min(i, j), max(i, j))) for j in range(m)] for i in range(m)])
    hessian = [q[row] * (1 + axis) for row, axis in zip(columns, np.eye(m), strict=True)]
    linear = [q[1 + i] for i in range(m)]
    curvature = [hessian[i][i].apply("Max", 2e-20) for i in range(m)]

    def sweep(a: Rows) -> Rows:
        for i, axis in enumerate(np.eye(m)):
            a = a * (1 - axis) + middle * axis
            gradient = (a * hessian[i]) @ np.ones((m, 1)) + linear[i]
            a = (a - gradient / curvature[i] * axis).clip(low, high)
        return a

    start = q @ np.zeros((len(terms), m)) + middle
    return sweep(start) if m == 1 else q.graph.repeated(MAX_SWEEPS, sweep, start)


_RAW_ACTIONS: dict[str, Callable[[Any, Rows], Rows]] = {
    LinearPolicy.kind: _linear,
    FeaturePolicy.kind: _features,
    ChoicePolicy.kind: _choices,
    GaussianPolicy.kind: _gaussian,
    ResidualPolicy.kind: _residual,
    ValuePolicy.kind: _value,
}
