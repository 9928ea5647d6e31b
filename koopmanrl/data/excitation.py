"""Whether a log shows what its actions do."""

from collections.abc import Iterator

import numpy as np

from koopmanrl.core.arrays import Array, standardise
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, usable_rows
from koopmanrl.data.logs.log import Log

_HISTORY = 3  # at least: a PID reads three errors, and a sinusoid follows from its last two values
_LONG_HISTORY = 24  # for a controller with filters
_MOST_COLUMNS = 150
_FEW_STRETCHES = 16  # are looked at one by one
_CHECKED_ROWS = 20_000
# The share of an action's standard deviation that must be left when it is regressed...
_OWN_SHARE = 2e-2  # ...on its own row
_OWN_SHARE_WITH_DELAYS = 1e-3  # ...on the last rows. A smooth signal nearly follows from its past, and still excites.
_OWN_SHARE_IN_A_LOOP = 4e-3  # ...on the long history, beyond its rounding
_COARSEST = 0.05  # the most that rounding may account for
_BY_THE_STATES = 5.0  # under feedback, the action's own past alone leaves so many times more
_FEW_LINES = 3  # of a spectrum
_OFF_THE_LINES = 2e-3  # the share of the power that is negligible
_SHORTEST_SPECTRUM = 100  # rows


def check_excitation(log: Log, history: int) -> None:
    for index, cause in enumerate(unexcited(log, history)):
        if cause:
            warn(
                f"the actions do not excite the system: {log.action_names[index]!r} {cause}, so the log does not show "
                "what other actions would do. Record again with a random signal added to it."
            )
        elif 1 < len(log.lengths) <= _FEW_STRETCHES:
            _check_stretches(log, index)


def unexcited(log: Log, history: int = 1) -> Iterator[str | None]:
    """For each action, why the log cannot tell its effect apart from that of the state or of the other actions."""
    history = min(max(history, _HISTORY), log.lengths.max() - 1)
    for index in range(len(log.action_names)):
        yield _cause(log, history, index)


def _cause(log: Log, history: int, index: int) -> str | None:
    if not np.ptp(log.actions[:, index]):
        return "never changes"
    z, own, others = _regressors(log, history, index)
    n = len(log.state_names)
    x = z[:, :n]
    products = [x[:, i:] * x[:, i, None] for i in range(n if n <= 12 else 0)]
    if _unexplained(own, others) < _OWN_SHARE:
        return "follows from the other actions"
    if _unexplained(own, others, x, x**3, *products) < _OWN_SHARE:
        return "follows from the state, as under feedback alone"
    if _unexplained(own, others, z) < _OWN_SHARE_WITH_DELAYS:
        return "follows from the last few states and actions"
    if _under_feedback(log, index):
        return "follows from the past states, as in closed loop without a test signal"
    if _few_frequencies(log, index):
        return f"holds no more than {_FEW_LINES} frequencies"
    return None


def _regressors(log: Log, history: int, index: int) -> tuple[Array, Array, Array]:
    """The delay coordinates, one action and the others, on rows where that action is within its limits.

    A saturated controller is as much a function of the state, though not a linear one. If few are, all rows serve.
    """
    rows = some(usable_rows(log, history), _CHECKED_ROWS)
    own = log.actions[rows, index]
    free = (own > own.min()) & (own < own.max())
    if free.mean() >= 0.2:
        rows = rows[free]
    u = log.actions[rows]
    return standardise(delay_rows(log, rows, history)), u[:, index], standardise(np.delete(u, index, axis=1))


def _few_frequencies(log: Log, index: int) -> bool:
    """Whether it is a sum of a few sinusoids. Those fix the response at their own frequencies, and at no other."""
    if len(log.lengths) > _FEW_STRETCHES or log.lengths.min() < _SHORTEST_SPECTRUM:
        return False
    lines: list[float] = []
    for _, actions in log.segments:
        signal = actions[:, index] - actions[:, index].mean()
        power = np.abs(np.fft.rfft(signal * np.hanning(len(signal)))) ** 2
        power[:2] = 0
        negligible = _OFF_THE_LINES * power.sum()
        for _ in range(_FEW_LINES + 1):
            if power.sum() <= negligible:
                break
            peak = int(power.argmax())
            power[max(0, peak - 2) : peak + 3] = 0
            frequency = peak / len(signal)
            if all(abs(line - frequency) > 2 / log.lengths.min() for line in lines):
                lines.append(frequency)
        else:
            return False
    return 0 < len(lines) <= _FEW_LINES


def _check_stretches(log: Log, index: int) -> None:
    for start, length in zip(log.starts, log.lengths, strict=True):
        if _under_feedback(log.rows(start + np.arange(length), length[None]), index):
            warn(
                f"a log of {length:,} rows was taken in closed loop without enough excitation: there "
                f"{log.action_names[index]!r} follows from the past states. It says little of what actions do."
            )
            return


def _under_feedback(log: Log, index: int) -> bool:
    """Whether the action follows from a long past, and far better than from its own past alone."""
    n = len(log.state_names)
    history = min(_LONG_HISTORY, log.lengths.max() // 4, 1 + _MOST_COLUMNS // (n + len(log.action_names)))
    if history <= _HISTORY:
        return False
    z, own, _ = _regressors(log, history, index)
    share = _unexplained(own, z)
    if share >= _COARSEST:
        return False
    rounding = np.diff(np.unique(own)).min() / own.std()  # which is no test signal
    by_its_own_past = _unexplained(own, z[:, history * n :])
    return share < min(_OWN_SHARE_IN_A_LOOP + rounding, by_its_own_past / _BY_THE_STATES)


def _unexplained(target: Array, *columns: Array) -> float:
    """The share of its standard deviation that a linear function of the columns leaves. 1 if there is no telling."""
    design = np.column_stack([np.ones(len(target)), *columns])
    if len(target) < 3 * design.shape[1] or not np.ptp(target):
        return 1.0
    target = standardise(target)
    return np.std(target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0])
