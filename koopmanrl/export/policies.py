"""Each kind of policy but the predictive one, as a C function of (c, x, u). Its action is not yet clipped."""

from collections.abc import Callable
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.export.dictionaries import lifted
from koopmanrl.export.source import Source, each, number
from koopmanrl.policies.action_search import FINEST_REACH, OFFSETS, narrowing
from koopmanrl.policies.base import Policy
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.gaussian import GaussianPolicy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.residual import LINEAR_LIMIT, ResidualPolicy
from koopmanrl.policies.value import ValuePolicy


def policy_function(source: Source, policy: Policy, name: str = "policy") -> str:
    return source.function(name, "const double *x, double *u", *_WRITERS[policy.kind](source, policy))


def _unscaled(source: Source, units: Standardiser, value: str) -> str:
    middle, half = (
        source.constant("middle", units.centre.astype(float)),
        source.constant("half", units.scale.astype(float)),
    )
    return each(len(units.scale), f"u[i] = {middle}[i] + {half}[i] * {value};")


def _linear_in_features(source: Source, policy: Policy, dictionary: Any, weights: Array, out: str) -> list[str]:
    lift, features = lifted(source, dictionary, policy.state_size), source.field("features", weights.shape[1])
    return [f"{lift.forward}(c, x, {features});", f"affine({source.layer('weights', weights)}, {features}, {out});"]


def _linear(source: Source, policy: LinearPolicy) -> list[str]:
    return [f"affine({source.layer('law', -policy.gain, policy.raw_action(np.zeros(policy.state_size), None))}, x, u);"]


def _features(source: Source, policy: FeaturePolicy) -> list[str]:
    lines = _linear_in_features(source, policy, policy.dictionary, policy.weights, "u")
    return [*lines, _unscaled(source, Standardiser.of_box(policy.low, policy.high), "tanh(u[i])")]


def _hidden_layers(source: Source, layers: Any, inputs: str, activation: str) -> tuple[list[str], str]:
    """The statements, and the array that they fill. `activation` is an expression in {v}."""
    lines = []
    for weights, bias in (layers[:2], layers[2:4]):
        hidden = source.field("hidden", len(bias))
        lines.append(f"affine({source.layer('layer', weights, bias)}, {inputs}, {hidden});")
        lines.append(each(len(bias), f"{hidden}[i] = {activation.format(v=f'{hidden}[i]')};"))
        inputs = hidden
    return lines, inputs


def _gaussian(source: Source, policy: GaussianPolicy) -> list[str]:
    layers, m = policy.layers, len(policy.low)
    lines, hidden = _hidden_layers(source, layers, "x", "{v} < 0 ? 0 : {v}")
    mean = source.layer("mean", layers.w3[:m], layers.b3[:m])
    return [*lines, f"affine({mean}, {hidden}, u);", _unscaled(source, policy.units, "tanh(u[i])")]


def _residual(source: Source, policy: ResidualPolicy) -> list[str]:
    n, m, weights, reach = policy.state_size, len(policy.low), policy.weights, np.reshape(policy.reach, (-1, 1))
    e, y = source.field("e", n), source.field("y", m)
    centre, scale = source.constant("centre", policy.units.centre), source.constant("scale", policy.units.scale)
    lines, hidden = _hidden_layers(source, weights.layers, e, "{v} / sqrt({v} * {v} + 1)")
    return [
        each(n, f"{e}[i] = (x[i] - {centre}[i]) / {scale}[i];"),
        *lines,
        f"affine({source.layer('law', -policy.gain, policy.bias)}, {e}, u);",
        f"affine({source.layer('linear', reach * weights.linear)}, {e}, {y});",
        each(m, f"u[i] = clip(u[i], -{LINEAR_LIMIT}, {LINEAR_LIMIT}) + {y}[i];"),
        f"affine({source.layer('last', reach * weights.layers.w3, policy.reach * policy.offset)}, {hidden}, {y});",
        each(m, f"u[i] = clip(u[i] + {y}[i], -1e3, 1e3);"),
        each(m, f"{y}[i] = u[i] * u[i] * u[i] * u[i];"),
        _unscaled(
            source, Standardiser.of_box(policy.low, policy.high), f"u[i] / sqrt(sqrt(sqrt(1 + {y}[i] * {y}[i])))"
        ),
    ]


