"""The numbers of a predictive controller, for `c/quadratic_program.c`, `c/plan.c`, `c/sensors.c` and `c/loop.c`."""

import numpy as np

from koopmanrl.export.dictionaries import lifted
from koopmanrl.export.source import Source, cleared, each, number, piece
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive import loop, sensors
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.policies.predictive.program import DAMPING

_PASSES = 20  # of the solver, for each unknown
_OF_LOOP = ("ABSURD", "LOST", "WEAK", "LONGEST_ROUND", "ON_BOUND", "PINNING_LOAD", "RESTLESS_LOAD")
_OF_SENSORS = ("CALM", "ABRUPT", "BAND", "SCATTERS", "AWAY", "FORGETTING", "PUSH", "LIVELY", "NUDGE")


def write_predictive(source: Source, policy: PredictivePolicy) -> None:
    predictor, design, program = policy.predictor, policy.design, policy.program
    n, m, unknowns, reads = program.n, program.m, program.unknowns, len(program.reads)
    limits, active = program.moves + len(program.paced) + len(program.guarded), unknowns + 2
    sizes = {
        **{"STATES": n, "ACTIONS": m, "WIDTH": program.width, "READS": reads, "HISTORY": predictor.model.history},
        **{"NOW": program.now, "ROWS": program.rows, "HORIZON": design.horizon, "RANK": len(design.stage)},
        **{"KNOTS": len(design.knots), "MOVES": program.moves, "UNKNOWNS": unknowns, "LIMITS": limits},
        **{"PACES": len(program.paced), "GUARDS": len(program.guarded), "PRICES_ACTIONS": int(program.prices_actions)},
        **{"LINEAR": int(predictor.linear), "WATCHED": int(design.patience is not None), "MOST_MISSING": sensors.DEAD},
        "HAS_SAFE_ACTION": int(design.safe_action is not None),
        **{"FIRST_ROUNDS": loop.FIRST_ROUNDS, "MOST_ACTIVE": active, "MOST_PASSES": _PASSES * unknowns},
    }
    reals = {"DAMPING": DAMPING, "STIFFNESS": program.stiffness}
    reals |= {name: getattr(loop, name) for name in _OF_LOOP} | {name: getattr(sensors, name) for name in _OF_SENSORS}
    reals |= {f"FARTHEST_{name.upper()}": limit for name, limit in policy.farthest.items()}
    source.add(
        "\n".join(
            f"#define {name} {value}" for name, value in (sizes | {k: number(v) for k, v in reals.items()}).items()
        )
    )
    constants = {
        **{"centres": predictor.units.centre, "scales": predictor.units.scale, "columns": predictor.columns},
        **{"lowest": design.limits[0], "highest": design.limits[1], "reach": loop.INSIDE * design.rate},
        **{"jumps": sensors.jump_sizes(design.noise), "load_gain": loop.load_gain(predictor, program)},
        "patience": np.full((2, n), np.inf) if design.patience is None else design.patience,
        "setpoint_pole": np.array([design.setpoint_pole]),
        "periods": np.zeros(n) if design.periods is None else design.periods,
        "safe_action": np.zeros(m) if design.safe_action is None else design.safe_action,
        **{name: getattr(design, name) for name in ("rest", "noise", "correction")},
        **{name: getattr(program, name) for name in ("stage", "final", "reads", "priced", "basis", "paced", "paces")},
        **{name: getattr(program, name) for name in ("guarded", "signs", "slacks", "walls", "origins", "shares")},
    }
    for name, values in constants.items():
        source.constant(name, values)

    line = program.rows * program.width
    fields = {
        **{"target": n, "inputs": program.width - n, "bias": n, "line": line, "before": line, "free": line},
        **{"effects": (design.horizon + 1) * program.width * program.moves, "reference": n + 2 * m},
        **{"point": reads, "offsets": n, "slopes": n * reads},
        **{"curvature": unknowns**2, "slope": unknowns, "solution": unknowns},
        **{"matrix": limits * unknowns, "lower": limits, "upper": limits},
        **{"gram": active**2, "wanted": active, "multipliers": active},
        **dict.fromkeys(("innovation", "last_reading", "anchor", "trusted_state", "trusted_bias"), n),
        **{"repeats": n, "pushes": n, "unanswered": n, "scatter": n, "anchor_actions": n * m, "travel": 1},
    }
    for name, size in fields.items():
        source.field(name, size)
    flags = dict.fromkeys(("verdict", "jumped", "lively", "stuck", "away", "missing"), n)
    for name, size in {"active": active, "sides": active, "begun": 1, **flags}.items():
        source.field(name, size, "int")
    source.function("tangent", "", *_tangent(source, predictor))
    for name in ("quadratic_program.c", "plan.c", "sensors.c", "loop.c"):
        source.add(piece(name))


def _tangent(source: Source, predictor: Predictor) -> list[str]:
    """From `point` to `offsets` and `slopes`, as `Predictor.tangents`."""
    reads, inputs = len(predictor.columns), predictor.width - predictor.n
    if predictor.linear:
        parts = zip(("offsets", "slopes"), predictor.tangents(np.zeros((reads, 1))), strict=True)
        return [f"memcpy(c->{name}, {source.constant(name, part)}, sizeof c->{name});" for name, part in parts]
    tensor, (_, size, action_size) = predictor.model.tensor, predictor.weights.shape
    of_z = lifted(source, tensor.state_dictionary, reads - inputs, backward=True)
    of_u = lifted(source, tensor.action_dictionary, inputs, backward=True)
    low, high = (source.constant("covered", side) for side in predictor.box)
    weights = source.constant("weights", predictor.weights.swapaxes(1, 2))
    inside, raw = source.field("inside", reads), source.field("raw", reads)
    phi, d_phi = source.field("phi", size), source.field("d_phi", size)
    psi, d_psi = source.field("psi", action_size), source.field("d_psi", action_size)
    return [
        each(reads, f"{inside}[i] = clip(c->point[i], {low}[columns[i]], {high}[columns[i]]);"),
        each(reads, f"{raw}[i] = {inside}[i] * scales[columns[i]] + centres[columns[i]];"),
        f"{of_z.forward}(c, {raw}, {phi});",
        f"{of_u.forward}(c, {raw} + {reads - inputs}, {psi});",
        cleared("c->slopes"),
        "for (int state = 0; state < STATES; state++) {",
        f"    const double *own = {weights} + state * {size * action_size};",
        "    double *slopes = c->slopes + state * READS;",
        "    " + cleared(d_phi),
        "    " + each(action_size, f"add_times({size}, {psi}[i], own + i * {size}, {d_phi});"),
        "    " + each(action_size, f"{d_psi}[i] = dot({size}, own + i * {size}, {phi});"),
        f"    c->offsets[state] = dot({action_size}, {d_psi}, {psi});",
        f"    {of_z.backward}(c, {phi}, {d_phi}, slopes);",
        f"    {of_u.backward}(c, {psi}, {d_psi}, slopes + {reads - inputs});",
        "    " + each(reads, "slopes[i] *= scales[columns[i]];"),
        f"    c->offsets[state] -= dot(READS, slopes, {inside});",
        "}",
    ]
