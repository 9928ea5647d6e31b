"""The forecasting model that `koopmanrl fit` stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core import storage
from koopmanrl.core.arrays import Array, as_floats
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import PathLike
from koopmanrl.core.storage import State
from koopmanrl.data.delays import delay_names, delay_state
from koopmanrl.koopman_tensor.tensor import KoopmanTensor

Step = Callable[[Array, Array], Array]  # z (batch, d) and u (batch, m) -> x′ (batch, n)


def roll_out(step: Step, states: Array, actions: Array) -> Array:
    """(batch, h, n) and (batch, h − 1 + T, m) -> (batch, h + T, n), the given states first."""
    batch, history, n = states.shape
    path = np.empty((batch, actions.shape[1] + 1, n))
    path[:, :history] = states
    with np.errstate(over="ignore", invalid="ignore"):
        for now in range(history - 1, actions.shape[1]):
            oldest = now - history + 1
            path[:, now + 1] = step(delay_state(path[:, oldest : now + 1], actions[:, oldest:now]), actions[:, now])
    return path


class ForecastModel:
    """A Koopman tensor on the delay state z = (x_t, x_{t−1} ... x_{t−h+1}, u_{t−1} ... u_{t−h+1}).

    `history` is h, `variable_names` names z's coordinates, and `dt` is the log's time step, or None without stamps.
    """

    def __init__(
        self,
        tensor: KoopmanTensor,
        history: int,
        state_names: Sequence[str],
        action_names: Sequence[str],
        dt: float | None = None,
    ) -> None:
        self.tensor, self.history, self.dt = tensor, history, dt
        self.state_names, self.action_names = tuple(state_names), tuple(action_names)

    @property
    def variable_names(self) -> tuple[str, ...]:
        return delay_names(self.state_names, self.action_names, self.history)

    def simulate(self, states: ArrayLike, actions: ArrayLike) -> Array:
        """The next T states: (..., h, n) and (..., h − 1 + T, m), starting at the same instant -> (..., T, n).

        Each forecast state is lifted afresh for the next step.
        """
        h, n, m = self.history, len(self.state_names), len(self.action_names)
        x, u = as_floats("states", states), as_floats("actions", actions)
        if x.shape[-2:] != (h, n):
            raise InputError(
                f"states must have shape (..., {h}, {n}), not {x.shape}: the last {h} row(s) of "
                f"{', '.join(self.state_names)}, oldest first."
            )
        if u.ndim < 2 or u.shape[-1] != m or u.shape[-2] < h:
            raise InputError(
                f"actions must have shape (..., {h - 1} + steps, {m}) with at least one step, not {u.shape}: rows of "
                f"{', '.join(self.action_names)}, from the instant of the first state."
            )
        try:
            batch = np.broadcast_shapes(x.shape[:-2], u.shape[:-2])
        except ValueError:
            raise InputError(f"states and actions must have the same batch, not {x.shape} and {u.shape}.") from None
        x, u = (np.broadcast_to(part, batch + part.shape[-2:]).reshape(-1, *part.shape[-2:]) for part in (x, u))
        phi, psi = self.tensor.state_dictionary, self.tensor.action_dictionary
        readout = (
            np.tensordot(self.tensor.decoder[:n], self.tensor.K, 1).transpose(1, 0, 2).reshape(-1, n * psi.size(m))
        )

        def step(z: Array, action: Array) -> Array:
            return np.vecdot((phi(z) @ readout).reshape(len(z), n, -1), psi(action)[:, None])

        forecast = roll_out(step, x, u)[:, h:]
        if not (finite := np.isfinite(forecast).all(axis=(0, 2))).all():
            warn(f"a forecast stops being finite at step {finite.argmin() + 1}, far outside what the logs cover.")
        return forecast.reshape(*batch, -1, n)

    def save(self, path: PathLike) -> None:
        """Write a file that `koopmanrl.load` opens."""
        storage.save(path, "model", self.to_state())

    def to_state(self) -> State:
        names = {"state_names": self.state_names, "action_names": self.action_names}
        return {"tensor": self.tensor.to_state(), "history": self.history, "dt": self.dt, **names}

    @classmethod
    def from_state(cls, state: State) -> ForecastModel:
        tensor = KoopmanTensor.from_state(state["tensor"])
        return cls(tensor, state["history"], state["state_names"], state["action_names"], state["dt"])

    def __repr__(self) -> str:
        names = f"{', '.join(self.state_names)} from {', '.join(self.action_names)}"
        return f"<model of {names}: history {self.history}, {self.tensor.state_dictionary!r}>"
