"""The numbers of a predictive controller, for the pieces of C that `write_predictive` names."""

import numpy as np
import scipy.linalg

from koopmanrl.export.dictionaries import write_model
from koopmanrl.export.source import Source
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive import loop, sensors
from koopmanrl.policies.predictive.design import Design
from koopmanrl.policies.predictive.policy import FAR, PredictivePolicy
from koopmanrl.policies.predictive.program import DAMPING, Program

_PASSES = 20  # of the solver, for each unknown
_ROUNDINGS = 8  # by which a sum may be off
# What the C takes from the Python under the same name.
_OF_LOOP = ("ABSURD", "LOST", "WEAK", "FIRST_ROUNDS", "LONGEST_ROUND", "SATURATING", "RESTLESS")
_OF_SENSORS = ("CALM", "ABRUPT", "BAND", "SCATTERS", "AWAY", "FORGETTING", "PUSH", "LIVELY", "NUDGE")
_OF_PACE = ("FIRST_INTERVAL", "LONGEST_INTERVAL", "OVERDUE", "PACE_RATE", "SLOW")
_OF_CONSTRAINTS = ("rates", "limited", "signs", "state_limits", "origins", "shares")
# The state that each sensor has.
_SENSOR_NUMBERS = (
    *("innovation", "last_reading", "anchor", "trusted_state", "trusted_bias"),
    *("repeats", "pushes", "unanswered", "scatter", "interval"),
)
_SENSOR_FLAGS = ("verdict", "jumped", "lively", "stuck", "away", "missing", "readings")


def write_predictive(source: Source, policy: PredictivePolicy) -> int:
    """Returns about the most multiplications that a step can take."""
    predictor = policy.predictor
    program = policy.program
    rounding = _ROUNDINGS * float(np.finfo(source.dtype).eps)
    _write_loop(source, policy, rounding)
    of_tangent = _write_tangent(source, predictor)
    source.include("line.c")
    of_program = _write_linear(source, program) if predictor.linear else _write_nonlinear(source, program, of_tangent)
    of_solver = _write_solver(source, program, rounding)
    of_filter = _write_filter(source, policy.design)
    source.include("sensors.c", "loop.c")
    return (2 + loop.FIRST_ROUNDS) * (of_tangent + program.width**3) + of_program + of_solver + of_filter


def _write_loop(source: Source, policy: PredictivePolicy, rounding: float) -> None:
    predictor = policy.predictor
    design = policy.design
    program = policy.program
    running = loop.Loop(program)
    n = program.n
    m = program.m
    measured = predictor.measured
    reads = len(program.reads)
    line = running.trajectory.size
    source.define(
        STATES=n,
        MEASURED=measured,
        ACTIONS=m,
        WIDTH=program.width,
        READS=reads,
        HISTORY=predictor.model.delays,
        NOW=program.now,
        ROWS=program.rows,
        HORIZON=design.horizon,
        KNOTS=len(design.knots),
        MOVES=program.moves,
        UNKNOWNS=program.unknowns,
        LIMITS=program.limits,
        RATES=len(program.rated),
        STATE_LIMITS=len(program.limited),
        WEIGHS_ACTIONS=int(program.weighs_actions),
        LINEAR=int(predictor.linear),
        WATCHED=int(design.patience is not None),
        HAS_SAFE_ACTION=int(design.safe_action is not None),
        MOST_MISSING=sensors.DEAD,
        SETPOINT_POLE=design.setpoint_pole,
        FARTHEST_DISTURBANCE=FAR,
        FARTHEST_APPLIED=policy.farthest_applied,
        ROUNDING=rounding,
        ON_BOUND=max(loop.ON_BOUND, rounding**0.5),
        **{name: getattr(loop, name) for name in _OF_LOOP},
        **{name: getattr(sensors, name) for name in _OF_SENSORS + _OF_PACE},
    )
    largest = np.abs([policy.low, policy.high, policy.actions.centre]).max(axis=0) / policy.actions.scale
    source.constants(
        centres=predictor.units.centre,
        scales=predictor.units.scale,
        columns=predictor.columns,
        reads=program.reads,
        rest=design.rest,
        noise=design.noise,
        steered=(design.state_weights[:measured] > 0).astype(int),
        lowest=design.limits[0],
        highest=design.limits[1],
        reach=np.clip(design.rate - rounding * largest, design.rate / 2, loop.INSIDE * design.rate),
        periods=np.zeros(measured) if design.periods is None else design.periods,
        safe_action=np.zeros(m) if design.safe_action is None else design.safe_action,
        disturbance_gain=running.disturbance_gain,
        declared=[sensor.declared for sensor in running.sensors],
        jumps=[sensor.jump for sensor in running.sensors],
        patience=np.transpose([sensor.patience for sensor in running.sensors]),
        **{name: getattr(program, name) for name in _OF_CONSTRAINTS},
    )
    source.fields("double", line=line, free=line, setpoints=(design.horizon + 1) * measured, lag=measured)
    source.fields("double", inputs=program.width - n, bias=n, reference=n + 2 * m, travel=1)
    source.fields("double", point=reads, offsets=n, jacobian=n * reads)
    source.fields("double", anchor_actions=measured * m, **dict.fromkeys(_SENSOR_NUMBERS, measured))
    source.fields("int", begun=1, **dict.fromkeys(_SENSOR_FLAGS, measured))


