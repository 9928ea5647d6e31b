"""Numbers and time stamps as people and programs spell them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from koopmanrl.core.errors import InputError

MISSING = ("", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")

_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u200b": None})
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
# A comma groups thousands only where a decimal point follows: without one it may be a stray decimal comma.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(([ ']\d{3})+(\.\d*)?|(,\d{3})+\.\d*)")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(.{1,20}?),?\s+)?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)\s?([AaPp][Mm])?")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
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
    text = text.translate(_SIGNS).translate(_FULL_WIDTH)
    text = text.strip("'\"= ")  # spreadsheets keep a number as text with ' or ="…"
    if _GROUPED.fullmatch(text):
        text = re.sub("[ ',]", "", text)
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower(), math.inf)


def seconds(cell: str, decimal: str) -> float:
    """A number as it stands, or the seconds of a clock time (12:30:05.25) with or without a date before it."""
    if ":" not in cell:
        return number(cell, decimal)
    try:
        moment = datetime.fromisoformat(cell.strip())
    except ValueError:
        pass
    else:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not (clock := _CLOCK.fullmatch(cell.strip())):
        return math.inf
    hours, minutes, rest = (float((clock[part] or "0").replace(",", ".")) for part in (2, 3, 4))
    if clock[2] is None and (clock[1] or clock[5]):  # 12:30 is minutes and seconds only where it stands alone
        hours, minutes, rest = minutes, rest, 0.0
    if clock[5]:
        hours = hours % 12 + 12 * (clock[5].upper() == "PM")
    return _midnight(clock[1] or "0 days") + (hours * 60 + minutes) * 60 + rest


@lru_cache(maxsize=64)
def _midnight(date: str) -> float:
    """Only differences of stamps are used, so a day mistaken for a month does no more than cut the log at midnight."""
    if days := re.fullmatch(r"(\d+) days?", date):
        return int(days[1]) * 86_400.0
    for form in _DATES:
        with suppress(ValueError):
            return datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()
    return math.inf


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
