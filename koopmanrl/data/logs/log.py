"""Measured logs as segments: runs of evenly spaced rows that cross no episode's end and no gap."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array


@dataclass(frozen=True)
class Log:
    """Segments of at least two rows, one after another. A row's action leads to the next row's state.

    The last action of a segment leads nowhere and is often not logged, so here it repeats the one before it.
    """

    states: Array  # (rows, n)
    actions: Array  # (rows, m)
    lengths: Array  # (segments,): the rows of each
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    dt: float | None = None
    disturbances: Array | None = None  # (rows,): the number of the constant disturbance that each row was taken under
    periods: Array | None = None  # (n,): of each state that is an angle and has been unwrapped, and else 0

    def rows(self, rows: Array, lengths: Array) -> "Log":
        """These rows, as segments of these lengths."""
        disturbances = None if self.disturbances is None else self.disturbances[rows]
        return replace(
            self, states=self.states[rows], actions=self.actions[rows], lengths=lengths, disturbances=disturbances
        )

    def only(self, kept: Array) -> "Log":
        """The log cut wherever a row is not kept. A row that is left alone goes too."""
        segment = np.cumsum(self.first | ~kept)[kept]
        lengths = np.bincount(segment)
        return self.rows(np.flatnonzero(kept)[lengths[segment] > 1], lengths[lengths > 1])

    @property
    def first(self) -> Array:
        """Whether each row begins a segment."""
        return np.isin(np.arange(len(self.states)), self.starts)

    @property
    def starts(self) -> Array:
        """The first row of each segment."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def segments(self) -> list[tuple[Array, Array]]:
        """The states (T + 1, n) and the actions (T, m) of each segment."""
        bounds = zip(self.starts, self.starts + self.lengths, strict=True)
        return [(self.states[start:stop], self.actions[start : stop - 1]) for start, stop in bounds]
