"""What a predictive controller will do, by its model: a step to its setpoint, and then an input disturbance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.mpc.simulation import simulate
from koopmanrl.mpc.spec import DISTURBANCE
from koopmanrl.policies.predictive.policy import PredictivePolicy

_STEP = 1.0  # of the states' standard deviation, from the side of the data's middle
_BAND = 0.05  # of the step, or of the greatest error under the disturbance
_BEFORE = 5  # steps at the first steady state
_SPANS = (2, 8, 32)  # horizons for which each part is run, until it settles...
_LENGTHS = (50, 3000)  # ...within these numbers of steps
_NOISES = 4  # a limit is passed by more than so many standard deviations of the noise...
_PASSED = 0.02  # ...and this share of the state's own


@dataclass(frozen=True)
class Response:
    """In the predictor's units."""

    rows: Array  # (steps, n + m)
    setpoints: Array  # (steps, n): the nearest that can be held
    disturbance: Array  # (m,): added to the actions...
    disturbed: int  # ...from this row on
    state: int  # the one that the figures are of
    errors: Array  # (2, steps): of that state, after the step and after the disturbance. In a zone it has none.


def predicted_response(policy: PredictivePolicy) -> Response:
    design = policy.design
    n = policy.predictor.n
    end = policy.steady_state()
    start = policy.steady_state(end[:n] - np.where(end[:n] > 0, _STEP, -_STEP))
    state = np.argmax(np.abs(end - start)[:n] * np.sqrt(design.state_weights)).item()
    wanted = end[[state, state]]
    if design.floats:
        state = np.isfinite(design.limits[:, :n]).any(axis=0).argmax().item()
        wanted = design.limits[:, state] + [-_PASSED, _PASSED]
    # The disturbance is one that the actions have room to reject.
    low, high = design.limits[:, n:] - end[policy.program.actions]
    disturbance = (np.where(high > -low, -high, -low) / 2).clip(-DISTURBANCE, DISTURBANCE)
    for span in _SPANS:
        steps = int(np.clip(span * design.horizon, *_LENGTHS))
        setpoints = np.repeat([start[:n], end[:n]], [_BEFORE, 2 * steps], axis=0)
        disturbances = np.outer(np.repeat([0, 1], [_BEFORE + steps, steps]), disturbance)
        rows = simulate(policy.program, policy.predictor, start, setpoints, disturbances)
        values = rows[_BEFORE:, state].reshape(2, steps)
        errors = values - values.clip(*wanted)
        if None not in map(_settling_steps, errors):
            break
    shown = policy.predictor.shown[: policy.limits.shape[1]]
    return Response(rows[:, shown], setpoints[:, : policy.state_size], disturbance, _BEFORE + steps, state, errors)


def _settling_steps(errors: Array) -> int | None:
    """Until the error stays small. None if it does not, for the last quarter at least."""
    steps = int(np.flatnonzero(np.abs(errors) > _BAND * np.abs(errors).max() + 1e-6).max(initial=-1)) + 1
    return steps if steps < 0.75 * len(errors) else None


def describe(policy: PredictivePolicy, response: Response) -> dict[str, Any]:
    """The summary's facts, in the columns' own units."""
    design = policy.design
    actions = policy.program.actions
    after_step, after_disturbance = response.errors * policy.states.scale[response.state]
    start, end = policy.states.undo(response.setpoints[[0, -1]])[:, response.state].tolist()
    n = policy.state_size
    steady = policy.units.undo(policy.steady_state()[policy.predictor.shown])
    of_moves = design.stage[:, actions.stop :]
    of_actions = design.stage[:, actions] + of_moves
    return {
        "mpc": {
            "horizon": design.horizon,
            "moves": len(design.knots),
            "state_weights": (design.state_weights[:n] / policy.states.scale**2).tolist(),
            "action_weights": np.square(of_actions / policy.actions.scale).sum(axis=0).tolist(),
            "move_weights": np.square(of_moves / policy.actions.scale).sum(axis=0).tolist(),
            "sensor_noise": (design.noise[:n] * policy.states.scale).tolist(),
        },
        "rests_at": dict(zip(policy.names[: n + len(policy.low)], steady.tolist(), strict=False)),
        "response": {
            "state": policy.names[response.state],
            "step": None
            if design.floats
            else {
                "from": start,
                "to": end,
                "settling_steps": _settling_steps(after_step),
                "overshoot": max(0.0, float(np.max(np.sign(end - start) * after_step))),
            },
            "load": {
                "size": (response.disturbance * policy.actions.scale).tolist(),
                "settling_steps": _settling_steps(after_disturbance),
                "largest_error": float(np.abs(after_disturbance).max()),
            },
        },
    }


def warn_of_response(policy: PredictivePolicy, response: Response) -> None:
    states = response.rows[:, : policy.state_size]
    excess = np.abs(states - states.clip(*policy.limits[:, : policy.state_size])).max(axis=0)
    for state in np.flatnonzero(excess > np.maximum(_NOISES * policy.design.noise[: policy.state_size], _PASSED)):
        warn(
            f"in its own model, {policy.names[state]!r} passes its limit by "
            f"{excess[state] * policy.states.scale[state]:.3g} after a step in the target or in the load. If such a "
            "load can occur, keep the target farther from that limit. `koopmanrl plot` shows it."
        )
    for what, errors in zip(("a step to its target", "a load"), response.errors, strict=True):
        if _settling_steps(errors) is None:
            warn(
                f"in its own model, the controller does not settle within {len(errors):,} steps of {what}: "
                f"{policy.names[response.state]!r} ends {abs(errors[-1]) * policy.states.scale[response.state]:.3g} "
                "away. The limits may be too tight for this system, or --horizon or the weights unsuitable. "
                "`koopmanrl plot` shows it."
            )
            return
