"""Delay coordinates z = (x_t, x_{t−1} ... x_{t−h+1}, u_{t−1} ... u_{t−h+1}) for a history of h states."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.log import Log
from koopmanrl.data.segments import ages, ranges
from koopmanrl.data.transitions import Transitions

Step = Callable[[Array, Array], Array]  # z (batch, d) and u (batch, m) -> z′, or only its first part x′


def delay_names(
    state_names: Sequence[str], action_names: Sequence[str], history: int, state_history: int
) -> tuple[str, ...]:
    groups = ((state_names, state_history), (action_names, history))
    return (*state_names, *(f"{name}[t-{lag}]" for names, end in groups for lag in range(1, end) for name in names))


def delay_state(states: Array, actions: Array) -> Array:
    """z from the last states (..., h, n) and the actions between them (..., h − 1, m), both oldest first."""
    parts = (part[..., ::-1, :] for part in (states, actions))
    return np.concatenate([part.reshape(*part.shape[:-2], part.shape[-2] * part.shape[-1]) for part in parts], axis=-1)


def delay_size(n: int, m: int, history: int) -> int:
    return history * (n + m) - m


def with_past(data: Transitions, history: int, idle_action: Array) -> Transitions:
    """The same rows, from z to z′. Before a path begins, its first state is taken to have stood under `idle_action`."""
    if history == 1:
        return data
    lags = np.arange(history)[::-1]
    age = ages(data.first)[:, None]
    window = np.arange(len(data))[:, None] - np.minimum(lags, age)
    states = np.concatenate([data.x[window], data.x_next[:, None]], axis=1)
    actions = np.where((lags > age)[..., None], idle_action, data.u[window])
    return replace(
        data, x=delay_state(states[:, :-1], actions[:, :-1]), x_next=delay_state(states[:, 1:], actions[:, 1:])
    )


def roll_out(step: Step, states: Array, actions: Array) -> Array:
    """(batch, h, n) and (batch, h − 1 + T, m) -> (batch, h + T, n), the given states first."""
    batch, history, n = states.shape
    path = np.empty((batch, actions.shape[1] + 1, n))
    path[:, :history] = states
    z = delay_state(states, actions[:, : history - 1])
    past = history * n
    m = actions.shape[2]
    with np.errstate(over="ignore", invalid="ignore"):
        for now in range(history - 1, actions.shape[1]):
            x = path[:, now + 1] = step(z, actions[:, now])[:, :n]
            z = x if history == 1 else np.hstack([x, z[:, : past - n], actions[:, now], z[:, past:-m]])
    return path


def delay_rows(log: Log, rows: Array, history: int) -> Array:
    """z at some rows of a log: (count,) -> (count, h·n + (h − 1)·m)."""
    window = rows[:, None] + np.arange(1 - history, 1)
    return delay_state(log.states[window], log.actions[window[:, :-1]])


def usable_rows(log: Log, history: int, steps: int = 1) -> Array:
    """The rows that have a full history behind them and `steps` steps ahead, within their segment."""
    return ranges(log.starts + history - 1, np.maximum(log.lengths - history - steps + 1, 0))


def delay_transitions(log: Log, history: int, rows: Array | None = None) -> Transitions:
    """The log's transitions from z to z′, at some of its usable rows or at all. Costs are zero."""
    rows = usable_rows(log, history) if rows is None else rows
    if not len(rows):
        raise InputError(
            f"a history of {history} needs {history + 1} rows in a row, and the log has at most {log.lengths.max()}. "
            "Lower --history."
        )
    z = delay_rows(log, rows, history)
    z_next = delay_rows(log, rows + 1, history)
    first = np.diff(rows, prepend=-2) > 1
    return Transitions(z, log.actions[rows], z_next, np.zeros(len(rows)), np.zeros(len(rows), bool), first)


def as_log(data: Transitions) -> Log:
    """Transitions as nameless segments. One ends wherever the next row does not go on from it."""
    broken = data.first[1:] | (data.x[1:] != data.x_next[:-1]).any(axis=1)
    ends = np.append(np.flatnonzero(broken) + 1, len(data))
    states = np.insert(data.x, ends, data.x_next[ends - 1], axis=0)
    actions = np.insert(data.u, ends, data.u[ends - 1], axis=0)
    return Log(states, actions, np.diff(ends, prepend=0) + 1, (), ())
