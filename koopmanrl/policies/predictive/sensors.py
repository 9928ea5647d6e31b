"""Whether a reading is to be believed. All is in the predictor's units. `export` has a twin in C."""

import math
from enum import Enum

import numpy as np

from koopmanrl.core.arrays import Array

# A reading that misses the forecast by a whole unit, and by so many deviations of the noise, is a jump. It is passed
# over once, if the one before missed by less than this share of that.
_JUMP, CALM = 20, 0.1
ABRUPT = 4.0  # times the innovation before. Those of a load, or of a wrong gain, grow more slowly.
DEAD = 5  # missing readings in a row
BAND = 8.0  # deviations of the noise: after a jump, a reading that stays so near has not moved
PUSH = 2.0  # a change of an action that no friction holds out against
LIVELY = 1e-6  # of the noise. A simulation without any comes to rest by smaller steps, and is not frozen.


def jump_sizes(noise: Array) -> Array:
    return np.maximum(1.0, _JUMP * noise)


class Verdict(Enum):
    SOUND = 0
    DOUBTFUL = 1  # it has jumped, and stayed there: it is believed until it fails to answer the actions
    BACK = 2  # after a fault, and far from where the model has gone meanwhile
    MISSING = 3
    WILD = 4
    DEAD = 5
    STUCK = 6


class Sensor:
    """A reading stands still from its anchor on. `trusted` is the forecast and the bias from just before that."""

    def __init__(self, noise: float, jump: float, patience: Array | None) -> None:
        self._noise, self._jump = noise, jump
        self._watched = patience is not None
        self._most_repeats, self._most_pushes = map(float, np.full(2, np.inf) if patience is None else patience)
        self.verdict, self.trusted = Verdict.SOUND, (0.0, 0.0)
        self._last = self._anchor = math.nan
        self._size = math.nan  # of the last innovation, in jumps
        self._jumped = self._lively = self._stuck = False
        self._missing = self._repeats = self._pushes = 0
        self._unanswered = 0.0
        self._actions = np.zeros(0)

    def judge(self, reading: float, forecast: float, bias: float, actions: Array, saturated: bool) -> Verdict:
        """`actions` are those of the last step, and `saturated` says whether one of them was on a bound."""
        size = abs(reading - forecast) / self._jump
        before, self._size = self._size, size
        if math.isnan(reading):
            self._missing += 1
            return Verdict.DEAD if self._missing >= DEAD or self._stuck else Verdict.MISSING
        was_at_fault = self._watched and (self._stuck or self._missing >= DEAD)
        if abs(reading - self._anchor) <= BAND * self._noise * self._jumped:
            self._repeats = self._repeats + 1 if reading == self._last else 0
            self._pushes += saturated or np.abs(actions - self._actions).max() > PUSH
            self._unanswered += reading - forecast
            self._stuck |= self._is_frozen() or self._is_deaf()
        else:
            change = abs(reading - self._last)
            abrupt = change > self._jump and not size < ABRUPT * before
            self._jumped = self._watched and size > 1 and (abrupt or self._stuck)
            self._lively = change > LIVELY * self._noise
            self._anchor, self._actions, self.trusted = reading, actions.copy(), (forecast, bias)
            self._repeats = self._pushes = 0
            self._unanswered, self._stuck = 0.0, False
        self._last, self._missing = reading, 0
        if self._stuck:
            return Verdict.STUCK
        if before < CALM and size > 1:
            return Verdict.WILD
        if was_at_fault and size > 1:
            return Verdict.BACK
        return Verdict.DOUBTFUL if self._jumped else Verdict.SOUND

    def _is_frozen(self) -> bool:
        """Whether it repeats to the last digit: a value that it jumped to, or for longer than its noise allows."""
        return self._repeats >= (1 if self._jumped else self._most_repeats) and self._lively

    def _is_deaf(self) -> bool:
        """Whether it stays put though the actions push hard and the model expects a move."""
        return self._pushes > self._most_pushes and abs(self._unanswered) > self._jump
