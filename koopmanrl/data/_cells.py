"""Numbers and time stamps as people and programs spell them."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from koopmanrl._core.errors import InputError

MISSING = ("", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")

_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u200b": None})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
# A comma groups thousands only where a decimal point follows: without one it may be a stray decimal comma.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(([ ']\d{3})+(\.\d*)?|(,\d{3})+\.\d*)")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_TRUTH = {"true": 1.0, "false": 0.0}


def number(cell: str, decimal: str) -> float:
    """NaN for a missing cell, and infinity for one that holds no finite number."""
    text = cell.strip()
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if _NUMBER.fullmatch(text):
        return float(text)
    if text in MISSING:
        return math.nan
    text = text.translate(_SIGNS).strip("'\"= ")  # spreadsheets keep a number as text with ' or ="…"
    if _GROUPED.fullmatch(text):
        text = re.sub("[ ',]", "", text)
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower(), math.inf)


def seconds(cell: str, decimal: str) -> float:
    """A number as it stands, or the seconds of a clock time (12:30:05.25) or of an ISO 8601 date and time."""
    if ":" not in cell:
        return number(cell, decimal)
    if clock := _CLOCK.fullmatch(cell.strip()):
        days, hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    try:
        moment = datetime.fromisoformat(cell.strip().replace("/", "-"))
    except ValueError:
        return math.inf
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def decimal_mark(cells: Iterable[tuple[str, str]], delimiter: str) -> str:
    """The mark that most of the cells, given as (place, text), leave no doubt about."""
    votes, doubtful = {".": 0, ",": 0}, dict[str, tuple[str, str]]()
    for place, cell in cells:
        if _EITHER.fullmatch(text := cell.strip()):
            doubtful.setdefault(text[-4], (place, text))
            continue
        for mark in votes:
            votes[mark] += mark in text and math.isfinite(number(text, mark))
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Those who separate cells with semicolons may group thousands with points.
    if example := doubtful.get(",") or (delimiter == ";" and doubtful.get(".")):
        raise InputError(
            f"{example[0]}: the mark in {example[1]!r} may be a decimal mark or may group thousands. "
            "Pass --decimal point or --decimal comma."
        )
    return "."
