"""Atomic writes, and reads of text as people save it."""

import bz2
import gzip
import io
import json
import lzma
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from koopmanrl.core.errors import InputError

PathLike = str | os.PathLike[str]

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
# The library's measure of how little a reading looks like prose. Its own limit of 0.2 refuses tables of numbers, which
# score up to 3. UTF-16 that is taken for single bytes scores 4.
_MAX_MESS = 3.5
_INFINITIES = {"Infinity": "inf", "-Infinity": "-inf"}
_OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PIECE = 1 << 18  # bytes of a large file that are decoded at a time


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """The system's errors in this block, such as a full disk, say that they concern this file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has written it in full."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming(path):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: PathLike, content: Any) -> None:
    """JSON has no infinity, so that is written as the text "inf", which a setting reads as a number."""
    plain = json.loads(json.dumps(content), parse_constant=lambda word: _INFINITIES.get(word, math.nan))
    write_text(path, json.dumps(plain, indent=2, allow_nan=False) + "\n")


def make_folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}.") from None
    return Path(path)


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _decode(path: PathLike, content: bytes | bytearray) -> str:
    readings = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=_MAX_MESS, preemptive_behaviour=False
    )
    if not readings:
        raise InputError(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    # The library ranks its readings as prose, and would put "x,Ï‰" above "x,ω".
    return str(min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset))


def read_text(path: PathLike) -> str:
    return _decode(path, read_bytes(path))


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """For a file that may be too large to hold, or compressed. Every kind of line ending is read as a newline."""
    opener: Any = _OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rb") as file, io.TextIOWrapper(io.BufferedReader(_AsUtf8(path, file)), "utf-8") as text:
        yield text


class _AsUtf8(io.RawIOBase):
    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._path = path
        self._file = file
        self._ahead = b""
        self._decoded = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._decoded.readinto(buffer):
            return count
        self._decoded = io.BytesIO(_decode(self._path, self._next_piece()).encode())
        return self._decoded.readinto(buffer)

    def _next_piece(self) -> bytearray:
        piece = bytearray(self._ahead + self._file.read(_PIECE - len(self._ahead)))
        # In every encoding, a character ends where an aligned group of four bytes below 128 does.
        while not piece[-4:].isascii() and (more := self._file.read(4)):
            piece += more
        self._ahead = self._file.read(_PIECE // 4)
        if len(self._ahead) < _PIECE // 4:  # a short rest would say too little of its encoding
            piece += self._ahead
            self._ahead = b""
        return piece


def read_json(path: PathLike) -> dict[str, Any]:
    """A file that holds one JSON object."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        for key, value in pairs:
            if content[key] is not value and content[key] != value:
                raise InputError(f"{path}: {key!r} is given twice, as {value!r} and as {content[key]!r}.")
        return content

    try:
        content = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a settings file.") from None
    if not isinstance(content, dict):
        raise InputError(f'{path} must hold one JSON object, such as {{"seed": 1}}.')
    return content
