"""Each kind of policy but the predictive one, as a C function of (c, x, u). Its action is not yet clipped."""

from collections.abc import Callable
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.export.dictionaries import write_dictionary, write_model
from koopmanrl.export.source import Source, each
from koopmanrl.policies.action_search import FINEST_REACH, OFFSETS, narrowing
from koopmanrl.policies.base import Policy
from koopmanrl.policies.choices import ChoicePolicy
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
    source.define(
        HISTORY=policy.history, DEAD_TIME=policy.dead_time, LATENT=policy.model.latent_states if policy.model else 0
    )
    source.constants(periods=periods, middles=middles)
    actions = (policy.history + policy.dead_time) * len(policy.low)
    source.fields("double", states=policy.history * n, actions=actions, delays=policy.inner.state_size)
    source.fields("int", begun=1)
    if model := policy.model:
        write_model(source, model, model.readout.transpose(2, 0, 1)[: n + model.latent_states])
        source.define(DELAYS=model.delays, NEWEST=n + model.latent_states)
        source.constants(trusted_low=policy.reach[0], trusted_high=policy.reach[1])
        if model.observer is not None:
            source.constants(observer_start=model.observer[:, 0], observer_gain=model.observer[:, 1:])
        source.include("model_step.c")
    source.include("delays.c")


def _unscaled(source: Source, units: Standardiser, value: str) -> str:
    source.constants(middle=units.centre, half=units.scale)
    return each(len(units.scale), f"u[i] = middle[i] + half[i] * {value};")


def _linear_in_features(source: Source, policy: Policy, dictionary: Any, weights: Array, out: str) -> list[str]:
    lift = write_dictionary(source, dictionary, policy.state_size)
    features = source.field("features", weights.shape[1])
    return [f"{lift}(c, x, {features});", f"affine({source.layer('weights', weights)}, {features}, {out});"]


def _linear(source: Source, policy: LinearPolicy) -> list[str]:
    at_zero = policy.raw_action(np.zeros(policy.state_size), None)
    return [f"affine({source.layer('gain', -policy.gain, at_zero)}, x, u);"]


def _features(source: Source, policy: FeaturePolicy) -> list[str]:
    lines = _linear_in_features(source, policy, policy.dictionary, policy.weights, "u")
    return [*lines, _unscaled(source, Standardiser.of_box(policy.low, policy.high), "tanh(u[i])")]


def _choices(source: Source, policy: ChoicePolicy) -> list[str]:
    scores = source.field("scores", len(policy.weights))
    return [
        *_linear_in_features(source, policy, policy.dictionary, policy.weights, scores),
        *(
            f"u[{i}] = action_low[{i}] + greatest({group.stop - group.start}, {scores} + {group.start});"
            for i, group in enumerate(policy.coding.groups)
        ),
    ]


def _gaussian(source: Source, policy: GaussianPolicy) -> list[str]:
    m = len(policy.low)
    w1, b1, w2, b2, w3, b3 = policy.layers
    source.fields("double", h1=len(b1), h2=len(b2))
    return [
        f"affine({source.layer('first', w1, b1)}, x, c->h1);",
        each(len(b1), "if (c->h1[i] < 0) c->h1[i] = 0;"),
        f"affine({source.layer('second', w2, b2)}, c->h1, c->h2);",
        each(len(b2), "if (c->h2[i] < 0) c->h2[i] = 0;"),
        f"affine({source.layer('mean', w3[:m], b3[:m])}, c->h2, u);",
        _unscaled(source, policy.units, "tanh(u[i])"),
    ]


def _residual(source: Source, policy: ResidualPolicy) -> list[str]:
    n = policy.state_size
    m = len(policy.low)
    width = len(policy.first)
    source.fields("double", rows=2 * width + n, y=m)  # (h₁, e, h₂), so that each layer's input is one block
    source.constants(state_centre=policy.centre, state_scale=policy.scale)
    e = f"c->rows + {width}"
    second = source.layer("second", np.delete(policy.second, width, axis=1), policy.second[:, width])
    return [
        each(n, f"c->rows[{width} + i] = (x[i] - state_centre[i]) / state_scale[i];"),
        f"affine({source.layer('first', policy.first[:, 1:], policy.first[:, 0])}, {e}, c->rows);",
        each(width, "c->rows[i] /= sqrt(c->rows[i] * c->rows[i] + 1);"),
        f"double *h = {e} + {n};",
        f"affine({second}, c->rows, h);",
        each(width, "h[i] /= sqrt(h[i] * h[i] + 1);"),
        f"affine({source.layer('gain', -policy.gain, policy.bias)}, {e}, u);",
        f"affine({source.layer('last', policy.readout[:, 1:], policy.readout[:, 0])}, {e}, c->y);",
        each(m, f"u[i] = clip(clip(u[i], -{LINEAR_LIMIT}, {LINEAR_LIMIT}) + c->y[i], -1e3, 1e3);"),
        each(m, "c->y[i] = u[i] * u[i] * u[i] * u[i];"),
        _unscaled(source, policy.actions, "u[i] / sqrt(sqrt(sqrt(1 + c->y[i] * c->y[i])))"),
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
    ChoicePolicy.kind: _choices,
    GaussianPolicy.kind: _gaussian,
    ResidualPolicy.kind: _residual,
    ValuePolicy.kind: _value,
}
