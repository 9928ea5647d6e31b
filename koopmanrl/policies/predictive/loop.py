"""One running controller: its estimate, and its plan. All is in the predictor's units. `export` has a twin in C."""

import numpy as np
from scipy.linalg.lapack import dgesv

from koopmanrl.core.arrays import Array, clip, nearest_turn
from koopmanrl.policies.predictive.kalman import KalmanFilter
from koopmanrl.policies.predictive.program import Program
from koopmanrl.policies.predictive.sensors import BAND, Sensor, Verdict
from koopmanrl.policies.predictive.status import Status

ABSURD = 1e6  # units from the data's middle: such a number is no reading, and no estimate goes beyond it
LOST = 10.0  # jumps between a reading and a nonlinear model's forecast: its filter has lost track, and begins again
FIRST_ROUNDS = 8  # towards the action that holds the first measurement
LONGEST_ROUND = 0.5  # of the steady action, in each unit
WEAK = 1e-6  # of the actions' squared effect, in directions where they have none
INSIDE = 1 - 1e-9  # of the rate, so that rounding does not pass it
ON_BOUND = 1e-6
# In ranges of an action. The plant departs from its model if an estimated input disturbance beyond the first saturates
# the whole plan, or if that estimate travels the second within about a horizon.
SATURATING = 0.2
RESTLESS = 0.75
_STATUS = {
    Verdict.DOUBTFUL: Status.MODEL_MISMATCH,
    Verdict.MISSING: Status.BAD_INPUT,
    Verdict.WILD: Status.BAD_INPUT,
    Verdict.DEAD: Status.BAD_INPUT | Status.SENSOR_FAULT,
    Verdict.STUCK: Status.SENSOR_FAULT,
}


