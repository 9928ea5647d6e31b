"""Logs with rewards, as transitions. A row's reward and flags are those of the step that its action began."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.formats import read_tables
from koopmanrl.data.logs.memory import MemoryLog
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.segmenting import independent_rows
from koopmanrl.data.logs.settings import RewardSettings, require_columns
from koopmanrl.data.logs.table import Table
from koopmanrl.data.transitions import Transitions


class RewardedLog(NamedTuple):
    steps: Transitions
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]


def read_rewarded(logs: Sequence[str | MemoryLog], settings: RewardSettings, skip_copies: bool = False) -> RewardedLog:
    if settings.next_state:
        require_columns(settings.with_outcomes)
        sources = [Path(log) if isinstance(log, str) else log for log in logs]
        first, *others = parts = [_of_rows(table, settings) for table in read_tables(sources, settings.with_outcomes)]
        if any(other[1:] != first[1:] for other in others):
            raise InputError("the logs have different numbers of states or of actions. Learn from them separately.")
        log = first._replace(steps=Transitions.join([part.steps for part in parts]))
    else:
        log = _of_episodes(logs, settings, skip_copies)
    cost = log.steps.cost
    if not np.ptp(cost) and not (log.steps.terminated.any() and cost.any()):
        advice = "" if settings.terminated else " If the episodes' ends do, name their column with --terminated."
        raise InputError(
            f"the reward is always {-cost[0] + 0:g}, so nothing tells a better action from a worse.{advice}"
        )
    return log


def _of_episodes(logs: Sequence[str | MemoryLog], settings: RewardSettings, skip_copies: bool) -> RewardedLog:
    """A row's next state is that of the next row."""
    log = read_logs(logs, settings.with_outcomes, skip_copies)
    m = len(log.action_names) - len(settings.outcomes)
    rows = np.flatnonzero(~log.first) - 1
    u, rewards, flags = np.split(log.actions[rows], [m, m + 1], axis=1)
    terminated = flags[:, 0] > 0 if settings.terminated else np.zeros(len(rows), bool)
    steps = Transitions(log.states[rows], u, log.states[rows + 1], -rewards[:, 0], terminated, log.first[rows])
    return RewardedLog(steps, log.state_names, log.action_names[:m])


def _of_rows(table: Table, settings: RewardSettings) -> RewardedLog:
    """Each row is a whole step, so they may be in any order."""
    states = table.settings.state
    n = len(states)
    following = [name for name in table.settings.action if _stem(name, settings.next_state)]
    if len(following) != n:
        raise InputError(f"{table.source}: next_state has {len(following)} column(s), and state has {n}.")
    m = len(table.settings.action) - n - len(settings.outcomes)
    x, u, x_next, rewards, flags = np.split(independent_rows(table), np.cumsum([n, m, n, 1]), axis=1)
    terminated = flags[:, 0] > 0 if settings.terminated else np.zeros(len(x), bool)
    first = np.r_[True, (x[1:] != x_next[:-1]).any(axis=1) | flags[:-1].any(axis=1)]
    return RewardedLog(Transitions(x, u, x_next, -rewards[:, 0], terminated, first), states, table.settings.action[:m])


def _stem(column: str, names: Sequence[str]) -> bool:
    """Whether it is one of the names, or a column of an array of that name."""
    return column in names or column.rpartition("_")[0] in names
