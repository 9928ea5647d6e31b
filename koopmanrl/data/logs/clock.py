"""Dates and times of day as seconds. dateutil reads a date, once its column has shown which number is the day."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from dateutil import parser

from koopmanrl.data.logs.cells import number

_TIME = re.compile(r"(?:(.{1,20}?),?\s+)?((?:\d+:)?\d+:\d\d(?:[.,]\d+)?)\s?([AaPp][Mm])?")
_DATE = re.compile(r"\d+[-/. ]+\w+[-/., ]+\d+|[A-Za-z]{3} \d+,? .*\d{4}|^\d{4}-\d\d$")
_JUDGED = 400  # cells


@dataclass(frozen=True)
class Clock:
    day_first: bool = False
    year_first: bool = False
    minutes_first: bool = False  # in 12:30

    @classmethod
    def of(cls, cells: Sequence[str], caption: str = "") -> "Clock":
        """The reading under which these stamps are most evenly spaced."""
        pairs = [found for cell in cells if (found := re.fullmatch(r"(\d+):\d\d([.,]\d+)?", cell.strip()))]
        unlike_hours = any(int(pair[1]) > 24 or pair[2] for pair in pairs) or "mm:ss" in caption.lower()
        plain = cls(minutes_first=unlike_hours and not re.search(r"h:mm(?!:)", caption.lower()))

        def uneven(clock: Clock) -> int:
            with np.errstate(invalid="ignore"):
                steps = np.abs(np.diff([clock(cell, ".") for cell in cells[:_JUDGED]]))
            return int((~(steps <= 1.5 * np.median(steps[steps > 0]))).sum()) if (steps > 0).any() else 0

        return min((plain, replace(plain, day_first=True), replace(plain, year_first=True)), key=uneven)

    def __call__(self, cell: str, decimal: str) -> float:
        """A number as it stands, and anything else in seconds. NaN if it is missing, and infinite if unreadable."""
        cell = cell.strip()
        if ":" not in cell:
            value = number(cell, decimal)
            return _moment(cell, self) if math.isinf(value) else value
        with suppress(ValueError):
            return _in_seconds(datetime.fromisoformat(cell))
        if not (time := _TIME.fullmatch(cell)):
            return _moment(cell, self)
        day, digits, half = time.groups()
        fields = [float(field) for field in digits.replace(",", ".").split(":")]
        hours, minutes, seconds = [0, *fields][-3:] if self.minutes_first else [*fields, 0][:3]
        if half:
            hours = hours % 12 + 12 * (half.upper() == "PM")
        return _moment(day or "0 days", self) + (hours * 60 + minutes) * 60 + seconds


@lru_cache(maxsize=64)
def _moment(text: str, clock: Clock) -> float:
    if days := re.fullmatch(r"(\d+) days?", text):
        return int(days[1]) * 86_400.0
    if _DATE.search(text):  # dateutil would make a date of many a column's name
        with suppress(ValueError, OverflowError):
            moment = parser.parse(
                text,
                default=datetime(2000, 1, 1),
                dayfirst=clock.day_first,
                yearfirst=clock.year_first,
                tzinfos=lambda _, shift: shift,
            )
            return _in_seconds(moment)
    return math.inf


def _in_seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
