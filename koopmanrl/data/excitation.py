"""Whether a log shows what its actions do."""

from collections.abc import Iterator

import numpy as np

from koopmanrl.core.arrays import Array, standardise
from koopmanrl.core.errors import warn
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, usable_rows
from koopmanrl.data.logs.log import Log

_HISTORY = 3  # at least: a PID reads three errors, and a sinusoid follows from its last two values
_LONG_HISTORY, _MOST_COLUMNS, _FEW_STRETCHES = 24, 150, 16
_OWN_SHARE_IN_A_LOOP, _COARSEST, _BY_THE_STATES = 4e-3, 0.05, 5.0
_CHECKED_ROWS = 20_000
_FEW_LINES, _OFF_THE_LINES, _SHORTEST_SPECTRUM = 3, 2e-3, 100  # of a spectrum; the share of its power; rows
# Of an action's spread. A smooth signal is nearly a function of its own past and excites all the same.
_OWN_SHARE, _OWN_SHARE_WITH_DELAYS = 2e-2, 1e-3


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
    history = min(max(history, _HISTORY), int(log.lengths.max()) - 1)
    rows, n = usable_rows(log, history), len(log.state_names)
    rows = some(rows, _CHECKED_ROWS)
    z, u = standardise(delay_rows(log, rows, history)), log.actions[rows]
    x, constant = z[:, :n], np.ptp(log.actions, axis=0) == 0
    curved = [x**3, *(x[:, i:] * x[:, i, None] for i in range(n if n <= 12 else 0))]
    for index in range(u.shape[1]):
        own, others = u[:, index], standardise(np.delete(u, index, axis=1))
        free = _free(own)
        cause = "never changes" if constant[index] else None
        for words, columns, least in (
            ("follows from the other actions", [others], _OWN_SHARE),
            ("follows from the state, as under feedback alone", [others, x, *curved], _OWN_SHARE),
            ("follows from the last few states and actions", [others, z], _OWN_SHARE_WITH_DELAYS),
        ):
            if cause is None and _unexplained(own[free], np.hstack(columns)[free]) < least:
                cause = words
        if cause is None and _under_feedback(log, index):
            cause = "follows from the past states, as in closed loop without a test signal"
        if cause is None and _few_frequencies(log, index):
            cause = f"holds no more than {_FEW_LINES} frequencies"
        yield cause


def _few_frequencies(log: Log, index: int) -> bool:
    """Whether it is a sum of a few sinusoids. Those fix the response at their own frequencies, and at no other."""
    if len(log.lengths) > _FEW_STRETCHES or log.lengths.min() < _SHORTEST_SPECTRUM:
        return False
    lines: list[float] = []
    for _, actions in log.stretches:
        signal = actions[:, index] - actions[:, index].mean()
        power = np.abs(np.fft.rfft(signal * np.hanning(len(signal)))) ** 2
        power[:2] = 0
        negligible = _OFF_THE_LINES * power.sum()
        for _ in range(_FEW_LINES + 1):
            if power.sum() <= negligible:
                break
            peak = int(power.argmax())
            power[max(0, peak - 2) : peak + 3] = 0
            lines += [peak / len(signal)] * all(
                abs(line - peak / len(signal)) > 2 / log.lengths.min() for line in lines
            )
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
    history = min(
        _LONG_HISTORY, int(log.lengths.max()) // 4, 1 + _MOST_COLUMNS // (log.states.shape[1] + log.actions.shape[1])
    )
    if history <= _HISTORY:
        return False
    rows = usable_rows(log, history)
    rows = some(rows, _CHECKED_ROWS)
    rows = rows[_free(log.actions[rows, index])]
    z, own = standardise(delay_rows(log, rows, history)), log.actions[rows, index]
    share = _unexplained(own, z)
    if share >= _COARSEST:
        return False
    rounding = np.diff(np.unique(own)).min() / own.std()  # which is no test signal
    return share < _OWN_SHARE_IN_A_LOOP + rounding and _BY_THE_STATES * share < _unexplained(
        own, z[:, history * log.states.shape[1] :]
    )


def _free(action: Array) -> Array:
    """The rows within its limits, unless they are few. A saturated controller is as much a function of the state."""
    free = (action > action.min()) & (action < action.max())
    return np.asarray(free | (free.mean() < 0.2))


def _unexplained(target: Array, columns: Array) -> float:
    """The share of the target's spread that a linear function of the columns leaves. 1 if there is no telling."""
    if len(target) < 3 * (columns.shape[1] + 1) or not np.ptp(target):
        return 1.0
    design, target = np.column_stack([np.ones(len(target)), columns]), standardise(target)
    return float(np.std(target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0]))
