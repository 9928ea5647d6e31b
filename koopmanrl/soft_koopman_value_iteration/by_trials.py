"""SKVI with learnt features: soft policy iteration, π ∝ π_old·exp(−Q/α), with Q's slope linear in V's features."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.trials.dream import Dream
from koopmanrl.trials.improver import Improver, Rollout, chained

_ROLLOUTS = 4  # that each new policy is fitted on
_STEP = 150.0  # times the networks' rate: how far a typical slope of Q moves the action before its squashing
_STEEPEST, _SATURATED = 3.0, 2.0  # in typical slopes, and before the squashing
_PENALTY = 1e-4


class TrialSkvi(Improver):
    """It has no actor of its own: the policy's features are a copy of the value's, and their weights are solved for."""

    _rows: list[tuple[Array, ...]]

    def _improve_actor(self, dream: Dream, rollout: Rollout, update: int, rate: float) -> None:
        tape, ones = rollout.tape, np.ones_like(rollout.carried)
        d_states, d_actions = dream.slopes(tape, rollout.outcome, ones, rollout.to_go, arriving=True)
        d_next = d_states[1:] + rollout.carried[:, None] * rollout.value_slopes[1:]
        for t in range(len(ones)):
            dream.dynamics.backward(tape, t, d_next[t], d_actions[t])
        weight = chained(rollout.outcome.survival)[:-1, None]
        if update % _ROLLOUTS == 0:
            self._rows = []
        self._rows.append(
            tuple(np.hstack(list(part)).T for part in (tape.states[:-1], rollout.unsquashed, d_actions, weight))
        )
        if len(self._rows) == _ROLLOUTS:
            z, old, slopes, weight = map(np.vstack, zip(*self._rows, strict=True))
            slopes = slopes / (np.sqrt(np.mean(np.square(slopes * weight, dtype=np.float64))) + 1e-300)
            wanted = (old - _STEP * rate * slopes.clip(-_STEEPEST, _STEEPEST)).clip(-_SATURATED, _SATURATED)
            design = (self.value.network.features(z) * weight).astype(np.float64)
            first, second, last = self.actor.weights
            first[:], second[:] = self.value.network.weights[:2]
            last[:] = ridge_solve(design.T @ design, design.T @ (wanted * weight), _PENALTY).T