class Loop:
    """`bias` is an estimated constant in the model's step. It takes up disturbances and wrong gains, which makes the
    control offset-free. `steady` holds the latent states, if any, and the actions of the setpoint's steady state.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        predictor = self._predictor = program.predictor
        design = self._design = program.design
        n = self._n = program.n
        measured = self._measured = predictor.measured
        actions = self._actions = program.actions
        self._free = slice(measured, actions.stop)  # the columns of `steady`
        self._free_limits = tuple(design.limits[:, self._free])
        self._low, self._high = design.limits[:, actions]
        self._on_bounds = np.c_[self._low + ON_BOUND, self._high - ON_BOUND].tolist()
        self._state_limits = tuple(design.limits[:, :measured])
        self._rate_limits = np.outer([-INSIDE, INSIDE], design.rate)
        self.setpoints = np.tile(design.rest[:measured], (design.horizon + 1, 1))  # from now on
        self.setpoint = self.setpoints[0]
        self.steady = design.rest[self._free].copy()
        self.bias = np.zeros(n)
        self.status = Status.OK
        self._lag: Array | None = None  # of the filtered setpoint behind the setpoint, from the first step on
        self._previewed = False  # whether the setpoints have ever differed
        self._filter = KalmanFilter(design)

        # The steady state is a row after the trajectory, so that one call linearises the model at all `_points`: those
        # of the step to the present, of each step of the plan, and of a step from the steady state.
        self._rows = np.zeros((program.rows + 1, program.width))
        self.trajectory = self._rows[:-1]
        self.present = self._rows[program.now]
        self._rows[:] = design.rest
        self.disturbances = self.present[actions.stop :]
        self._points = np.c_[
            program.reads[:, None] + program.starts - program.width, self.trajectory.size + predictor.columns
        ]
        self._planned = slice(None) if predictor.linear else slice(1, -1)
        self._of_free = np.eye(program.width)[predictor.columns, self._free]
        self._own = np.eye(n, program.width)[:, self._free]
        patience = [None] * measured if design.patience is None else design.patience.T
        intervals = np.ones(measured) if design.intervals is None else design.intervals
        self.sensors = list(map(Sensor, design.noise.tolist(), patience, intervals.tolist()))
        # (m, n): from a bias to the input disturbance that would do the same, in shares of the actions' ranges
        effect = predictor.steady_jacobian(design.rest)[:, actions] * (self._high - self._low)
        self.disturbance_gain = np.linalg.pinv(effect, rcond=np.sqrt(WEAK))
        self._travel = 0.0

    def step(
        self,
        measured: Array,
        target: Array | None = None,
        disturbance: Array | None = None,
        applied: Array | None = None,
        target_preview: Array | None = None,
        disturbance_preview: Array | None = None,
        wrapped: bool = False,
    ) -> Array:
        """As `PredictivePolicy.act`. NaN marks what is not known. Angles may be `wrapped` into any one turn."""
        design = self._design
        rows = self.trajectory
        actions = self._actions
        now = self._program.now
        self.status = Status.OK
        rows[:-1] = rows[1:]
        self.setpoints[:-1] = self.setpoints[1:]
        expected = clip(self.setpoint, *self._state_limits)
        if wrapped and target is not None:
            target = self._as_announced(target)
        self._announce(target, target_preview, self.setpoints)
        self._announce(disturbance, disturbance_preview, rows[now:, actions.stop :])
        self._previewed |= target_preview is not None
        if wrapped:
            measured = self._unwrap(measured)
        first = self._lag is None
        if self._lag is None:
            self._lag = self._begin(measured) - expected
        self._take(applied, rows[0 if first else now - 1 : now, actions])
        setpoint = clip(self.setpoint, *self._state_limits)
        preview = clip(self.setpoints, *self._state_limits) - setpoint if self._previewed else None
        self._lag = design.setpoint_pole * (self._lag + expected - setpoint)  # only a surprise is smoothed
        setpoint += self._lag

        self._rows[-1] = np.concatenate([setpoint, self.steady, self.disturbances])
        points = self._rows.ravel()[self._points]
        offsets, jacobians = self._predictor.tangents(points)
        last = clip(rows[now - 1, actions], self._low, self._high)
        if not first:
            forecast = offsets[:, 0] + jacobians[:, :, 0] @ points[:, 0] + self.bias
            self.present[: self._n] = clip(forecast, -ABSURD, ABSURD)
            self._correct(measured, last)
        if self._program.weighs_actions:
            self.steady = self._nearer_steady(self._rows[-1], offsets, jacobians, points)

        bounds = clip(last + self._rate_limits, self._low, self._high)
        offsets = offsets[:, self._planned] + self.bias[:, None]
        jacobians = np.ascontiguousarray(jacobians[:, :, self._planned])
        reference = np.concatenate([setpoint, self.steady, self.steady[-len(last) :]])
        if not self._program.solve(rows, offsets, jacobians, reference, bounds, preview):
            self.status |= Status.SOLVER_FAILED
        if self._travel > RESTLESS or self._saturated_by_disturbance():
            self.status |= Status.MODEL_MISMATCH
        if design.safe_action is not None and Status.SENSOR_FAULT in self.status:
            self.present[actions] = design.safe_action
        action = self.present[actions] = clip(self.present[actions], bounds[0], bounds[1])
        return action

    def _take(self, given: Array | None, place: Array) -> None:
        """Where a number is missing, the place keeps its value."""
        if given is not None:
            missing = np.isnan(given)
            np.copyto(place, given, where=~missing)
            if any(missing):
                self.status |= Status.BAD_INPUT

    def _announce(self, now: Array | None, preview: Array | None, rows: Array) -> None:
        """Into the rows from now on. A value other than the one announced for now replaces all that were to follow."""
        if now is not None and now.tolist() != rows[0].tolist():
            present = rows[0].copy()
            self._take(now, present)
            np.copyto(rows, present, where=present != rows[0])
        if preview is not None:
            given = np.vstack([rows[0], preview[: len(rows) - 1]])
            sound = ~np.isnan(given)
            if not sound.all():
                self.status |= Status.BAD_INPUT
            latest = np.maximum.accumulate(sound * np.arange(len(given))[:, None])
            rows[:] = np.take_along_axis(given, latest, axis=0)[np.arange(len(rows)).clip(max=len(given) - 1)]

    def _as_announced(self, target: Array) -> Array:
        """An angle that differs from the setpoint only by whole turns is that setpoint."""
        periods = self._design.periods
        assert periods is not None
        off = nearest_turn(target, self.setpoint, periods) - self.setpoint
        return np.where(np.abs(off) < ON_BOUND * periods, self.setpoint, target)

    def _unwrap(self, measured: Array) -> Array:
        """Into the turn of the last estimate. So are the setpoints, unless limits forbid the shorter way round."""
        design = self._design
        assert design.periods is not None
        nominal = design.rest[: self._measured]
        near = nominal if self._lag is None else self.trajectory[self._program.now - 1, : self._measured]
        unlimited = np.isinf(self._state_limits).all(axis=0)
        steps = nearest_turn(np.diff(self.setpoints, axis=0, prepend=[near]), 0 * near, design.periods)
        along = np.where(unlimited, near + steps.cumsum(axis=0), nominal)
        self.setpoints[:] = nearest_turn(self.setpoints, along, design.periods)
        return nearest_turn(measured, near, design.periods)

    def _begin(self, measured: Array) -> Array:
        """As if the system had been held where it is. Returns those states."""
        row = np.concatenate([self.setpoint, self.steady, self.disturbances])
        states = row[: self._measured]
        for i, sensor in enumerate(self.sensors):
            if not np.isnan(measured[i]):
                states[i] = measured[i]
                sensor.note_reading()
            elif not sensor.slow:
                self.status |= Status.BAD_INPUT
        for _ in range(FIRST_ROUNDS):
            points = row[self._predictor.columns, None]
            offsets, jacobians = self._predictor.tangents(points)
            self.steady = row[self._free] = self._nearer_steady(row, offsets, jacobians, points)
        self.steady[-self._program.m :] = self._design.rest[self._actions]
        now = self._program.now
        self.trajectory[:now] = row
        self.trajectory[now:, : self._actions.stop] = row[: self._actions.stop]
        return states

    def _correct(self, measured: Array, last: Array) -> None:
        """The Kalman filter's update of the forecast in the present row, by the readings that are believed."""
        design = self._design
        past = self.trajectory[: self._program.now + 1, : self._n]
        innovations = np.zeros(self._n)
        actions = last.tolist()  # on so few numbers, plain floats are quicker
        saturated = any(self._sides(actions))
        beyond_noise = False
        slow = any(sensor.slow for sensor in self.sensors)
        used = []
        for i, sensor in enumerate(self.sensors):
            reading = measured.item(i)
            forecast = self.present.item(i)
            verdict = sensor.check(reading, forecast, self.bias.item(i), actions, saturated)
            believed = verdict in (Verdict.SOUND, Verdict.DOUBTFUL)
            lost = not self._predictor.linear and abs(reading - forecast) > LOST * sensor.jump
            if verdict is Verdict.STUCK and sensor.verdict is not Verdict.STUCK:
                past[:, i], self.bias[i] = sensor.still.trusted
            elif verdict is Verdict.BACK or (lost and believed):
                past[:, i] = reading
                self.bias[i] = 0.0
                self.status |= Status.MODEL_MISMATCH
            elif believed:
                used.append(i)
                innovations[i] = reading - forecast
                beyond_noise |= abs(reading - forecast) > BAND * design.noise.item(i)
            sensor.verdict = verdict
            if verdict in _STATUS:
                self.status |= _STATUS[verdict]
        change = self._filter.change(innovations, used, slow)
        past[1 - len(change) :] += change[-2::-1]
        self.bias += change[-1]
        self._travel *= 1 - 1 / design.horizon
        if beyond_noise:
            self._travel += max(map(abs, (self.disturbance_gain @ change[-1]).tolist()))
            self._travel = min(self._travel, 2 * RESTLESS)  # so that one glitch is soon forgotten

    def _sides(self, actions: list[float]) -> list[int]:
        """−1 on the lower bound, 1 on the upper, and 0 between."""
        return [(u > high) - (u < low) for u, (low, high) in zip(actions, self._on_bounds, strict=True)]

    def _saturated_by_disturbance(self) -> bool:
        disturbances = (self.disturbance_gain @ self.bias).tolist()
        if max(map(abs, disturbances)) < SATURATING:
            return False
        first, final = map(self._sides, self.trajectory[[self._program.now, -1], self._actions].tolist())
        return any(a == b and a * size < -SATURATING for a, b, size in zip(first, final, disturbances, strict=True))

    def _nearer_steady(self, row: Array, offsets: Array, jacobians: Array, points: Array) -> Array:
        """One Gauss–Newton step from this row, which is the last point and has `steady`, towards a steady state."""
        jacobian = jacobians[..., -1]
        effect = jacobian @ self._of_free - self._own
        gram = effect.T @ effect
        gram.ravel()[:: len(gram) + 1] += WEAK * np.vdot(effect, effect) + 1e-30
        move = dgesv(gram, (row[: self._n] - offsets[:, -1] - jacobian @ points[:, -1] - self.bias) @ effect)[2]
        return clip(self.steady + clip(move, -LONGEST_ROUND, LONGEST_ROUND), *self._free_limits)
