"""Whether a reading is to be believed. All is in the predictor's units. `export` has a twin in C."""

import math
from dataclasses import dataclass
from enum import Enum

from koopmanrl.core.arrays import Array

# A reading that misses the forecast by a whole unit, and by so many deviations of the noise, is a jump. It is passed
# over once, if the one before missed by less than this share of that.
_JUMP = 20
CALM = 0.1
ABRUPT = 4.0  # times the innovation before. Those of a disturbance, or of a wrong gain, grow more slowly.
DEAD = 5  # missing readings in a row, and at least...
OVERDUE = 4.0  # ...so many of the sensor's usual intervals
# That interval follows those between its readings, in steps. It is slow from about two on.
FIRST_INTERVAL = 25.0
LONGEST_INTERVAL = 100.0
PACE_RATE = 0.2
SLOW = 1.9
# After a jump, a reading has not moved while it stays within so many deviations of the noise, or so many of its own
# recent changes, since a loose wire picks up more. It has moved once so many in a row lie beyond that.
BAND = 8.0
SCATTERS = 3.0
AWAY = 4
FORGETTING = 0.3  # the weight of the latest change among the recent ones
PUSH = 2.0  # a change of an action that no friction holds out against
LIVELY = 1e-6  # of the noise. A simulation without any settles by smaller steps, and is not frozen...
NUDGE = 1e-3  # ...unless it ignores even so small a change of an action


class Verdict(Enum):
    SOUND = 0
    DOUBTFUL = 1  # it has jumped, and stayed there: it is believed until it fails to respond to the actions
    BACK = 2  # after a fault, and far from where the model has gone meanwhile
    MISSING = 3
    WILD = 4
    DEAD = 5
    STUCK = 6
    WAITING = 7  # for the next reading of a slow sensor


@dataclass
class _Standstill:
    """The readings since the last one that moved."""

    anchor: float  # that one
    actions: list[float]  # at that time
    trusted: tuple[float, float]  # the forecast and the bias from just before it
    jumped: bool = False  # it came by a jump
    lively: bool = False  # it came by a step such as noise makes
    stuck: bool = False
    repeats: int = 0  # in a row, to the last digit
    pushes: int = 0  # steps at which the actions should have moved it
    away: int = 0  # readings in a row beyond its band
    scatter: float = 0.0
    unanswered: float = 0.0  # the sum of the innovations


class Sensor:
    def __init__(self, noise: float, patience: Array | None, declared: float = 1.0) -> None:
        """Its usual interval is at least the `declared` one."""
        self.declared = declared
        self._noise = noise
        self.jump = max(1.0, _JUMP * noise)
        self._watched = patience is not None
        self.patience = [math.inf] * 2 if patience is None else patience.tolist()
        self.verdict = Verdict.SOUND
        self.still = _Standstill(math.nan, [], (0.0, 0.0))
        self._last = math.nan
        self._size = math.nan  # of the last innovation, in jumps
        self._missing = 0
        self._readings = 2 if declared > 1 else 0  # up to two, from which on the interval is known
        self._interval = declared

    @property
    def slow(self) -> bool:
        return self._interval >= SLOW and not self._dead

    @property
    def _dead(self) -> bool:
        return self._missing >= max(DEAD, OVERDUE * self._interval)

    def note_reading(self) -> None:
        """An outage lengthens the usual interval no more than a late reading does."""
        interval = self._missing + 1.0
        if self._readings > 1:
            interval = self._interval + PACE_RATE * (
                min(interval, max(DEAD, OVERDUE * self._interval)) - self._interval
            )
        self._interval = max(self.declared, min(interval, LONGEST_INTERVAL) if self._readings else FIRST_INTERVAL)
        self._readings = min(self._readings + 1, 2)
        self._missing = 0

    def check(self, reading: float, forecast: float, bias: float, actions: list[float], saturated: bool) -> Verdict:
        """`actions` are those of the last step, and `saturated` says whether one of them was on a bound."""
        still = self.still
        before = self._size
        size = abs(reading - forecast) / self.jump
        if not (math.isnan(reading) and self.slow):
            self._size = size
        if math.isnan(reading):
            self._missing += 1
            if self._dead or still.stuck:
                return Verdict.DEAD
            return Verdict.WAITING if self.slow and self._readings > 1 else Verdict.MISSING
        was_at_fault = self._watched and (still.stuck or self._dead)
        change = abs(reading - self._last)
        band = max(BAND * self._noise, SCATTERS * still.scatter) if still.jumped else 0.0
        distance = abs(reading - still.anchor)
        returned = still.stuck and size <= 1 and distance > self.jump
        if distance <= band:
            push = max(abs(now - then) for now, then in zip(actions, still.actions, strict=True))
            self._stand(change, reading - forecast, push, saturated)
        elif still.jumped and still.away + 1 < AWAY and not returned:
            still.away += 1
        else:
            abrupt = change > self.jump and not size < ABRUPT * before
            jumped = self._watched and size > 1 and (abrupt or still.stuck)
            self.still = _Standstill(reading, actions, (forecast, bias), jumped, change > LIVELY * self._noise)
        if self.still is still:
            still.scatter += FORGETTING * (min(change, self.jump) - still.scatter)
        self._last = reading
        self.note_reading()
        if self.still.stuck:
            return Verdict.STUCK
        if before < CALM and size > 1:
            return Verdict.WILD
        if was_at_fault and size > 1:
            return Verdict.BACK
        return Verdict.DOUBTFUL if self.still.jumped else Verdict.SOUND

    def _stand(self, change: float, innovation: float, push: float, saturated: bool) -> None:
        still = self.still
        most_repeats, most_pushes = self.patience
        exact = not (still.lively or still.jumped) and most_repeats < math.inf
        still.away = 0
        still.repeats = 0 if change else still.repeats + 1
        still.pushes += saturated or push > (NUDGE if exact else PUSH)
        still.unanswered += innovation
        ignored = still.pushes > most_pushes
        frozen = still.repeats >= (1 if still.jumped else most_repeats) and (still.lively or ignored)
        unresponsive = ignored and abs(still.unanswered) > self.jump
        still.stuck |= frozen or unresponsive
