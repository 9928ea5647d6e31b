"""Where the model misses wildly, as at an impact or a joint's stop. More data of that place does not mend it."""

import numpy as np

from koopmanrl.core.arrays import root_mean_square
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.models.model import Model
from koopmanrl.networks.fitting import Examples, fit_network
from koopmanrl.networks.network import Network

_HIDDEN = (32, 16)
_STEPS_PER_ROW, _FEWEST_STEPS, _DECAY = 0.08, 60, 0.1
_MEDIANS, _SHARE = 5, 0.1  # a blunder is more than so many median misses, and than this share of a typical step
_FEWEST = 5  # blunders, to learn from


class Blunders:
    def __init__(self, n: int, m: int, rng: np.random.Generator) -> None:
        self._network = Network(n + m, _HIDDEN, 1, rng)

    def fit(
        self, model: Model, data: Transitions, scaled: Transitions, new: int, rng: np.random.Generator, device: str
    ) -> Network | None:
        """The logit of a blunder from a scaled (z, a), or None if the model makes none on the data."""
        step = root_mean_square(data.x_next - data.x) + 1e-12
        misses = root_mean_square(((model.step(data.x, data.u) - data.x_next) / step).T)
        wild = misses > max(_MEDIANS * float(np.median(misses)), _SHARE)
        if wild.sum() < _FEWEST:
            return None
        examples = Examples(np.hstack([scaled.x, scaled.u]), wild[:, None], "logistic")
        fit_network(self._network, examples, max(_FEWEST_STEPS, round(_STEPS_PER_ROW * new)), _DECAY, rng, device)
        return self._network

    def state(self) -> State:
        return self._network.state()

    def restore(self, state: State) -> None:
        self._network.restore(state)
