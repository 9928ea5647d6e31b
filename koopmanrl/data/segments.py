"""Rows that fall into consecutive segments, given by a mask of the rows that begin one."""

import numpy as np

from koopmanrl.core.arrays import Array


def segments(first: Array) -> tuple[Array, Array]:
    """The first row and the length of each."""
    starts = np.flatnonzero(first)
    return starts, np.diff(starts, append=len(first))


def latest(marked: Array) -> Array:
    """For each row, the last marked one up to it, or 0."""
    return np.maximum.accumulate(np.arange(len(marked)) * marked)


def ages(first: Array) -> Array:
    """Each row's place in its segment, from 0."""
    return np.arange(len(first)) - latest(first)


def ranges(starts: Array | int, lengths: Array) -> Array:
    """The rows of segments with these starts and lengths, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
