"""Each kind of policy but the predictive one, as a C function of (c, x, u). Its action is not yet clipped."""

from collections.abc import Callable
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.export.dictionaries import write_dictionary, write_model
from koopmanrl.export.source import Source, each
from koopmanrl.policies.action_search import FINEST_REACH, OFFSETS, narrowing
from koopmanrl.policies.base import Policy
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.gaussian import GaussianPolicy
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.residual import LINEAR_LIMIT, ResidualPolicy
from koopmanrl.policies.value import ValuePolicy


def write_policy(source: Source, policy: Policy) -> None:
    """With `controller_reset` and `controller_step`."""
    source.field("action", len(policy.low))
    if isinstance(policy, LoggedPolicy):
        source.constant("idle_action", policy.idle_action.astype(float))
        _write_function(source, policy.inner, "of_delays")
        _write_delays(source, policy)
    else:
        source.constant("idle_action", np.zeros(len(policy.low)).clip(policy.low, policy.high))
        _write_function(source, policy, "policy")
    source.include("step.c")


def _write_function(source: Source, policy: Policy, name: str) -> None:
    source.function(name, "controller *c, const double *x, double *u", *_STATEMENTS[policy.kind](source, policy))


def _write_delays(source: Source, policy: LoggedPolicy) -> None:
    n = policy.state_size
    periods, middles = np.zeros((2, n)) if policy.turns is None else policy.turns
    source.define(HISTORY=policy.history, DEAD_TIME=policy.dead_time)
    source.constants(periods=periods, middles=middles)
    actions = (policy.history + policy.dead_time) * len(policy.low)
    source.fields("double", states=policy.history * n, actions=actions, delays=policy.inner.state_size)
    source.fields("int", begun=1)
    if policy.dead_time and policy.model:
        write_model(source, policy.model, policy.model.readout[..., :n].transpose(2, 0, 1))
        source.constants(trusted_low=policy.reach[0], trusted_high=policy.reach[1])
        source.include("dead_time.c")
    source.include("delays.c")


def _unscaled(source: Source, units: Standardiser, value: str) -> str:
    source.constants(middle=units.centre, half=units.scale)
    return each(len(units.scale), f"u[i] = middle[i] + half[i] * {value};")


def _linear_in_features(source: Source, policy: Policy, dictionary: Any, weights: Array, out: str) -> list[str]:
    lift = write_dictionary(source, dictionary, policy.state_size)
    features = source.field("features", weights.shape[1])
    return [f"{lift}(c, x, {features});", f"affine({source.layer('weights', weights)}, {features}, {out});"]


def _hidden_layers(source: Source, layers: Any, inputs: str, activation: str) -> tuple[list[str], str]:
    """The statements, and the array that they fill. `activation` is an expression in {v}."""
    lines = []
    for weights, bias in (layers[:2], layers[2:4]):
        hidden = source.field("hidden", len(bias))
        lines.append(f"affine({source.layer('layer', weights, bias)}, {inputs}, {hidden});")
        lines.append(each(len(bias), f"{hidden}[i] = {activation.format(v=f'{hidden}[i]')};"))
        inputs = hidden
    return lines, inputs


def _linear(source: Source, policy: LinearPolicy) -> list[str]:
    at_zero = policy.raw_action(np.zeros(policy.state_size), None)
    return [f"affine({source.layer('gain', -policy.gain, at_zero)}, x, u);"]


def _features(source: Source, policy: FeaturePolicy) -> list[str]:
    lines = _linear_in_features(source, policy, policy.dictionary, policy.weights, "u")
    return [*lines, _unscaled(source, Standardiser.of_box(policy.low, policy.high), "tanh(u[i])")]


def _gaussian(source: Source, policy: GaussianPolicy) -> list[str]:
    m = len(policy.low)
    lines, hidden = _hidden_layers(source, policy.layers, "x", "{v} < 0 ? 0 : {v}")
    mean = source.layer("mean", policy.layers.w3[:m], policy.layers.b3[:m])
    return [*lines, f"affine({mean}, {hidden}, u);", _unscaled(source, policy.units, "tanh(u[i])")]


def _residual(source: Source, policy: ResidualPolicy) -> list[str]:
    n = policy.state_size
    m = len(policy.low)
    weights = policy.weights
    reach = np.reshape(policy.reach, (-1, 1))
    source.fields("double", e=n, y=m)
    source.constants(state_centre=policy.units.centre, state_scale=policy.units.scale)
    lines, hidden = _hidden_layers(source, weights.layers, "c->e", "{v} / sqrt({v} * {v} + 1)")
    return [
        each(n, "c->e[i] = (x[i] - state_centre[i]) / state_scale[i];"),
        *lines,
        f"affine({source.layer('gain', -policy.gain, policy.bias)}, c->e, u);",
        f"affine({source.layer('linear', reach * weights.linear)}, c->e, c->y);",
        each(m, f"u[i] = clip(u[i], -{LINEAR_LIMIT}, {LINEAR_LIMIT}) + c->y[i];"),
        f"affine({source.layer('last', reach * weights.layers.w3, policy.reach * policy.offset)}, {hidden}, c->y);",
        each(m, "u[i] = clip(u[i] + c->y[i], -1e3, 1e3);"),
        each(m, "c->y[i] = u[i] * u[i] * u[i] * u[i];"),
        _unscaled(
            source, Standardiser.of_box(policy.low, policy.high), "u[i] / sqrt(sqrt(sqrt(1 + c->y[i] * c->y[i])))"
        ),
    ]


def _value(source: Source, policy: ValuePolicy) -> list[str]:
    m = len(policy.low)
    size = policy.gain.shape[1]
    lines = _linear_in_features(source, policy, policy.value.dictionary, policy.gain.T, source.field("q", size))
    if policy.between and policy.powers.order == 2:
        source.constants(scaled_low=policy.units(policy.low), scaled_high=policy.units(policy.high))
        return [
            *lines,
            f"minimise_quadratic({m}, c->q, scaled_low, scaled_high, u);",
            _unscaled(source, policy.units, "u[i]"),
        ]
    write_dictionary(source, policy.powers, m, "lift_powers")
    source.define(
        POWERS=size,
        GRID=len(policy.actions),
        OFFSETS=len(OFFSETS),
        FIRST_REACH=policy.reach if policy.between else 0,
        FINEST_REACH=FINEST_REACH,
        NARROWING=narrowing(m),
    )
    source.constants(grid=policy.actions, offsets=OFFSETS)
    source.fields("double", powers=size, trial=m, least=1)
    source.include("search.c")
    return [*lines, "search(c, u);"]


_STATEMENTS: dict[str, Callable[[Source, Any], list[str]]] = {
    LinearPolicy.kind: _linear,
    FeaturePolicy.kind: _features,
    GaussianPolicy.kind: _gaussian,
    ResidualPolicy.kind: _residual,
    ValuePolicy.kind: _value,
}
