"""One running controller: its estimate, and its plan. All is in the predictor's units. `export` has a twin in C."""

import numpy as np

from koopmanrl.core.arrays import Array, nearest_turn
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.program import Program
from koopmanrl.policies.predictive.sensors import BAND, Sensor, Verdict, jump_sizes
from koopmanrl.policies.predictive.status import Status

ABSURD = 1e6  # units from the data's middle: such a number is no reading, and no estimate goes beyond it
LOST = 10.0  # jumps between a reading and a nonlinear model's forecast: its filter has lost track, and begins again
FIRST_ROUNDS = 8  # towards the action that holds the first measurement
LONGEST_ROUND = 0.5  # of the steady action, in each unit
WEAK = 1e-6  # of the actions' squared effect, in directions where they have none
INSIDE = 1 - 1e-9  # of the rate, so that rounding does not pass it
ON_BOUND = 1e-6
# In ranges of an action. The plant departs from its model if a load beyond the first pins the whole plan to a bound,
# or if the load that explains the readings travels the second within about a horizon.
PINNING_LOAD, RESTLESS_LOAD = 0.2, 0.75
_STATUS = {
    Verdict.SOUND: Status.OK,
    Verdict.BACK: Status.OK,
    Verdict.DOUBTFUL: Status.MODEL_MISMATCH,
    Verdict.MISSING: Status.BAD_INPUT,
    Verdict.WILD: Status.BAD_INPUT,
    Verdict.DEAD: Status.BAD_INPUT | Status.SENSOR_FAULT,
    Verdict.STUCK: Status.SENSOR_FAULT,
}
_BELIEVED = (Verdict.SOUND, Verdict.DOUBTFUL)


def load_gain(predictor: Predictor, program: Program) -> Array:
    """(m, n): from a bias to the load on the actions that would do the same, in shares of their ranges."""
    design, actions = program.design, slice(program.n, program.n + program.m)
    effect = predictor.steady_slopes(design.rest)[:, actions] * np.ptp(design.limits[:, actions], axis=0)
    return np.linalg.pinv(effect, rcond=np.sqrt(WEAK))


