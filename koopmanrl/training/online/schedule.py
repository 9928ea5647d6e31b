"""How an online run spends its steps and its updates."""

import math
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array


@dataclass(frozen=True)
class Schedule:
    random_share: float = 0.05  # of the budget, which goes to random actions first...
    random_steps: tuple[int, int] = (500, 2500)  # ...within these
    round_steps: int = 100  # a round takes paths until it has so many steps...
    round_share: float = 0.01  # ...and this share of all so far, so that passes over all the data take linear time
    # Long episodes that never terminate are cut, for more starts. Where the starts are all alike, the cut grows over
    # the run from the first length to the second, since a policy that never sees what follows it can promise itself
    # anything there. Random paths have the first: in longer ones a body spends most of its time fallen over.
    short_paths: tuple[int, int] = (100, 650)
    cut_share: float = 0.8  # of the steps. The others are whole episodes.
    # After this share of the run the agent acts at every step, as the delivered policy will. Not so where episodes
    # terminate: a body that can fall loses more in relearning than it gains.
    holding_share: float = 0.9
    noise_memory: float = 0.4  # the correlation of the exploration noise from one decision to the next
    goals: int = 3  # terminations to see before the rewards count...
    goals_share: float = 0.5  # ...until this share of the run. Then one is enough.
    novelty_weight: float = 0.5  # beside the rewards. It falls in a line, to zero...
    novelty_share: float = 0.75  # ...at this share of the run
    horizons: tuple[float, float] = (50, 100)  # of the discount, in decisions, without and with terminations...
    horizon_share: float = 1 / 3  # ...but at most this share of an episode
    least_work: int = 25_000  # a smaller budget gets as many updates as this one...
    most_work: float = 10.0  # ...but at most so many times its own
    model_updates: float = 0.5  # for each update of the actor
    last_rate: float = 0.2  # the learning rates fall in a line to this share
    tensor_growth: float = 2.0  # the whole tensor is solved for when the rows have grown by this factor, and at the end

    def rates(self, rows: range, final_rows: int, updates_per_row: float) -> Array:
        """The share of the learning rate for each of the updates that these rows earn."""
        count = round(len(rows) * updates_per_row * np.clip(self.least_work / final_rows, 1, self.most_work))
        progress = np.linspace(rows.start, rows.stop, max(1, count)) / final_rows
        return 1 - (1 - self.last_rate) * progress.clip(max=1)

    def short_path(self, progress: float, coverage: float) -> int:
        """`coverage` is the starts' spread, as a share of that of all states."""
        first, last = self.short_paths
        return round(first * math.pow(last / first, progress * (1 - coverage)))

    def novelty(self, progress: float) -> float:
        """The weight of the bonus."""
        return self.novelty_weight * max(0, 1 - progress / self.novelty_share)

    def discount(self, gamma: float | None, episode_steps: int, repeat: int, terminates: bool) -> float:
        """Of a step. A user's `gamma` holds up to a horizon of ten episodes."""
        if gamma is not None:
            return min(gamma, 1 - 0.1 / episode_steps)
        decisions = episode_steps / repeat
        horizon = min(self.horizons[terminates], max(self.horizon_share * decisions, min(decisions, 10)))
        return math.pow(1 - 1 / horizon, 1 / repeat)


SCHEDULE = Schedule()
