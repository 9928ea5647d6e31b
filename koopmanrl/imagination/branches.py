"""What would have happened at the recorded steps under other actions."""

import math
from collections.abc import Callable

import numpy as np

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.decisions import Decisions
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.models.base import DynamicsModel
from koopmanrl.tasks.reward_model import RewardModel

_BEYOND = 0.3  # standard deviations by which an imagined state may lie outside the range of the real ones


class BranchedRollouts:
    """A rollout begins at a recorded state, and its first decision gets the residuals that the model left there.

    So the model supplies only the effect of a change of action. Its errors in the drift cancel, and the system's noise
    is the real one: this is known as an on-policy correction.
    """

    def __init__(
        self,
        dynamics: DynamicsModel,
        reward_model: RewardModel,
        data: ScaledTransitions,
        rewards: Array,
        repeat: int,
        corrected: bool = True,
    ) -> None:
        """Unless it is `corrected` by the residuals, it gives the model's own forecasts."""
        steps = data.original
        self._dynamics = dynamics
        self._reward_model = reward_model
        self._repeat = repeat
        self._corrected = corrected
        self._starts = data.x
        self._state_range = (data.x_next.min(axis=0) - _BEYOND, data.x_next.max(axis=0) + _BEYOND)
        self._reward_range = (float(rewards.min()), float(rewards.max()))
        self._following = np.arange(len(steps)) + np.r_[~steps.first[1:], False]  # a path's last row follows itself
        self.state_residuals = data.x_next - dynamics.step(data.x, data.u)
        residuals = rewards - reward_model.reward(data.x, data.u, data.x_next)
        self.reward_residuals = np.where(steps.terminated, 0, residuals).astype(np.float32)
        self.reward_error = float(root_mean_square(self.reward_residuals) / (rewards.std() or 1))

    def state_errors(self, step_size: Array) -> Array:
        """For each recorded step, the root mean square of its residuals, in these units."""
        return root_mean_square(np.nan_to_num(self.state_residuals / step_size).T.astype(np.float64))

    def rollouts(
        self, decisions: int, length: int, policy: Callable[[Array], Array], rng: np.random.Generator
    ) -> Decisions:
        """About so many, in rollouts of this length from recorded states."""
        rows = rng.integers(len(self._starts), size=math.ceil(decisions / length))
        parts = [self.step(self._starts[rows], policy(self._starts[rows]), rows if self._corrected else None)]
        for _ in range(length - 1):
            z = parts[-1].z_next.T[rng.random(parts[-1].size) < parts[-1].survival]
            if not len(z):
                break
            parts.append(self.step(z, policy(z)))
        return Decisions.join(parts)

    def step(self, start: Array, a: Array, rows: Array | None = None) -> Decisions:
        """One decision from each state. If those are recorded `rows`, it gets the residuals of their steps."""
        z = start
        reward = np.zeros(len(a), np.float32)
        survival = np.ones(len(a), np.float32)
        for _ in range(self._repeat):
            z_next = self._dynamics.step(z, a) + (0 if rows is None else self.state_residuals[rows])
            z_next = np.nan_to_num(z_next).clip(*self._state_range)
            ending, final_reward = self._reward_model.termination(z_next)
            paid = self._reward_model.reward(z, a, z_next) + ending * final_reward
            if rows is not None:
                paid += self.reward_residuals[rows]
                rows = self._following[rows]
            reward += survival * paid.clip(*self._reward_range)
            survival *= 1 - ending
            z = z_next
        return Decisions(start.T, a.T, z.T, reward, survival)
