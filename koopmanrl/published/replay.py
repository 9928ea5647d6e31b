"""The replay buffer."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError
from koopmanrl.published.model import Batch

_MAX_BYTES = 4 * 2**30


@checkpointed
class Replay:
    """A ring of transitions, each with its features worked out once."""

    _rows: Array  # the part of the ring that is in use
    _added: int

    def __init__(self, capacity: int, n: int, m: int, features: int, dtype: str) -> None:
        edges = np.cumsum([0, n, m, 1, 1, features, features]).tolist()
        if capacity > (limit := _MAX_BYTES // (edges[-1] * np.dtype(dtype).itemsize)):
            raise InputError(
                f"the replay buffer would not fit in memory: the limit is a buffer_size of {limit:,} (4 GB)."
            )
        self._columns = list(map(slice, edges, edges[1:]))
        self._ring = np.empty((capacity, edges[-1]), dtype)
        self._rows = self._ring[:0]
        self._added = 0

    def add(self, x: Array, u: Array, reward: float, terminated: bool, now: Array, then: Array) -> None:
        self._ring[self._added % len(self._ring)] = np.concatenate([x, u, (reward, not terminated), now, then])
        self._added += 1
        self._rows = self._ring[: self._added]

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        rows = self._rows.take(rng.integers(len(self._rows), size=size), axis=0)
        x, u, reward, alive, now, then = (np.ascontiguousarray(rows[:, columns]) for columns in self._columns)
        return Batch(x, u, reward[:, 0], alive[:, 0], now, then)

    def after_restore(self) -> None:
        self._ring[: self._added] = self._rows