def _write_tangent(source: Source, predictor: Predictor) -> int:
    """`tangent(c)` goes from `point` to `offsets` and `jacobian`, as `Predictor.tangents` does. Returns its work."""
    reads = len(predictor.columns)
    if predictor.linear:
        parts = zip(("offsets", "jacobian"), predictor.tangents(np.zeros((reads, 1))), strict=True)
        copies = [
            f"memcpy(c->{name}, {source.constant('model_' + name, part)}, sizeof c->{name});" for name, part in parts
        ]
        source.function("tangent", "controller *c", *copies)
        return predictor.n * reads
    before = source.numbers
    write_model(source, predictor.model, predictor.weights, vjp=True)
    of_features = source.numbers - before - predictor.weights.size
    _, phi, psi = predictor.weights.shape
    source.constants(covered_low=predictor.box[0], covered_high=predictor.box[1])
    source.fields("double", inside=reads, raw=reads, d_phi=phi, d_psi=psi)
    source.include("tangent.c")
    return 2 * predictor.weights.size + (1 + 2 * predictor.n) * (of_features + 2 * (phi + psi) + reads)


def _write_linear(source: Source, program: Program) -> int:
    """With H = LLᵀ, the gains give Lᵀ times the plan that meets no limit."""
    n = program.n
    moves = program.moves
    jacobian = program.predictor.jacobian_at(np.zeros(program.width))[..., None]
    nothing = np.zeros((program.rows, program.width, 0))
    forced, of_moves, _ = program.condense(nothing, jacobian, np.zeros((len(program.costed), 0)))
    factor = np.linalg.cholesky(program.hessian(of_moves))
    normals = scipy.linalg.solve_triangular(factor, program.constraints(forced).T, lower=True).T
    lengths = np.linalg.norm(normals, axis=1)

    gradients = np.zeros_like(forced)  # of the cost in the moves, for a unit error in each number of the trajectory
    for start in program.starts:
        weights = program.stage if start < program.starts[-1] else program.final
        costed = start + program.costed[: weights.shape[1]]
        gradients[costed] += weights.T @ weights @ forced[costed]
    gains = -scipy.linalg.solve_triangular(factor[:moves, :moves], gradients.T, lower=True).T
    gains = gains.reshape(program.rows, program.width, moves)
    source.constants(
        knots=program.design.knots,
        normals=normals / lengths[:, None],
        lengths=lengths,
        state_gains=gains[program.now :, :n],
        last_gains=gains[program.now - 1, program.actions],
        steady_gains=-gains[:, program.actions].sum(axis=0),
    )
    source.include("linear_program.c")
    return len(program.starts) * n * (len(program.reads) + moves)


def _write_nonlinear(source: Source, program: Program, of_tangent: int) -> int:
    unknowns = program.unknowns
    steps = len(program.starts)
    source.define(RANK=len(program.stage), DAMPING=DAMPING, STIFFNESS=program.stiffness)
    source.constants(
        **{name: getattr(program, name) for name in ("stage", "final", "costed", "basis", "rated", "slacks")}
    )
    source.fields("double", before=program.rows * program.width, effects=steps * program.width * program.moves)
    source.fields("double", hessian=unknowns**2, normals=program.limits * unknowns, lengths=program.limits)
    source.include("nonlinear_program.c")
    of_forecast = program.n * len(program.reads) + program.width + np.count_nonzero(program.stage)
    of_step = of_tangent + (1 + program.moves) * (of_forecast + len(program.stage) * (program.moves + 2) // 2)
    return int(steps * of_step + unknowns**3 // 6 + program.limits * unknowns * (unknowns + 5) // 2)


def _write_solver(source: Source, program: Program, rounding: float) -> int:
    unknowns = program.unknowns
    active = unknowns + 2
    passes = _PASSES * unknowns
    source.define(MOST_ACTIVE=active, MOST_PASSES=passes, TOLERANCE=max(1e-9, rounding))
    source.fields("double", unlimited=unknowns, solution=unknowns, lower=program.limits, upper=program.limits)
    source.fields("double", axes=active * unknowns, triangle=active**2, depths=active, multipliers=active)
    source.fields("int", active=active, sides=active, count=1)
    source.include("quadratic_program.c", "plan.c")
    # A pass adds a row or drops one, and no more can be dropped than were there.
    adding = (program.limits + 5 * active) * unknowns + active**2
    dropping = active**2 * (2 * unknowns + 2)
    return (passes + active) // 2 * (adding + dropping) if dropping > adding else passes * adding


def _write_filter(source: Source, design: Design) -> int:
    size = design.correction.shape[0] * design.correction.shape[1]
    has_filter = design.filter is not None and design.variances is not None
    matrices = design.filter if design.filter is not None else np.zeros((3, size, size))
    source.define(FILTERED=size, HAS_FILTER=int(has_filter))
    source.constants(
        correction=design.correction,
        variances=np.ones(len(design.noise)) if design.variances is None else design.variances,
        **dict(zip(("transition", "process_noise", "steady_covariance"), matrices, strict=True)),
    )
    source.fields("double", covariance=size**2, product=size**2)
    source.fields("int", varying=1)
    source.include("kalman.c")
    return 3 * size**3 if has_filter else size**2