class Loop:
    """`bias` is a constant in the model's step. It takes up loads and wrong gains, and so leaves no offset."""

    def __init__(self, predictor: Predictor, program: Program) -> None:
        self._predictor, self._program, self._design = predictor, program, program.design
        n, m, design = program.n, program.m, program.design
        self.target, self.steady, self.disturbances = np.split(design.rest.copy(), [n, n + m])
        self.bias, self.status = np.zeros(n), Status.OK
        self._setpoint: Array = self.target  # the target, after its filter
        self._line = np.zeros(program.rows * program.width + program.width)  # with the steady row at its end
        self.rows, self._actions = self._line.reshape(-1, program.width)[:-1], slice(n, n + m)
        self._holding = self._line[-program.width :]
        # What is read by the step to the present, by each step of the plan, and by a step from the steady row.
        starts = np.arange(program.now - 1, program.rows - 1) * program.width
        self._points = np.c_[program.reads[:, None] + starts, program.rows * program.width + predictor.columns]
        self._of_actions = np.eye(program.width)[predictor.columns, self._actions]
        self._begun, self._jumps = False, jump_sizes(design.noise).tolist()
        patience = [None] * n if design.patience is None else design.patience.T
        self.sensors = list(map(Sensor, design.noise.tolist(), self._jumps, patience))
        self._load_gain, self._travel = load_gain(predictor, program), 0.0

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
        self._setpoint = target = target + design.setpoint_pole * (self._setpoint - target)
        self._holding[:] = np.concatenate([target, self.steady, self.disturbances])
        points = self._line[self._points]
        offsets, slopes = self._predictor.tangents(points)
        last = np.minimum(np.maximum(rows[now - 1, actions], low[n:]), high[n:])
        if first:
            self.status = Status.BAD_INPUT if np.isnan(measured).any() else Status.OK
        else:
            forecast = offsets[:, 0] + slopes[:, :, 0] @ points[:, 0] + self.bias
            rows[now, :n] = np.minimum(np.maximum(forecast, -ABSURD), ABSURD)
            self._correct(measured, last)
        if program.prices_actions:
            self.steady = self._nearer_steady(target, offsets[:, -1], slopes[:, :, -1], points[:, -1])

        reach = INSIDE * design.rate
        bounds = np.maximum(last - reach, low[n:]), np.minimum(last + reach, high[n:])
        ahead = slice(min(1, offsets.shape[1] - 1), None)
        tangents = offsets[:, ahead] + self.bias[:, None], np.ascontiguousarray(slopes[:, :, ahead])
        reference = np.concatenate([target, self.steady, self.steady])
        if not program.solve(self._line[: -program.width], *tangents, reference, bounds):
            self.status |= Status.SOLVER_FAILED
        if self._travel > RESTLESS_LOAD or self._is_pinned():
            self.status |= Status.MODEL_MISMATCH
        if design.safe_action is not None and Status.SENSOR_FAULT in self.status:
            rows[now, actions] = design.safe_action
        action = rows[now, actions] = np.minimum(np.maximum(rows[now, actions], bounds[0]), bounds[1])
        return np.asarray(action)

    def unwrapped(self, measured: Array, periods: Array) -> Array:
        """In the turn of the last estimate. So is the target, unless limits forbid the shorter way round."""
        n, design = self._program.n, self._design
        near = self.rows[self._program.now, :n] if self._begun else design.rest[:n]
        measured = nearest_turn(measured, near, periods)
        free = np.isinf(design.limits[:, :n]).all(axis=0)
        self.target = nearest_turn(self.target, np.where(free, near, design.rest[:n]), periods)
        return measured

    def _correct(self, measured: Array, last: Array) -> None:
        """The Kalman filter's update of the forecast in the present row, by the readings that are believed."""
        design, n, now = self._design, self._program.n, self._program.now
        past, innovations, status = self.rows[: now + 1], np.zeros(n), Status.OK
        saturated = bool(self._sides(last).any())
        for i, (sensor, reading) in enumerate(zip(self.sensors, measured.tolist(), strict=True)):
            forecast = float(past[now, i])
            verdict = sensor.judge(reading, forecast, float(self.bias[i]), last, saturated)
            lost = not self._predictor.linear and abs(reading - forecast) > LOST * self._jumps[i]
            if verdict is Verdict.STUCK and sensor.verdict is not Verdict.STUCK:
                past[:, i], self.bias[i] = sensor.still.trusted
            elif verdict is Verdict.BACK or (lost and verdict in _BELIEVED):
                past[:, i], self.bias[i] = reading, 0.0
                status |= Status.MODEL_MISMATCH
            elif verdict in _BELIEVED:
                innovations[i] = reading - forecast
            sensor.verdict = verdict
            status |= _STATUS[verdict]
        change = design.correction @ innovations
        past[1 - len(change) :, :n] += change[-2::-1]
        self.bias += change[-1]
        self._travel *= 1 - 1 / design.horizon
        if (np.abs(innovations) > BAND * design.noise).any():
            self._travel += np.abs(self._load_gain @ change[-1]).max()
            self._travel = min(self._travel, 2 * RESTLESS_LOAD)  # so that one glitch is soon forgotten
        self.status = status

    def _sides(self, action: Array) -> Array:
        """−1 on the lower bound, 1 on the upper, and 0 between."""
        low, high = self._design.limits[:, self._actions]
        return np.asarray(1 * (action > high - ON_BOUND) - (action < low + ON_BOUND))

    def _is_pinned(self) -> bool:
        loads = self._load_gain @ self.bias
        if np.abs(loads).max() < PINNING_LOAD:
            return False
        first, final = (self._sides(self.rows[row, self._actions]) for row in (self._program.now, -1))
        return bool(((first == final) & (first * loads < -PINNING_LOAD)).any())

    def _begin(self, states: Array) -> None:
        """As if the system had been held where it is."""
        row, columns = np.concatenate([states, self.steady, self.disturbances]), self._predictor.columns
        for _ in range(FIRST_ROUNDS):
            offsets, slopes = self._predictor.tangents(row[columns, None])
            self.steady = row[self._actions] = self._nearer_steady(states, offsets[:, 0], slopes[:, :, 0], row[columns])
        self.steady = self._design.rest[self._actions]
        self.rows[:] = row
        self._setpoint = states
        self._begun = True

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
