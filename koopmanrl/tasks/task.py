"""A control problem, without its dynamics."""

from dataclasses import dataclass

from koopmanrl.core.arrays import Array
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.termination import Termination


@dataclass(frozen=True)
class Task:
    cost: Cost
    starts: Array  # (count, n): first states of episodes
    low: Array  # (m,): the bounds of the actions
    high: Array
    episode_steps: int
    termination: Termination | None = None
    target: Array | None = None  # (n,), where the user has named one
    logged: bool = False  # whether the starts are themselves drawn from a log
