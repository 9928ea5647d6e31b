"""Numbers as people and programs spell them."""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError

MISSING = ("", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")

_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u200b": None})
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
# A comma groups thousands only where a decimal point follows: without one it may be a stray decimal comma.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(([ ']\d{3})+(\.\d*)?|(,\d{3})+\.\d*)")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {"true": 1.0, "false": 0.0}
_ON = 1e200
_SWITCH = dict.fromkeys(("on", "yes", "open"), _ON) | dict.fromkeys(("off", "no", "closed"), -_ON)

Parser = Callable[[str, str], float]  # of a cell and the decimal mark


def number(cell: str, decimal: str) -> float:
    """NaN for a missing cell, and infinity for one that holds no finite number."""
    text = cell.strip()
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if _NUMBER.fullmatch(text):
        return float(text)
    if text in MISSING:
        return math.nan
    text = text.translate(_SIGNS).translate(_FULL_WIDTH)
    text = text.strip("'\"= ")  # spreadsheets keep a number as text with ' or ="…"
    if _GROUPED.fullmatch(text):
        text = re.sub("[ ',]", "", text)
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower(), math.inf)


def reading(cell: str, decimal: str) -> float:
    """Likewise, but ON and OFF give marks, which `settle_switches` turns into numbers."""
    return _SWITCH.get(cell.strip().lower()) or number(cell, decimal)


def settle_switches(values: Array) -> None:
    """ON and OFF become 1 and 0 in a column of such words. Among readings they are no numbers, but gaps."""
    marked = np.abs(values) == _ON
    if marked.any():
        marked &= are_most(marked, values)
        values[marked] = values[marked] > 0


def are_most(marked: Array, values: Array) -> Array:
    """For each column, whether the marked cells are most of those that are filled."""
    return 2 * marked.sum(axis=0) > (~np.isnan(values)).sum(axis=0)


class Labels:
    """A parser that numbers the distinct labels as they come."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[object, int] = {}

    def __call__(self, cell: str, decimal: str) -> float:
        label = cell.replace("\x00", "").strip()  # fixed-width exports pad with NUL
        if not label:
            return math.nan
        value = number(label, decimal)
        key = value if value.is_integer() and abs(value) < 2**53 else label  # 1 and 1.0 are one episode
        if key not in self._numbers:
            self._numbers[key] = len(self.names)
            self.names.append(label)
        return self._numbers[key]


def decimal_mark(cells: Iterable[tuple[str, str]], delimiter: str) -> str:
    """The mark that most of the cells, given as (place, text), leave no doubt about."""
    votes = {".": 0, ",": 0}
    doubts: dict[str, str] = {}
    for place, cell in cells:
        if _EITHER.fullmatch(text := cell.strip()):
            doubts.setdefault(text[-4], f"{place}: the mark in {text!r}")
            continue
        for mark in votes:
            votes[mark] += mark in text and math.isfinite(number(text, mark))
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Those who separate cells with semicolons may group thousands with points.
    if doubt := doubts.get(",") or (delimiter == ";" and doubts.get(".")):
        raise InputError(
            f"{doubt} may be a decimal mark or may group thousands. Pass --decimal point or --decimal comma."
        )
    return "."
