"""One running controller: its estimate, and its plan. All is in the predictor's units. `export` has a twin in C."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.program import Program

FIRST_ROUNDS = 8  # towards the action that holds the first measurement
LONGEST_ROUND = 0.5  # of the steady action, in each unit
WEAK = 1e-6  # of the actions' squared effect, in directions where they have none
# A reading that misses the forecast by a whole unit, and by so many deviations of the noise, is passed over once, if
# the one before missed by less than this share of that.
_GLITCH, CALM = 20, 0.1
INSIDE = 1 - 1e-9  # of the rate, so that rounding does not pass it


def glitch_sizes(noise: Array) -> Array:
    return np.maximum(1.0, _GLITCH * noise)


class Loop:
    """`bias` is a constant in the model's step. It takes up loads and wrong gains, and so leaves no offset."""

    def __init__(self, predictor: Predictor, program: Program) -> None:
        self._predictor, self._program, self._design = predictor, program, program.design
        n, m = program.n, program.m
        self.target, self.steady, self.disturbances = np.split(self._design.rest.copy(), [n, n + m])
        self.bias, self.solved = np.zeros(n), True
        self._line = np.zeros(program.rows * program.width + program.width)  # with the steady row at its end
        self.rows, self._actions = self._line.reshape(-1, program.width)[:-1], slice(n, n + m)
        self._holding = self._line[-program.width :]
        # What is read by the step to the present, by each step of the plan, and by a step from the steady row.
        starts = np.arange(program.now - 1, program.rows - 1) * program.width
        self._points = np.c_[program.reads[:, None] + starts, program.rows * program.width + predictor.columns]
        self._of_actions = np.eye(program.width)[predictor.columns, self._actions]
        self._begun, self._glitch_sizes = False, glitch_sizes(self._design.noise)
        self._calm, self.glitches = np.zeros(n, bool), np.zeros(n, bool)

    def step(self, measured: Array, applied: Array | None = None) -> Array:
        """NaN marks what is not known. Set `target` and `disturbances` first."""
        design, program, rows, actions = self._design, self._program, self.rows, self._actions
        n, now, (low, high) = program.n, program.now, design.limits
        if first := not self._begun:
            self._begin(np.where(np.isnan(measured), self.target, measured))
        rows[:-1] = rows[1:]
        rows[now:, actions.stop :] = self.disturbances
        if applied is not None:
            told = rows[:now, actions] if first else rows[now - 1, actions]
            np.copyto(told, applied, where=~np.isnan(applied))
        target = np.minimum(np.maximum(self.target, low[:n]), high[:n])
        self._holding[:n], self._holding[actions], self._holding[actions.stop :] = (
            target,
            self.steady,
            self.disturbances,
        )
        points = self._line[self._points]
        offsets, slopes = self._predictor.tangents(points)
        if not first:
            rows[now, :n] = offsets[:, 0] + slopes[:, :, 0] @ points[:, 0] + self.bias
            surprise = measured - rows[now, :n]
            size = np.abs(surprise) / self._glitch_sizes
            self.glitches, self._calm = self._calm & (size > 1), size < CALM
            change = design.correction @ np.where(np.isnan(surprise) | self.glitches, 0, surprise)
            rows[now + 2 - len(change) : now + 1, :n] += change[-2::-1]
            self.bias += change[-1]
        if program.prices_actions:
            self.steady = self._nearer_steady(target, offsets[:, -1], slopes[:, :, -1], points[:, -1])

        last, reach = np.minimum(np.maximum(rows[now - 1, actions], low[n:]), high[n:]), INSIDE * design.rate
        bounds = np.maximum(last - reach, low[n:]), np.minimum(last + reach, high[n:])
        ahead = slice(min(1, offsets.shape[1] - 1), None)
        tangents = offsets[:, ahead] + self.bias[:, None], np.ascontiguousarray(slopes[:, :, ahead])
        reference = np.concatenate([target, self.steady, self.steady])
        self.solved = program.solve(self._line[: -program.width], *tangents, reference, bounds)
        action = rows[now, actions] = np.minimum(np.maximum(rows[now, actions], bounds[0]), bounds[1])
        return np.asarray(action)

    def _begin(self, states: Array) -> None:
        """As if the system had been held where it is."""
        row, columns = np.concatenate([states, self.steady, self.disturbances]), self._predictor.columns
        for _ in range(FIRST_ROUNDS):
            offsets, slopes = self._predictor.tangents(row[columns, None])
            self.steady = row[self._actions] = self._nearer_steady(states, offsets[:, 0], slopes[:, :, 0], row[columns])
        self.steady = self._design.rest[self._actions]
        self.rows[:], self._begun = row, True

    def _nearer_steady(self, states: Array, offset: Array, slopes: Array, point: Array) -> Array:
        """One Gauss–Newton step from `steady`, which is the point's action, to the action that holds its states."""
        effect = slopes @ self._of_actions
        gram = effect.T @ effect
        gram.ravel()[:: len(gram) + 1] += WEAK * gram.trace() + 1e-30
        move = np.linalg.solve(gram, (states - offset - slopes @ point - self.bias) @ effect)
        low, high = self._design.limits[:, self._actions]
        return np.minimum(
            np.maximum(self.steady + np.minimum(np.maximum(move, -LONGEST_ROUND), LONGEST_ROUND), low), high
        )
