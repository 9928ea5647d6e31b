"""Readings that cannot be believed: those that are not finite, and isolated observations far beyond all the others.

A finite reward is always believed, since a rare fine looks just like a glitch.
"""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import DivergedError

_WILD = 20  # a wild reading is so many ranges beyond the others, and so many times as far as its neighbours
_LONGEST_GLITCH = 3  # readings in a row
_MANY = 10  # bad readings are too many beyond this number...
_MANY_SHARE = 0.05  # ...and this share of those since the run was started or resumed


class ReadingsFailed(DivergedError):
    """The run may go on once the environment is mended."""


class BadReadings(ReadingsFailed):
    """Too many to leave out."""


@checkpointed
class Screen:
    """Remembers the range of the sound readings, and counts the others."""

    not_finite: int
    wild: int
    _seen: Array

    def __init__(self, state_size: int) -> None:
        self.finds_wild = True
        self.not_finite = self.wild = 0
        # The least, the greatest, and whether it has changed within a path.
        self._seen = np.repeat([[np.inf], [-np.inf], [0]], state_size, axis=1)
        self._recent = self._recent_bad = 0  # readings since the run was started or resumed

    @property
    def bad(self) -> int:
        return self.not_finite + self.wild

    def states(self, x: Array, settling: bool = False) -> Array:
        """Which of these consecutive observations are sound.

        A good controller may come to rest in a step or two, so on a path that is `settling` a far start is believed.
        """
        finite = np.isfinite(x).all(axis=1)
        wild = self.suspects(x, settling)
        sound = finite & ~wild
        if self.finds_wild and sound.any():
            least, greatest, moves = self._seen
            low = x[sound].min(axis=0)
            high = x[sound].max(axis=0)
            self._seen[:] = np.minimum(least, low), np.maximum(greatest, high), np.maximum(moves, low < high)
        self.not_finite += int((~finite).sum())
        self.wild += int(wild.sum())
        return sound

    def suspects(self, x: Array, settling: bool) -> Array:
        """Those that `states` would find wild."""
        finite = np.isfinite(x).all(axis=1)
        wild = np.zeros_like(finite)
        if self.finds_wild and finite.any():
            wild[finite] = _far_jumps(x[finite], self._seen)
            wild[np.logical_and.accumulate(wild) & settling] = False
        return wild

    def require_few(self, bad: int, readings: int) -> None:
        """Add these, which came from the environment itself: after a repair, `resume` has a clean record."""
        self._recent += readings
        self._recent_bad += bad
        if self._recent_bad > max(_MANY, _MANY_SHARE * self._recent):
            raise BadReadings(
                f"{self._recent_bad:,} of the environment's last {self._recent:,} readings were bad "
                f"({self._kinds()}), which is too many to leave out"
            )

    def _kinds(self) -> str:
        kinds = {"not finite": self.not_finite, "far beyond all others, which screen_readings=false allows": self.wild}
        return "; ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)

    def remark(self) -> str | None:
        if not self.bad:
            return None
        return f"bad observations or rewards were left out ({self._kinds()}). Check the environment's sensors."


def _far_jumps(values: Array, seen: Array) -> Array:
    """The rows of each far stretch that is entered and left by a jump, and is either short or stuck at one value."""
    wild = np.zeros(len(values), bool)
    low, high, moves = seen
    same = np.pad(values[1:] == values[:-1], ((1, 1), (0, 0)))
    stuck = (same[1:] | same[:-1]) & (moves > 0)
    still = False
    if len(values) >= 4:
        trimmed = min(max(_LONGEST_GLITCH, len(values) // 10), len(values) // 2 - 1)
        ranked = np.sort(np.where(stuck, values.clip(low, high), values), axis=0)
        inner_low, inner_high = ranked[[trimmed, -1 - trimmed]]
        low = np.minimum(low, inner_low)
        high = np.maximum(high, inner_high)
        still = inner_low == inner_high
    width = high - low
    if not (widest := width.max()) > 0 or width.min() < 0:
        return wild
    # A coordinate that hardly moves, such as a contact force or a thing not yet touched, may do so all at once.
    scale = np.maximum(width, np.where(still, widest, min(1.0, widest)))
    excess = np.maximum(values - high, low - values) / scale
    beyond = np.pad(excess.max(axis=1), 1)
    stuck &= excess > _WILD
    for start, stop in np.flatnonzero(np.diff(beyond > _WILD)).reshape(-1, 2):
        neighbours = max(beyond[start], beyond[stop + 1])
        unlike_a_system = stop - start <= _LONGEST_GLITCH or stuck[start:stop].any(axis=1).all()
        wild[start:stop] = unlike_a_system and beyond[start + 1 : stop + 1].min() > _WILD * neighbours
    return wild
