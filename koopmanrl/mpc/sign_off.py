"""What an engineer signs off: the plant's step responses and steady gains with their bands, and the loop's margins."""

from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.models.predictor import step_responses
from koopmanrl.mpc.linear_loop import LinearLoop, Plants, controller_taps, feedback_gain
from koopmanrl.mpc.margins import classical_margins, loop_gains
from koopmanrl.mpc.spec import response_time
from koopmanrl.policies.predictive.policy import PredictivePolicy

_RISEN = 1 - np.exp(-1)
_INTEGRATES = 1e-9
_THIN = 1.5  # a gain margin


class SignOff:
    """About the setpoint, in the columns' own units. The first of the plants is the likeliest."""

    def __init__(self, policy: PredictivePolicy) -> None:
        model = policy.predictor
        n = policy.state_size
        m = len(policy.low)
        row = policy.steady_state()
        taps = model.taps_at(row)
        plants = taps[None] if policy.plants is None else policy.plants
        units = policy.states.scale[:, None] / model.units.scale[model.n :]
        steps = model.dead_time.max() + 3 * response_time(model, row, m) // 2
        self._names = policy.names
        # (plants, steps, n, inputs): to a step of 1 in each action and each measured disturbance
        self.responses = step_responses(plants, model.width - model.n, steps)[:, :, :n] * units
        # (plants, n, inputs): NaN where the log does not rule out an integrator. A pole that may well be at 1 leaves a
        # gain more in doubt than all that has happened so far.
        gains = self.steady_gains = _steady_gains(plants)[:, :n] * units
        gains[:, np.ptp(gains, axis=0) > 2 * np.abs(self.responses).max(axis=(0, 1)) + 1e-9 * units] = np.nan

        self.has_feedback = not policy.design.floats  # within its limits
        if not self.has_feedback:
            return
        controller = controller_taps(taps, feedback_gain(policy.program, row), policy.design.correction)
        loop = LinearLoop(controller, Plants(plants, m))
        self.frequencies = loop.frequencies
        self.loop_gains = loop_gains(loop)
        self._margins = classical_margins(loop)

    def facts(self) -> dict[str, Any]:
        """For the summary. A band runs from the least to the greatest of the plausible plants."""
        _, steps, n, inputs = self.responses.shape
        entries = []
        for i, j in np.ndindex(n, inputs):
            responses = self.responses[..., i, j]
            gains = self.steady_gains[:, i, j]
            risen = np.flatnonzero(responses[0] * np.sign(gains[0]) > _RISEN * abs(gains[0]))
            entry = {
                "input": self._names[n + j],
                "state": self._names[i],
                "steady_gain": _banded(gains),
                "rise_steps": int(risen[0]) if len(risen) else None,
                "after_steps": steps - 1,
                "change": _banded(responses[:, -1]),
            }
            entries.append(entry)
        if not self.has_feedback:
            return {"step_responses": entries, "margins": None}
        lowest, highest, delay = self._margins.T
        worst = _named(lowest.max(), highest.min(), delay.min())
        return {"step_responses": entries, "margins": _named(*self._margins[0]) | {"worst": worst}}

    def warn_if_thin(self) -> None:
        if not self.has_feedback:
            return
        lowest, highest, _ = self._margins[0]
        if highest < _THIN or lowest > 1 / _THIN:
            warn(
                f"the margins are thin: the loop is stable only from {lowest:.2f} to {highest:.3g} times the plant's "
                "gain. Leave the weights and --horizon automatic, or raise --jitter."
            )


def _steady_gains(taps: Array) -> Array:
    n = taps.shape[2]
    a, b = np.split(taps.sum(axis=1), [n], axis=2)
    if np.linalg.svdvals(np.eye(n) - a).min() < _INTEGRATES:
        return np.full(b.shape, np.nan)
    return np.linalg.solve(np.eye(n) - a, b)


def _banded(values: Array) -> dict[str, float] | None:
    if np.isnan(values).any():
        return None
    return {"value": float(values[0]), "low": float(values.min()), "high": float(values.max())}


def _named(*margins: float) -> dict[str, float | None]:
    names = ("lowest_gain", "highest_gain", "delay_steps")
    return {name: float(value) if value < np.inf else None for name, value in zip(names, margins, strict=True)}
