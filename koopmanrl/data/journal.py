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
_DOUBLE = np.dtype("<f8")
_WIDEST = 1e9
_LONGEST_WAY = 200  # steps
_SUMMED = (4, 64, 1024)  # so many first rows get a checksum, and so do all at a checkpoint or the end of a process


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
            return rows[whole]
    raise InputError(f"{path} is damaged. Move it away, and `koopmanrl resume` goes on from the last checkpoint.")


def is_answer(rows: Array) -> Array:
    """Of one row or several: whether the run went on from it."""
    return (rows.T[OUTCOME] == Outcome.ANSWERED) & (rows.T[CALL] != Call.NOISE)


def holds_steps(path: Path) -> bool:
    rows = read_journal(path)
    return rows is not None and Call.STEP in rows[is_answer(rows), CALL]


def transitions_in(rows: Array, actions: int) -> Transitions:
    """All that the rows hold, bad readings too."""
    rows = rows[is_answer(rows)]
    u, x = np.hsplit(rows[:, ACTION:], [actions])
    resets = rows[:, CALL] == Call.RESET
    return Transitions(x[:-1], u[1:], x[1:], -rows[1:, VALUE], rows[1:, TERMINATED] > 0, resets[:-1])[~resets[1:]]


def first_paths(path: Path, actions: int, count: int, steps: int) -> list[dict[str, Any]]:
    """How the first few episodes began, and the way to the best reward: each one's seed, states, actions and costs."""
    if (rows := read_journal(path)) is None:
        return []
    rows = rows[is_answer(rows)]
    episodes = [part for part in np.split(rows, np.flatnonzero(rows[:, CALL] == Call.RESET)) if len(part) > 1]
    parts = [episode[: 1 + steps] for episode in episodes[:count]]
    if ways := [episode[: 2 + episode[1 : 1 + _LONGEST_WAY, VALUE].argmax()] for episode in episodes]:
        parts.append(max(ways, key=lambda way: np.fmax(way[-1, VALUE], -np.inf)))
    return [
        {
            "seed": int(part[0, VALUE]),
            "x": part[:, ACTION + actions :],
            "u": part[1:, ACTION : ACTION + actions],
            "cost": -part[1:, VALUE],
        }
        for part in parts
    ]


class Journal:
    """`past` holds the rows from before a resume. The file is made with its first row.

    Another run's rows may answer the very same questions, so a file beside it keeps the CRC-32 of its first rows.
    """

    def __init__(self, path: Path, width: int) -> None:
        self._path = path
        self._file = -1
        self.past = np.empty((0, width)) if (rows := read_journal(path)) is None else rows
        if self.past.shape[1] != width:
            raise InputError(f"{path} holds steps of an environment with other numbers of observations or actions.")
        self._rows = len(self.past)
        self._summed = (0, 0)  # the length and the CRC-32 of the bytes that `sync` has read back
        self._sums_path = path.with_suffix(".json")
        stored = read_json(self._sums_path) if self._sums_path.exists() else {}
        self._sums = {int(count): stored[count] for count in stored if count.isdecimal() and int(count) <= self._rows}
        if any(zlib.crc32(self.past[:count].tobytes()) != crc for count, crc in self._sums.items()):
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
        """Remove the rows that were added."""
        self._rows = len(self.past)
        self._summed = (0, 0)
        with naming(self._path):
            os.ftruncate(self._file, _DOUBLE.itemsize + self.past.nbytes)

    def _write(self, numbers: Array) -> None:
        content = numbers.astype(_DOUBLE, copy=False).tobytes()
        while content:
            content = content[os.write(self._file, content) :]

    def sync(self) -> None:
        if self._file < 0:
            return
        length, crc = self._summed
        with naming(self._path), self._path.open("rb") as file:
            os.fsync(self._file)
            file.seek(_DOUBLE.itemsize + length)
            new = file.read(self._rows * self.past.shape[1] * _DOUBLE.itemsize - length)
        crc = zlib.crc32(new, crc)
        self._summed = (length + len(new), crc)
        self._sums = {count: self._sums[count] for count in _SUMMED if count in self._sums and count < self._rows}
        self._sums[self._rows] = crc
        write_json(self._sums_path, self._sums)

    def close(self) -> None:
        if self._file >= 0:
            with suppress(OSError):  # it must not hide the error that ended the run
                self.sync()
            os.close(self._file)