def _value(source: Source, policy: ValuePolicy) -> list[str]:
    m, size = len(policy.low), policy.gain.shape[1]
    q = source.field("q", size)
    lines = _linear_in_features(source, policy, policy.value.dictionary, policy.gain.T, q)
    if policy.between and policy.powers.order == 2:
        low, high = (source.constant("bound", policy.units(bound)) for bound in (policy.low, policy.high))
        return [*lines, f"minimise_quadratic({m}, {q}, {low}, {high}, u);", _unscaled(source, policy.units, "u[i]")]

    lift, powers, least = (
        lifted(source, policy.powers, m).forward,
        source.field("powers", size),
        source.field("least", 1),
    )
    consider = source.function(
        "consider",
        "const double *trial, double *u",
        f"{lift}(c, trial, {powers});",
        f"const double value = dot({size}, {powers}, {q});",
        f"if (value < *{least}) {{\n    *{least} = value;\n    {each(m, 'u[i] = trial[i];')}\n}}",
    )
    grid = source.constant("grid", policy.actions)
    lines += [
        each(m, "u[i] = NAN;"),
        f"*{least} = HUGE_VAL;",
        each(len(policy.actions), f"{consider}(c, {grid} + i * {m}, u);"),
    ]
    if not policy.between:
        return lines
    trial, offsets = source.field("trial", m), source.constant("offsets", OFFSETS)
    return [
        *lines,
        f"for (double reach = {number(policy.reach)}; reach > {FINEST_REACH}; reach /= {narrowing(m)}) {{",
        f"    for (int axis = 0; axis < {m}; axis++) {{",
        "        const double low = action_low[axis], high = action_high[axis], start = u[axis];",
        f"        memcpy({trial}, u, sizeof {trial});",
        f"        *{least} = HUGE_VAL;",
        f"        for (int i = 0; i < {len(OFFSETS)}; i++) {{",
        f"            {trial}[axis] = clip(start + reach * (high - low) * {offsets}[i], low, high);",
        f"            {consider}(c, {trial}, u);",
        "        }\n    }\n}",
    ]


def _logged(source: Source, policy: LoggedPolicy) -> list[str]:
    """`states` and `actions` hold the past, the latest first."""
    n, m, h, dead = policy.state_size, len(policy.low), policy.history, policy.dead_time
    inner, remembered = policy_function(source, policy.inner, "of_delays"), h - 1 + dead
    turning = []
    if policy.turns is not None:
        angles, (periods, middle) = source.field("angles", n), (source.constant("turns", row) for row in policy.turns)
        turning = [each(n, f"{angles}[i] = nearest_turn(x[i], {middle}[i], {periods}[i]);"), f"x = {angles};"]
    if not remembered:
        return [*turning, f"{inner}(c, x, u);"]
    states, actions = source.field("states", h * n), source.field("actions", remembered * m)
    z, begun = source.field("delays", h * n + (h - 1) * m), source.field("begun", 1, "int") + "[0]"

    def pushed(array: str, size: int, count: int, new: str) -> str:
        moved = f"memmove({array} + {size}, {array}, {size * (count - 1)} * sizeof(double));\n"
        return (moved if count > 1 else "") + each(size, f"({array})[i] = {new};")

    lines = [
        f"if (!{begun}) {{",
        "    " + each(h * n, f"{states}[i] = x[i % {n}];"),
        "    " + each(remembered * m, f"{actions}[i] = idle_action[i % {m}];"),
        f"    {begun} = 1;\n}}",
        pushed(states, n, h, "x[i]"),
        f"memcpy({z}, {states}, sizeof {states});",
        each((h - 1) * m, f"{z}[{h * n} + i] = {actions}[{dead * m} + i];") if h > 1 else "",
    ]
    if model := policy.model:
        weights = model.readout[:, :, :n].transpose(2, 1, 0)
        of_z, of_u = model.tensor.state_dictionary, model.tensor.action_dictionary
        phi, psi, heads = (
            source.field(name, size)
            for name, size in zip(
                ("phi", "psi", "heads"), (weights.shape[2], weights.shape[1], n * weights.shape[1]), strict=True
            )
        )
        low, high = (source.constant("reach", side) for side in policy.reach)
        ahead = source.function(
            "ahead",
            "const double *arriving",
            f"{lifted(source, of_z, len(model.tensor.decoder)).forward}(c, {z}, {phi});",
            f"{lifted(source, of_u, m).forward}(c, arriving, {psi});",
            f"affine({source.layer('model', weights.reshape(-1, weights.shape[2]))}, {phi}, {heads});",
            pushed(
                z, n, h, f"clip(dot({weights.shape[1]}, {heads} + i * {weights.shape[1]}, {psi}), {low}[i], {high}[i])"
            ),
            pushed(f"{z} + {h * n}", m, h - 1, "arriving[i]") if h > 1 else "",
        )
        lines.append(each(dead, f"{ahead}(c, {actions} + ({dead - 1} - i) * {m});"))
    kept = "isnan(u[i]) ? c->action[i] : clip(u[i], action_low[i], action_high[i])"
    return [*turning, *lines, f"{inner}(c, {z}, u);", pushed(actions, m, remembered, kept)]


_WRITERS: dict[str, Callable[[Source, Any], list[str]]] = {
    LinearPolicy.kind: _linear,
    FeaturePolicy.kind: _features,
    GaussianPolicy.kind: _gaussian,
    ResidualPolicy.kind: _residual,
    ValuePolicy.kind: _value,
    LoggedPolicy.kind: _logged,
}
