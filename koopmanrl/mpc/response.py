"""What a predictive controller will do, by its model: a step to its target, and then a load."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.mpc.rehearsal import simulate
from koopmanrl.mpc.spec import LOAD
from koopmanrl.policies.predictive.policy import PredictivePolicy

_STEP = 1.0  # of the states' spread, from the side of the data's middle
_BAND = 0.05  # of the step, or of the greatest error under the load
_SPANS = (2, 8, 32)  # horizons for which each part is run, until it settles
_PASSING = 4, 0.02  # a limit is passed by more than so many deviations of the noise, and this share of a spread
_LONGEST, _AT_REST = 3000, 5


@dataclass(frozen=True)
class Response:
    """In the predictor's units. The target steps at row `stepped`, and the load at row `loaded`."""

    rows: Array  # (steps, n + m)
    targets: Array  # (steps, n): the nearest that can be held
    load: Array  # (m,): added to the actions
    stepped: int
    loaded: int
    state: int  # the one that the figures are of

    def errors(self) -> tuple[Array, Array]:
        """After the step, and after the load."""
        errors = self.rows[:, self.state] - self.targets[:, self.state]
        return errors[self.stepped : self.loaded], errors[self.loaded :]


def predicted_response(policy: PredictivePolicy) -> Response:
    design, n, m = policy.design, policy.state_size, len(policy.low)
    disturbances, state = design.rest[n + m :], int(design.state_weights.argmax())
    end = policy.nearest_rest(design.rest[:n], disturbances)
    start = policy.nearest_rest(end[:n] - np.where(end[:n] > 0, _STEP, -_STEP), disturbances)
    state = int((np.abs(end - start)[:n] * np.sqrt(design.state_weights)).argmax()) if n > 1 else state
    # The load is one that the actions have room to undo.
    low, high = design.limits[:, n:] - end[n : n + m]
    load = np.where(high > -low, -np.minimum(LOAD, high / 2), np.minimum(LOAD, -low / 2))
    for span in _SPANS:
        steps = min(_LONGEST, max(span * design.horizon, 10 * _AT_REST))
        targets = np.repeat([start[:n], end[:n]], [_AT_REST, 2 * steps], axis=0)
        loads = np.repeat([0 * load, load], [_AT_REST + steps, steps], axis=0)
        rows = simulate(policy.predictor, policy.program, policy.predictor, start, targets, loads)
        response = Response(rows, targets, load, _AT_REST, _AT_REST + steps, state)
        if None not in map(_settling, response.errors()):
            break
    return response


def _settling(errors: Array) -> int | None:
    """Steps until the error stays small. None if it does not, for the last quarter at least."""
    steps = int(np.flatnonzero(np.abs(errors) > _BAND * np.abs(errors).max() + 1e-6).max(initial=-1)) + 1
    return steps if steps < 0.75 * len(errors) else None


def describe(policy: PredictivePolicy, response: Response) -> dict[str, Any]:
    """The summary's facts, in the columns' own units."""
    design, n, m, state = policy.design, policy.state_size, len(policy.low), response.state
    stepping, loaded = (errors * policy.states.scale[state] for errors in response.errors())
    start, end = policy.states.undo(response.targets[[0, -1]])[:, state]
    rest = policy.predictor.units.undo(policy.nearest_rest(design.rest[:n], design.rest[n + m :]))
    of_actions, of_moves = design.stage[:, n : n + m] + design.stage[:, n + m :], design.stage[:, n + m :]
    mpc = {
        "horizon": design.horizon,
        "moves": len(design.knots),
        "state_weights": (design.state_weights / policy.states.scale**2).tolist(),
        "action_weights": np.square(of_actions / policy.actions.scale).sum(axis=0).tolist(),
        "move_weights": np.square(of_moves / policy.actions.scale).sum(axis=0).tolist(),
        "sensor_noise": (design.noise * policy.states.scale).tolist(),
    }
    overshoot = max(0.0, float((np.sign(end - start) * stepping).max()))
    step = {"from": float(start), "to": float(end), "settling_steps": _settling(stepping), "overshoot": overshoot}
    load = {"size": (response.load * policy.actions.scale).tolist(), "settling_steps": _settling(loaded)}
    load["largest_error"] = float(np.abs(loaded).max())
    return {
        "mpc": mpc,
        "rests_at": dict(zip(policy.names[: n + m], rest.tolist(), strict=False)),
        "response": {"state": policy.names[state], "step": step, "load": load},
    }


def warn_of_response(policy: PredictivePolicy, response: Response) -> None:
    n, (low, high) = policy.state_size, policy.design.limits[:, : policy.state_size]
    excess = np.maximum(response.rows[:, :n] - high, low - response.rows[:, :n]).max(axis=0)
    for state in np.flatnonzero(excess > np.maximum(_PASSING[0] * policy.design.noise, _PASSING[1])):
        warn(
            f"in its own model, {policy.names[state]!r} passes its limit by "
            f"{excess[state] * policy.states.scale[state]:.3g} after a step in the target or in the load. If such a "
            "load can occur, keep the target farther from that limit. `koopmanrl plot` shows it."
        )
    for what, errors in zip(("a step to its target", "a load"), response.errors(), strict=True):
        if _settling(errors) is None:
            warn(
                f"in its own model, the controller does not settle within {len(errors):,} steps of {what}: "
                f"{policy.names[response.state]!r} ends {abs(errors[-1]) * policy.states.scale[response.state]:.3g} "
                "away. The limits may be too tight for this system, or --horizon or the weights unsuitable. "
                "`koopmanrl plot` shows it."
            )
            return
