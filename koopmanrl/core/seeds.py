"""Every random stream, derived from the run's seed and a name, so that no stream disturbs another."""

import zlib

import numpy as np

from koopmanrl.core.arrays import Array


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index)))


def draw_seed(rng: np.random.Generator) -> int:
    """A Python integer, since Gymnasium's `reset` refuses NumPy's."""
    return int(rng.integers(2**31))


def some(rows: Array, count: int) -> Array:
    """At most `count` rows, one from each of as many equal parts, so that no period of the data is locked onto."""
    if len(rows) <= count:
        return rows
    edges = np.arange(count + 1) * len(rows) // count
    return rows[stream(0, "rows").integers(edges[:-1], edges[1:])]
