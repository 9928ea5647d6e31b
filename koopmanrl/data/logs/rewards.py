"""A log with rewards, as transitions. A row's reward and flags are those of the step that its action began."""

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.log import Log
from koopmanrl.data.transitions import Transitions


def rewarded_transitions(log: Log, m: int, terminations: bool) -> Transitions:
    """The log's first m action columns are the actions. The reward follows, and then the flag of any `terminations`.

    Many logs lack the state in which an episode terminated. No value is taken there, so an extrapolated one will do.
    """
    first = log.first
    last = np.roll(first, -1)
    u = log.actions[:, :m]
    rewards = log.actions[:, m]
    flagged = log.actions[:, m + 1] > 0 if terminations else np.zeros(len(u), bool)
    acted = np.isfinite(u).all(axis=1) & np.isfinite(rewards)
    final_state = last & (~acted | np.roll(flagged, 1))
    terminated = flagged | (np.roll(flagged & final_state, -1) & ~last)
    x = log.states
    x_next = np.where(last[:, None], 2 * x - np.roll(x, 1, axis=0), np.roll(x, -1, axis=0))
    data = Transitions(x, u, x_next, -rewards, terminated, first)[~last | (flagged & ~final_state)]
    if not np.ptp(data.cost) and not (data.terminated.any() and data.cost.any()):
        raise InputError(
            f"the reward {log.action_names[m]!r} is always {-data.cost[0] + 0:g}, so nothing tells a better action "
            "from a worse. If the episodes' ends do, name their column with --terminated."
        )
    return data
