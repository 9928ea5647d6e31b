"""Whether a row's reading already shows that row's action, as when a logger sets, waits, reads and then writes.

Feedback also ties an action to the reading in its row. There, though, it is the reading that moves the action.
"""

from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, standardise
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import some
from koopmanrl.data.logs.log import Log

_LAGS, _ROWS, _ROWS_PER_UNKNOWN = 4, 20_000, 6
_LARGEST, _FEWEST = 0.03, 8  # the surprises in an action that are looked at: this share, and at least so many
_SHOWN, _CERTAIN = 0.3, 7.0  # of the reading's surprise there, the share that follows from them; and in standard errors
_AT_RANDOM, _HELD = 0.15, 0.5  # an action is a test signal if its autocorrelations are lower, or this share repeats
_NEARLY_ALL, _ORDINARY, _ROUNDS = 0.8, 0.5, 10  # of that surprise, if it is neither; of the rows; of trimming to those
_SMALL = 0.03  # of the large surprises. Noise alone leaves its small ones five times that.
_ALL, _BARELY = 0.98, 1.05  # where a random action explains so much, so little building up is enough
_STEPS, _BUILDS_UP = 30, 1.2  # a response of so many steps must be so many times its first, unless the action is held


def with_actions_after_readings(log: Log, timing: str | None) -> Log:
    """Each action that was logged with the reading that it led to is moved to the row before."""
    early = np.full(len(log.action_names), timing == "before")
    if timing is None:
        early = np.array([_acts_at_once(log, action) for action in range(len(early))])
    if not early.any():
        return log
    if timing is None:
        names = " and ".join(repr(log.action_names[i]) for i in np.flatnonzero(early))
        warn(
            f"a reading already shows its own row's {names}, which is therefore taken to lead from the row before. "
            "Give a model its actions so. If the action was applied after the reading, pass --action_timing after."
        )
    actions = np.where(early, np.roll(log.actions, -1, axis=0), log.actions)
    long = log.lengths > 2  # a stretch's last action is not kept, so its last step is lost
    rows = np.setdiff1d(np.flatnonzero(np.repeat(long, log.lengths)), log.starts + log.lengths - 1)
    log = replace(log, actions=actions).rows(rows, log.lengths[long] - 1)
    ends = log.starts + log.lengths - 1
    log.actions[ends] = log.actions[ends - 1]
    return log


def _acts_at_once(log: Log, action: int) -> bool:
    n, m = log.states.shape[1], log.actions.shape[1]
    lags = min(_LAGS, int(np.median(log.lengths)) // 3)
    age = np.arange(len(log.states)) - np.repeat(log.starts, log.lengths)
    rows = some(np.flatnonzero((age >= lags) & (age < np.repeat(log.lengths - 1, log.lengths))), _ROWS)
    if not lags or len(rows) < _ROWS_PER_UNKNOWN * (1 + lags * (n + m)):
        return False
    window = rows[:, None] - np.arange(lags + 1)
    signals = np.concatenate([log.states[window], log.actions[window]], axis=-1)  # (rows, lags + 1, n + m)
    signals = standardise(signals.reshape(-1, n + m)).reshape(signals.shape)
    past, now = np.c_[signals[:, 1:].reshape(len(rows), -1), np.ones(len(rows))], signals[:, 0]
    weights = np.linalg.lstsq(past, now, rcond=1e-9)[0]
    surprises = now - past @ weights
    own, readings = surprises[:, n + action], surprises[:, :n]
    if own.std() < 1e-6:
        return False
    largest = np.argsort(-np.abs(own))[: max(_FEWEST, round(_LARGEST * len(rows)))]
    slopes = own[largest] @ readings[largest] / (own[largest] @ own[largest])
    shown = _share(readings[largest], own[largest])
    state = int(shown.argmax())
    left = np.median(np.abs(readings[:, state] - slopes[state] * own)) * 1.5
    if shown[state] < _SHOWN or abs(slopes[state]) * np.linalg.norm(own[largest]) < _CERTAIN * left:
        return False
    growth = _step_response(weights, slopes, n + action, n)[state] / slopes[state]
    series = signals[:, :, n + action]
    if np.mean(series[:, 0] == series[:, 1]) > _HELD:
        return bool(growth > 0)
    apart = _apart_when_small(past, now[:, [n + action, state]], slopes[state])
    white = np.abs(series[:, 0] @ series[:, 1:] / len(rows)).max() < _AT_RANDOM
    if white and shown[state] > _ALL:
        return bool(growth > _BARELY)
    if growth <= _BUILDS_UP:
        return False
    if (white or apart) and shown[state] > _NEARLY_ALL:
        return True
    if white or _share(readings, own)[state] > _NEARLY_ALL:
        warn(
            f"{log.action_names[action]!r} and {log.state_names[state]!r} move together within a row, as under "
            "feedback with hardly a test signal. If instead the reading shows that action, pass --action_timing before."
        )
    return False


def _apart_when_small(past: Array, now: Array, slope: float) -> bool:
    """Under feedback the small surprises of an action follow the reading's as the large ones do. `now` has both."""
    kept = np.ones(len(now), bool)
    for _ in range(_ROUNDS):
        own, reading = (now - past @ np.linalg.lstsq(past[kept], now[kept], rcond=1e-9)[0]).T
        kept = np.abs(own) <= np.quantile(np.abs(own), _ORDINARY)
    small = own[kept].std()
    return bool(
        reading[kept].std() > 2 * abs(slope) * small and small < _SMALL * np.quantile(np.abs(own), 1 - _LARGEST / 2)
    )


def _share(readings: Array, own: Array) -> Array:
    return np.asarray((own @ readings) ** 2 / (own @ own) / (np.square(readings).sum(axis=0) + 1e-12 * len(own)))


def _step_response(weights: Array, slopes: Array, column: int, n: int) -> Array:
    """Of the states, if the action in this column acts at once with these slopes."""
    laws = (weights[:-1, :n] - np.outer(weights[:-1, column], slopes)).reshape(-1, weights.shape[1], n)
    past = np.zeros(laws.shape[:2])
    for _ in range(_STEPS):
        row = np.eye(weights.shape[1])[column]
        row[:n] = np.einsum("lc,lcn->n", past, laws) + slopes
        past = np.vstack([row, past[:-1]])
    return np.asarray(past[0, :n])
