"""What an imagined step costs, and whether it ends the episode."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.networks.fitting import Examples, fit_network
from koopmanrl.networks.network import Network

_COST_HIDDEN, _ENDING_HIDDEN = (48, 32), (32, 16)
_STEPS_PER_ROW, _FEWEST_STEPS, _DECAY = 0.08, 20, 0.1
_ENDINGS = 0.05  # their least share of a batch


@dataclass(frozen=True)
class Prices:
    """The unit and the origin of the cost network's output, and what a termination costs beyond its step."""

    centre: float
    scale: float
    ending: float | None  # None where no episode has terminated
    error: float  # of the costs of the newest rows before they were fitted, over the spread of all


class Payoff:
    """Networks of (z, a, z′) for the cost, since many rewards are paid on arrival, and of z′ for the ending's logit."""

    def __init__(self, n: int, m: int, rng: np.random.Generator) -> None:
        self.cost, self.ending = Network(2 * n + m, _COST_HIDDEN, 1, rng), Network(n, _ENDING_HIDDEN, 1, rng)

    def fit(self, data: Transitions, chances: Array, new: int, rng: np.random.Generator, device: str) -> Prices:
        """Go on training, on scaled rows of which the last few are `new`."""
        steps, ended = max(_FEWEST_STEPS, round(_STEPS_PER_ROW * new)), data.terminated
        # The last reward often holds a bonus or a penalty that no smooth function follows.
        ordinary = ~ended if ended.mean() < 0.5 else np.ones_like(ended)
        centre, scale = float(data.cost[ordinary].mean()), float(data.cost[ordinary].std())
        inputs, targets = np.hstack([data.x, data.u, data.x_next]), (data.cost[:, None] - centre) / (scale or 1)
        misses = (self.cost(inputs[-new:]) - targets[-new:]) * ordinary[-new:, None]
        error = float(np.sqrt(np.mean(misses**2)))
        examples = Examples(inputs, targets, "square", chances=chances * ordinary)
        fit_network(self.cost, examples, steps, _DECAY, rng, device)
        if not ended.any():
            return Prices(centre, scale, None, error)
        often = np.where(ended, max(1.0, _ENDINGS / ended.mean()), 1.0)
        examples = Examples(data.x_next, ended[:, None], "logistic", chances=often)
        fit_network(self.ending, examples, steps, _DECAY, rng, device)
        ending = data.cost[ended] - centre - scale * self.cost(inputs[ended])[:, 0]
        return Prices(centre, scale, float(ending.mean()), error)

    def state(self) -> State:
        return {"cost": self.cost.state(), "ending": self.ending.state()}

    def restore(self, state: State) -> None:
        self.cost.restore(state["cost"])
        self.ending.restore(state["ending"])
