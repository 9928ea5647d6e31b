"""What an engineer signs off: the plant's step responses and steady gains with their bands, and the loop's margins."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.models.predictor import step_responses
from koopmanrl.mpc.linear_loop import Controller, LinearLoop, Plants, feedback_gain
from koopmanrl.mpc.margins import classical_margins, loop_gains
from koopmanrl.mpc.spec import response_time
from koopmanrl.policies.predictive.policy import PredictivePolicy

_RISEN = 1 - np.exp(-1)
_INTEGRATES = 1e-9
_THIN = 1.5  # a gain margin


@dataclass(frozen=True)
class SignOff:
    """About the setpoint, in the columns' own units. The first of the plants is the likeliest."""

    responses: Array  # (plants, steps, n, inputs): to a step of 1 in each action and each measured disturbance
    steady_gains: Array  # (plants, n, inputs): NaN where the log does not rule out an integrator
    frequencies: Array  # in radians a step
    loop_gains: Array  # (plants, m, frequencies)
    margins: Array  # (plants, 3), as `classical_margins`

    @classmethod
    def of(cls, policy: PredictivePolicy) -> "SignOff":
        model, design, n, m = policy.predictor, policy.design, policy.state_size, len(policy.low)
        row = policy.nearest_rest(design.rest[:n], design.rest[n + m :])
        taps = model.taps_at(row)[None] if policy.plants is None else policy.plants
        units = model.units.scale[:n, None] / model.units.scale[n:]
        steps = int(model.dead_time.max()) + 3 * response_time(model, row, m) // 2
        controller = Controller.of(model.taps_at(row), feedback_gain(model, design, row), design.correction)
        loop = LinearLoop(controller, Plants(taps, m))
        responses = step_responses(taps, model.width - n, steps) * units
        gains = _steady_gains(taps) * units
        # A pole that may well be at 1 leaves a gain more in doubt than all that has happened so far.
        gains[:, np.ptp(gains, axis=0) > 2 * np.abs(responses).max(axis=(0, 1)) + 1e-9 * units] = np.nan
        return cls(responses, gains, loop.frequencies, loop_gains(loop), classical_margins(loop))

    def facts(self, names: list[str]) -> dict[str, Any]:
        """For the summary. A band runs from the least to the greatest of the plausible plants."""
        _, steps, n, inputs = self.responses.shape
        responses = []
        for i, j in np.ndindex(n, inputs):
            response, gains = self.responses[:, :, i, j], self.steady_gains[:, i, j]
            risen = np.flatnonzero(response[0] * np.sign(gains[0]) > _RISEN * abs(gains[0]))
            entry = {"input": names[n + j], "state": names[i], "steady_gain": _banded(gains)}
            entry |= {"rise_steps": int(risen[0]) if len(risen) else None}
            responses.append(entry | {"after_steps": steps - 1, "change": _banded(response[:, -1])})
        lowest, highest, delay = self.margins.T
        worst = (lowest.max(), highest.min(), delay.min())
        return {"step_responses": responses, "margins": _margins(*self.margins[0]) | {"worst": _margins(*worst)}}

    def warn_if_thin(self) -> None:
        lowest, highest, _ = self.margins[0]
        if highest < _THIN or lowest > 1 / _THIN:
            warn(
                f"the margins are thin: the loop is stable only from {lowest:.2f} to {highest:.3g} times the plant's "
                "gain. Leave the weights and --horizon automatic, or raise --jitter."
            )


def _steady_gains(taps: Array) -> Array:
    n, total = taps.shape[2], taps.sum(axis=1)
    restoring = np.eye(n) - total[..., :n]
    if (np.linalg.svd(restoring)[1][:, -1] < _INTEGRATES).any():
        return np.full(total[..., n:].shape, np.nan)
    return np.linalg.solve(restoring, total[..., n:])


def _banded(values: Array) -> dict[str, float] | None:
    if np.isnan(values).any():
        return None
    return {"value": float(values[0]), "low": float(values.min()), "high": float(values.max())}


def _margins(*values: float) -> dict[str, float | None]:
    names = ("lowest_gain", "highest_gain", "delay_steps")
    return {name: float(value) if value < np.inf else None for name, value in zip(names, values, strict=True)}
