"""The numbers of a predictive controller, for `c/quadratic_program.c`, `c/plan.c`, `c/sensors.c` and `c/loop.c`."""

import numpy as np

from koopmanrl.export.dictionaries import write_model
from koopmanrl.export.source import Source
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive import loop, sensors
from koopmanrl.policies.predictive.policy import FAR, PredictivePolicy
from koopmanrl.policies.predictive.program import DAMPING

_PASSES = 20  # of the solver, for each unknown
# What the C takes from the Python under the same name.
_OF_LOOP = ("ABSURD", "LOST", "WEAK", "FIRST_ROUNDS", "LONGEST_ROUND", "ON_BOUND", "SATURATING", "RESTLESS")
_OF_SENSORS = ("CALM", "ABRUPT", "BAND", "SCATTERS", "AWAY", "FORGETTING", "PUSH", "LIVELY", "NUDGE")
_OF_COST = ("stage", "final", "reads", "costed", "basis")
_OF_CONSTRAINTS = ("rated", "rates", "limited", "signs", "slacks", "state_limits", "origins", "shares")
# The state that each sensor has.
_SENSOR_NUMBERS = (
    "innovation",
    "last_reading",
    "anchor",
    "trusted_state",
    "trusted_bias",
    "repeats",
    "pushes",
    "unanswered",
    "scatter",
)
_SENSOR_FLAGS = ("verdict", "jumped", "lively", "stuck", "away", "missing")


def write_predictive(source: Source, policy: PredictivePolicy) -> None:
    predictor = policy.predictor
    design = policy.design
    program = policy.program
    running = loop.Loop(program)
    n = program.n
    m = program.m
    unknowns = program.unknowns
    reads = len(program.reads)
    limits = program.moves + len(program.rated) + len(program.limited)
    active = unknowns + 2
    line = running.trajectory.size
    source.define(
        STATES=n,
        MEASURED=predictor.measured,
        ACTIONS=m,
        WIDTH=program.width,
        READS=reads,
        HISTORY=predictor.model.delays,
        NOW=program.now,
        ROWS=program.rows,
        HORIZON=design.horizon,
        RANK=len(design.stage),
        KNOTS=len(design.knots),
        MOVES=program.moves,
        UNKNOWNS=unknowns,
        LIMITS=limits,
        RATES=len(program.rated),
        STATE_LIMITS=len(program.limited),
        WEIGHS_ACTIONS=int(program.weighs_actions),
        LINEAR=int(predictor.linear),
        WATCHED=int(design.patience is not None),
        HAS_SAFE_ACTION=int(design.safe_action is not None),
        MOST_MISSING=sensors.DEAD,
        MOST_ACTIVE=active,
        MOST_PASSES=_PASSES * unknowns,
        DAMPING=DAMPING,
        STIFFNESS=program.stiffness,
        SETPOINT_POLE=design.setpoint_pole,
        FARTHEST_DISTURBANCE=FAR,
        FARTHEST_APPLIED=policy.farthest_applied,
        **{name: getattr(loop, name) for name in _OF_LOOP},
        **{name: getattr(sensors, name) for name in _OF_SENSORS},
    )
    source.constants(
        centres=predictor.units.centre,
        scales=predictor.units.scale,
        columns=predictor.columns,
        rest=design.rest,
        noise=design.noise,
        correction=design.correction,
        lowest=design.limits[0],
        highest=design.limits[1],
        reach=loop.INSIDE * design.rate,
        periods=np.zeros(n) if design.periods is None else design.periods,
        safe_action=np.zeros(m) if design.safe_action is None else design.safe_action,
        disturbance_gain=running.disturbance_gain,
        jumps=[sensor.jump for sensor in running.sensors],
        patience=np.transpose([sensor.patience for sensor in running.sensors]),
        **{name: getattr(program, name) for name in _OF_COST + _OF_CONSTRAINTS},
    )
    source.fields("double", target=n, inputs=program.width - n, bias=n, line=line, before=line, travel=1)
    source.fields("double", point=reads, offsets=n, jacobian=n * reads, reference=n + 2 * m, free=line)
    source.fields("double", effects=(design.horizon + 1) * program.width * program.moves)
    source.fields("double", hessian=unknowns**2, gradient=unknowns, solution=unknowns, matrix=limits * unknowns)
    source.fields("double", lower=limits, upper=limits, gram=active**2, wanted=active, multipliers=active)
    source.fields("double", anchor_actions=n * m, **dict.fromkeys(_SENSOR_NUMBERS, n))
    source.fields("int", active=active, sides=active, begun=1, **dict.fromkeys(_SENSOR_FLAGS, n))
    _write_tangent(source, predictor)
    source.include("quadratic_program.c", "plan.c", "sensors.c", "loop.c")


def _write_tangent(source: Source, predictor: Predictor) -> None:
    """`tangent(c)` goes from `point` to `offsets` and `jacobian`, as `Predictor.tangents` does."""
    reads = len(predictor.columns)
    if predictor.linear:
        parts = zip(("offsets", "jacobian"), predictor.tangents(np.zeros((reads, 1))), strict=True)
        copies = [f"memcpy(c->{name}, {source.constant(name, part)}, sizeof c->{name});" for name, part in parts]
        source.function("tangent", "controller *c", *copies)
        return
    write_model(source, predictor.model, predictor.weights, vjp=True)
    _, phi, psi = predictor.weights.shape
    source.constants(covered_low=predictor.box[0], covered_high=predictor.box[1])
    source.fields("double", inside=reads, raw=reads, d_phi=phi, d_psi=psi)
    source.include("tangent.c")
