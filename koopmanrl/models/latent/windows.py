"""A log in scaled units, and the stretches of it over which a latent model is simulated."""

from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.models.held_out import FLOOR, windows
from koopmanrl.models.latent.state_space import StateSpace


@dataclass(frozen=True)
class Windows:
    past: Array  # (runs, h, n)
    psi: Array  # (runs, h − 1 + T, |ψ|)
    measured: Array  # (runs, T, n)
    counted: Array  # (runs, T, 1): the steps that are scored. A run passes through the others.

    @classmethod
    def at(cls, log: Log, starts: Array, history: int, steps: int, counted: Array) -> "Windows":
        """The log's actions are their features ψ. `counted` marks the rows whose next step is scored."""
        states, psi = windows(log, starts, history, steps)
        return cls(states[:, :history], psi, states[:, history:], counted[starts[:, None] + np.arange(steps), None])

    @classmethod
    def spread(cls, log: Log, history: int, steps: int, most_rows: float, counted: Array) -> "Windows":
        """Evenly over the log, which they cover if that takes no more than `most_rows`."""
        usable = usable_rows(log, history, steps)
        count = np.clip(most_rows // steps, 1, np.ceil(len(log.states) / steps))
        starts = np.unique(usable[np.linspace(0, len(usable) - 1, int(count)).astype(int)])
        return cls.at(log, starts, history, steps, counted)

    def residuals(self, model: StateSpace) -> Array:
        return model.simulate(self.past, self.psi)[0][..., : model.n] - self.measured

    def whitened(self, model: StateSpace) -> StateSpace:
        return model.whitened(model.simulate(self.past, self.psi)[0][..., model.n :].reshape(-1, model.order))

    def rms(self, residuals: Array) -> Array:
        """Of each state, over the steps that count."""
        return np.hypot(np.sqrt(np.mean(residuals**2, axis=(0, 1), where=self.counted)), FLOOR)
