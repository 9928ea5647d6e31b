"""Readings that cannot be believed: those that are not finite, and isolated ones far beyond all the others."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import DivergedError
from koopmanrl.core.storage import State

# A wild reading is so many ranges beyond the others, and so many times as far as its neighbours. Rewards get more room,
# since a rare bonus is no mistake.
_WILD_STATE, _WILD_REWARD = 20, 200
_LONGEST_GLITCH = 3  # readings in a row
_MANY = 10, 0.05  # more than this number, and than this share of a sitting's readings


class BadReadings(DivergedError):
    """Too many to leave out."""


class Screen:
    """Remembers the range of the sound readings, and counts the others."""

    def __init__(self, state_size: int) -> None:
        self.finds_wild = True
        self.not_finite = self.wild = 0
        self._seen = np.repeat([[np.inf], [-np.inf]], state_size + 1, axis=1)  # the last column is the reward's
        self._sitting = np.zeros(2, int)  # bad readings, and all

    def states(self, x: Array) -> Array:
        """Which of these consecutive observations are sound."""
        finite = np.asarray(np.isfinite(x).all(axis=1))
        return self._sound(x, finite, finite, self._seen[:, :-1], _WILD_STATE)

    def rewards(self, rewards: Array, plain: Array) -> Array:
        """Likewise. Only the `plain` ones can be wild."""
        finite = np.isfinite(rewards)
        return self._sound(rewards[:, None], finite, finite & plain, self._seen[:, -1:], _WILD_REWARD, least=1.0)

    def _sound(
        self, values: Array, finite: Array, judged: Array, seen: Array, factor: float, least: float = 0
    ) -> Array:
        sound = finite.copy()
        if self.finds_wild and judged.any():
            sound[judged] = ~_wild(values[judged], seen, factor, least)
            if len(kept := values[judged & sound]):
                seen[:] = np.minimum(seen[0], kept.min(axis=0)), np.maximum(seen[1], kept.max(axis=0))
        self.not_finite, self.wild = self.not_finite + int((~finite).sum()), self.wild + int((finite & ~sound).sum())
        return sound

    def require_few(self, bad: int, readings: int) -> None:
        """Add these, which came from the environment itself: after a repair, `resume` has a clean record."""
        self._sitting += bad, readings
        if self._sitting[0] > max(_MANY[0], _MANY[1] * self._sitting[1]):
            raise BadReadings(
                f"{self._sitting[0]:,} of the environment's last {self._sitting[1]:,} readings were bad "
                f"({self._kinds()}), which is too many to leave out"
            )

    def _kinds(self) -> str:
        kinds = {"not finite": self.not_finite, "far beyond all others, which screen_readings=false allows": self.wild}
        return "; ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)

    def remark(self) -> str | None:
        if not self.not_finite + self.wild:
            return None
        return f"bad observations or rewards were left out ({self._kinds()}). Check the environment's sensors."

    def state(self) -> State:
        return {"seen": self._seen.copy(), "not_finite": self.not_finite, "wild": self.wild}

    def restore(self, state: State) -> None:
        self._seen, self.not_finite, self.wild = state["seen"], state["not_finite"], state["wild"]


def _wild(values: Array, seen: Array, factor: float, least: float) -> Array:
    wild, (low, high) = np.zeros(len(values), bool), seen
    still = np.zeros(values.shape[1], bool)
    if len(values) >= 4:
        trimmed = max(1, len(values) // 10)
        inner = np.sort(values, axis=0)[[trimmed, -1 - trimmed]]
        low, high, still = np.minimum(low, inner[0]), np.maximum(high, inner[1]), inner[0] == inner[1]
    width = high - low
    if not (widest := max(width.max(), least)) > 0 or width.min() < 0:
        return wild
    # A coordinate that hardly moves, such as a contact force or a thing not yet touched, may do so all at once.
    scale = np.maximum(width, np.where(still, widest, min(1.0, widest)))
    beyond = np.pad((np.maximum(values - high, low - values) / scale).max(axis=1), 1)
    for start, stop in np.flatnonzero(np.diff(beyond > factor)).reshape(-1, 2):
        neighbours = max(beyond[start], beyond[stop + 1])
        wild[start:stop] = stop - start <= _LONGEST_GLITCH and beyond[start + 1 : stop + 1].min() > factor * neighbours
    return wild
