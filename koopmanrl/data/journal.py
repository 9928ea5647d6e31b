"""A file that gains a row for each call of an environment, as soon as it is made."""

import os
import zlib
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import naming, read_json, write_json
from koopmanrl.data.transitions import Transitions

# The columns of a row of little-endian doubles. The action follows them, and then the observation.
CALL, OUTCOME, VALUE, TERMINATED, TRUNCATED, ACTION = range(6)  # the value is a step's reward or a reset's seed
_DOUBLE, _WIDEST = np.dtype("<f8"), 1e9
_LONGEST_WAY = 200  # steps
_SUMMED = (4, 64, 1024)  # so many first rows get a checksum, and so do all at a checkpoint or a sitting's end


class Call(IntEnum):
    RESET = 1
    STEP = 2
    NOISE = 3  # no call: a note that a step drew from the generator or, with a value of 1, that a far reading repeated


class Outcome(IntEnum):
    ANSWERED = 0
    FAILED = 1
    REPEATED = 2  # to bring the environment back to where an interrupted episode stood
    UNKNOWN = 3  # the process ended during the call


def read_journal(path: Path) -> Array | None:
    """The file's first number is the width of a row. A power cut may leave part of a row at its end, or zeros."""
    numbers = np.fromfile(path, _DOUBLE) if path.exists() else np.empty(0)
    if not numbers[1:].any():
        return None
    if ACTION < numbers[0] < _WIDEST:
        width = int(numbers[0])
        rows = numbers[1 : 1 + (len(numbers) - 1) // width * width].reshape(-1, width)
        whole = np.logical_and.accumulate(np.isin(rows[:, CALL], list(Call)))
        if not rows[~whole].any():
            return np.asarray(rows[whole])
    raise InputError(f"{path} is damaged. Move it away, and `koopmanrl resume` goes on from the last checkpoint.")


def holds_steps(path: Path) -> bool:
    rows = read_journal(path)
    return rows is not None and bool(((rows[:, CALL] == Call.STEP) & (rows[:, OUTCOME] == Outcome.ANSWERED)).any())


def _answers(rows: Array) -> Array:
    return np.asarray(rows[(rows[:, OUTCOME] == Outcome.ANSWERED) & (rows[:, CALL] != Call.NOISE)])


def transitions_in(rows: Array, actions: int) -> Transitions:
    """All that the rows hold, bad readings too."""
    rows = _answers(rows)
    stepped = rows[1:, CALL] == Call.STEP
    before, after = rows[:-1][stepped], rows[1:][stepped]
    x, u, x_next = before[:, ACTION + actions :], after[:, ACTION : ACTION + actions], after[:, ACTION + actions :]
    return Transitions(x, u, x_next, -after[:, VALUE], after[:, TERMINATED] > 0, before[:, CALL] == Call.RESET)


def first_paths(path: Path, actions: int, count: int, steps: int) -> list[dict[str, Any]]:
    """How the first few episodes began, and the way to the best reward: each one's seed, states, actions and costs."""
    if (rows := read_journal(path)) is None:
        return []
    rows = _answers(rows)
    begins = np.flatnonzero(rows[:, CALL] == Call.RESET)
    spans = [(begin, end) for begin, end in zip(begins, [*begins[1:], len(rows)], strict=False) if end > begin + 1]
    cut = [(begin, min(end, begin + 1 + steps)) for begin, end in spans[:count]]
    ways = [(begin, begin + 2 + int(rows[begin + 1 : end, VALUE][:_LONGEST_WAY].argmax())) for begin, end in spans]
    if (
        best := max(ways, key=lambda way: np.nan_to_num(rows[way[1] - 1, VALUE], nan=-np.inf), default=None)
    ) is not None:
        cut.append(best)
    return [
        {
            "seed": int(part[0, VALUE]),
            "x": part[:, ACTION + actions :],
            "u": part[1:, ACTION : ACTION + actions],
            "cost": -part[1:, VALUE],
        }
        for part in (rows[begin:end] for begin, end in cut)
    ]


class Journal:
    """`past` holds the rows of earlier sittings. The file is made with its first row.

    Another run's rows may answer the very same questions, so a file beside it keeps the CRC-32 of its first rows.
    """

    def __init__(self, path: Path, width: int) -> None:
        self._path, self._file = path, -1
        self.past = np.empty((0, width)) if (rows := read_journal(path)) is None else rows
        if self.past.shape[1] != width:
            raise InputError(f"{path} holds steps of an environment with other numbers of observations or actions.")
        self._rows, self._sums_path = len(self.past), path.with_suffix(".json")
        stored = read_json(self._sums_path) if self._sums_path.exists() else {}
        self._sums = {count: crc for count, crc in stored.items() if count.isdecimal() and int(count) <= self._rows}
        if any(zlib.crc32(self.past[: int(count)].tobytes()) != crc for count, crc in self._sums.items()):
            raise InputError(
                f"{path} holds other steps than this run took. Put its own file back. Or move this one away, and "
                "`koopmanrl resume` goes on from the last checkpoint."
            )

    def add(self, row: Array) -> None:
        with naming(self._path):
            if self._file < 0:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
                self._write(np.array([len(row)]))
                os.ftruncate(self._file, os.lseek(self._file, self.past.nbytes, os.SEEK_CUR))
            self._write(row)
        self._rows += 1

    def amend(self, row: Array) -> None:
        """In place of the last one."""
        with naming(self._path):
            os.lseek(self._file, -row.nbytes, os.SEEK_CUR)
            self._write(row)
        if self._rows in _SUMMED:
            self.sync()

    def take_back(self) -> None:
        """Remove the rows of this sitting."""
        self._rows = len(self.past)
        with naming(self._path):
            os.ftruncate(self._file, _DOUBLE.itemsize + self.past.nbytes)

    def _write(self, numbers: Array) -> None:
        content = numbers.astype(_DOUBLE, copy=False).tobytes()
        while content:
            content = content[os.write(self._file, content) :]

    def sync(self) -> None:
        if self._file < 0:
            return
        with naming(self._path):
            os.fsync(self._file)
            rows = np.fromfile(self._path, _DOUBLE, self._rows * self.past.shape[1], offset=_DOUBLE.itemsize)
        kept = {count: crc for count, crc in self._sums.items() if int(count) in _SUMMED and int(count) < self._rows}
        self._sums = kept | {str(self._rows): zlib.crc32(rows.data)}
        write_json(self._sums_path, self._sums)

    def close(self) -> None:
        if self._file >= 0:
            with suppress(OSError):  # it must not hide the error that ended the run
                self.sync()
            os.close(self._file)
