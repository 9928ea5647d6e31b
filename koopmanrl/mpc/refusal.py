"""Why a log cannot support a controller, and what to record instead."""

from typing import NoReturn

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.log import Log

_OF_RANGE, _MOST_OF_RANGE = 0.1, 0.4  # the test signal's amplitude
_SWITCHES, _FEWEST_ROWS = 10, 1000  # in a settling time; and in the whole record
_SETTLING_TIMES, _LONGER = 30, 2  # that the record lasts; and times the present log, if that is more
_USUAL_SETTLING = 50  # steps, where no model tells


def refuse(log: Log, action: int, bounds: Array, reason: str, settling: int | None = None) -> NoReturn:
    """`bounds` (2, m) are those of the actions, and `settling` is the steps that the plant takes to answer."""
    span, values = np.ptp(bounds[:, action]), log.actions[:, action]
    amplitude = min(max(_OF_RANGE * span, np.quantile(np.abs(np.diff(values)), 0.95)), _MOST_OF_RANGE * span)
    hold = max(1, round((settling or _USUAL_SETTLING) / _SWITCHES))
    rows = max(_FEWEST_ROWS, _SETTLING_TIMES * (settling or _USUAL_SETTLING), _LONGER * len(values) * bool(settling))
    rows = int(float(f"{rows:.2g}"))
    timed = f" ({rows * log.dt:.3g} in the log's units of time)" if log.dt else ""
    pace = "" if settling else ", or about ten times in the time that the plant takes to settle"
    others = " Give each of the other actions such a signal of its own." * (bounds.shape[1] > 1)
    raise InputError(
        f"this log cannot support a controller: {reason}. Record again with a test signal added to "
        f"{log.action_names[action]!r}: ±{amplitude:.2g}, with the sign drawn at random every {hold} step(s){pace}, "
        f"for at least {rows:,} rows{timed}.{others} Any controller that runs the plant now may stay on."
    )
