"""Why a log cannot support a controller, and what to record instead. `bounds` (2, m) are those of the actions."""

from typing import NoReturn

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.excitation import unexcited
from koopmanrl.data.logs.log import Log
from koopmanrl.models.armax.ensemble import Ensemble
from koopmanrl.mpc.selection import Candidate
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.mpc.spec import response_time

_EVIDENT = 30.0  # the deviance that an action must explain. The best of some hundred dead times gets half by chance.
_RESTRICTIONS = ("horizon", "state_weights", "action_weights", "move_weights", "action_rate", "history", "dead_time")
_AMPLITUDES = (0.1, 0.4)  # the least and the greatest of the test signal, as shares of the action's range
_SWITCHES = 10  # in a settling time
_SETTLING_TIMES = 30  # that the record lasts, and at least...
_FEWEST_ROWS = 1000  # ...so many rows, and...
_LONGER = 2  # ...so many times the present log
_USUAL_SETTLING = 50  # steps, where no model tells


def require_excitation(log: Log, bounds: Array) -> None:
    for action, cause in zip(range(bounds.shape[1]), unexcited(log), strict=False):
        if cause:
            _refuse(log, action, bounds, f"{log.action_names[action]!r} {cause}, and does not excite the system")


def require_effects(log: Log, bounds: Array, ensemble: Ensemble) -> None:
    action = ensemble.evidence[: bounds.shape[1]].argmin().item()
    if ensemble.evidence[action] < _EVIDENT:
        states = " or ".join(map(repr, log.state_names))
        reason = f"no effect of {log.action_names[action]!r} on {states} stands out from the noise"
        _refuse(log, action, bounds, f"{reason} (are these the right columns?)")


def refuse_design(
    log: Log, bounds: Array, ensemble: Ensemble, best: Candidate | None, settings: MpcSettings
) -> NoReturn:
    if best is None:
        reason = "no design is stable even with the likeliest plant"
    elif best.diverges:
        reason = "the best design runs away in its own simulation"
    else:
        reason = f"the best design is unstable with {best.unstable:.0%} of the plants that it leaves plausible"
    if given := [f"--{name}" for name in _RESTRICTIONS if getattr(settings, name)]:
        reason += f". First try without {' and '.join(given)}, which may be the cause"
    plant = ensemble.plants[0]
    m = bounds.shape[1]
    settling = int(plant.dead_time[:m].max()) + response_time(plant, np.zeros(plant.width), m)
    _refuse(log, ensemble.evidence[:m].argmin().item(), bounds, reason, settling)


def _refuse(log: Log, action: int, bounds: Array, reason: str, settling: int | None = None) -> NoReturn:
    """`settling` is the plant's settling time, if a model has shown it."""
    moves = np.abs(np.diff(log.actions[:, action]))
    amplitude = np.clip(np.quantile(moves, 0.95), *np.multiply(_AMPLITUDES, np.ptp(bounds[:, action])))
    if settling:
        pace = ""
        rows = _LONGER * len(log.actions)
    else:
        pace = ", or about ten times in the time that the plant takes to settle"
        rows = 0
        settling = _USUAL_SETTLING
    hold = round(settling / _SWITCHES)
    rows = int(float(f"{max(rows, _FEWEST_ROWS, _SETTLING_TIMES * settling):.2g}"))
    timed = f" ({rows * log.dt:.3g} in the log's units of time)" if log.dt else ""
    others = " Give each of the other actions such a signal of its own." * (bounds.shape[1] > 1)
    raise InputError(
        f"this log cannot support a controller: {reason}. Record again with a test signal added to "
        f"{log.action_names[action]!r}: ±{amplitude:.2g}, with the sign drawn at random every {hold} step(s){pace}, "
        f"for at least {rows:,} rows{timed}.{others} Any controller that runs the plant now may stay on."
    )
