"""Whether a row's reading already shows that row's action, as when a logger sets, waits, reads and then writes.

The test is on the innovations: what a linear model of the last rows fails to predict of the action and of the reading.
Feedback also ties the two together. There, though, it is the reading that moves the action.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.linalg import lstsq

from koopmanrl.core.arrays import Array, standardise
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import some
from koopmanrl.data.logs.log import Log
from koopmanrl.data.segments import ages

_LAGS = 4
_ROWS = 20_000
_ROWS_PER_UNKNOWN = 6
_LARGEST = 0.03  # the share of the action's innovations that is looked at...
_FEWEST = 8  # ...and their least number
_SHOWN = 0.3  # the share of the reading's innovations there that they must explain
_NEARLY_ALL = 0.8  # the same, unless the action is held
_ALL = 0.98  # where a random action explains so much...
_BARELY = 1.05  # ...the step response need be only so many times its first value
_BUILDS_UP = 1.2  # and else so many, unless the action is held
_STEPS = 30  # of that response
_CERTAIN = 7.0  # standard errors
_WHITE = 0.15  # an action is random if its autocorrelations are lower
_HELD = 0.5  # it is held if this share of its values repeat
_ROUNDS = 10  # of trimming to the half of the rows with the smaller innovations
_SMALL = 0.03  # of the large innovations. Noise alone leaves its small ones five times that.


def with_actions_after_readings(log: Log, timing: str | None) -> Log:
    """Each action that was logged with the reading that it led to is moved to the row before."""
    early = [timing == "before" if timing else _acts_at_once(log, action) for action in range(len(log.action_names))]
    if not any(early):
        return log
    if not timing:
        names = " and ".join(map(repr, compress(log.action_names, early)))
        warn(
            f"a reading already shows its own row's {names}, which is therefore taken to lead from the row before. "
            "Give a model its actions so. If the action was applied after the reading, pass --action_timing after."
        )
    actions = np.where(early, np.roll(log.actions, -1, axis=0), log.actions)
    # A segment's last action may be missing, so its last step is lost.
    return replace(log, actions=actions).only(~np.roll(log.first, -1))


def _acts_at_once(log: Log, action: int) -> bool:
    n = len(log.state_names)
    width = n + len(log.action_names)
    column = n + action
    lags = min(_LAGS, int(np.median(log.lengths)) // 3)
    first = log.first
    rows = some(np.flatnonzero((ages(first) >= lags) & ~np.roll(first, -1)), _ROWS)
    if not lags or len(rows) < _ROWS_PER_UNKNOWN * (1 + lags * width):
        return False
    window = np.ravel(rows[:, None] - np.arange(lags + 1))
    signals = standardise(np.c_[log.states[window], log.actions[window]]).reshape(len(rows), -1)  # newest first
    now = signals[:, :width]
    past = np.c_[signals[:, width:], np.ones(len(rows))]
    weights = lstsq(past, now, rcond=1e-9)[0]
    innovations = now - past @ weights
    own = innovations[:, column]
    readings = innovations[:, :n]
    if own.std() < 1e-6:
        return False
    largest = np.argsort(-np.abs(own))[: max(_FEWEST, round(_LARGEST * len(rows)))]
    pushes = own[largest]
    gains = pushes @ readings[largest] / (pushes @ pushes)
    shares = _explained(readings[largest], pushes)
    state = int(shares.argmax())
    shown = shares[state]
    gain = gains[state]
    noise = 1.5 * np.median(np.abs(readings[:, state] - gain * own))
    if shown < _SHOWN or abs(gain) * np.linalg.norm(pushes) < _CERTAIN * noise:
        return False
    growth = _step_response(weights, gains, column)[state] / gain
    series = signals[:, column::width].T  # the action at each lag
    if np.mean(series[0] == series[1]) > _HELD:
        return growth > 0
    white = np.abs(series[1:] @ series[0]).max() < _WHITE * len(rows)
    if white and shown > _ALL:
        return growth > _BARELY
    if growth <= _BUILDS_UP:
        return False
    if shown > _NEARLY_ALL and (white or _apart_when_small(past, now[:, [column, state]], gain)):
        return True
    if white or _explained(readings, own)[state] > _NEARLY_ALL:
        warn(
            f"{log.action_names[action]!r} and {log.state_names[state]!r} move together within a row, as under "
            "feedback with hardly a test signal. If instead the reading shows that action, pass --action_timing before."
        )
    return False


def _apart_when_small(past: Array, now: Array, gain: float) -> bool:
    """Under feedback the small innovations of an action follow the reading's as the large ones do. `now` has both."""
    kept = np.ones(len(now), bool)
    for _ in range(_ROUNDS):
        own, reading = (now - past @ lstsq(past[kept], now[kept], rcond=1e-9)[0]).T
        sizes = np.abs(own)
        kept = sizes <= np.median(sizes)
    small = own[kept].std()
    return reading[kept].std() > 2 * abs(gain) * small and small < _SMALL * np.quantile(sizes, 1 - _LARGEST / 2)


def _explained(readings: Array, own: Array) -> Array:
    """The R² of each column."""
    return (own @ readings) ** 2 / (own @ own) / (np.square(readings).sum(axis=0) + 1e-12 * len(own))


def _step_response(weights: Array, gains: Array, column: int) -> Array:
    """Of the states, if the action in this column acts at once with these gains."""
    n = len(gains)
    dynamics = weights[:-1, :n] - np.outer(weights[:-1, column], gains)
    past = np.zeros(len(dynamics))
    row = np.eye(weights.shape[1])[column]
    for _ in range(_STEPS):
        row[:n] = past @ dynamics + gains
        past = np.append(row, past[: -len(row)])
    return row[:n]
