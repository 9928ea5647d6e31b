"""The learnt model: what `fit` stores, and what controllers imagine with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core import storage
from koopmanrl.core.arrays import Array, as_floats, nearest_turn
from koopmanrl.core.checkpoint import rebuilt, snapshot
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import PathLike
from koopmanrl.core.seeds import some
from koopmanrl.core.storage import State
from koopmanrl.data.delays import delay_names, delay_state, delay_transitions, roll_out, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.base import DynamicsModel, Noise
from koopmanrl.models.forecasts import Forecasts
from koopmanrl.models.held_out import windows
from koopmanrl.models.narx import Structure

_OPTIONAL = ("turns", "observer", "deviations")  # in a file


@dataclass(frozen=True)
class Choice:
    """What was chosen, and on how many steps."""

    structure: Structure
    refined: bool
    steps: int
    loads: int = 1  # how many constant loads the segments were found to be under


@dataclass(frozen=True, eq=False)
class Model(DynamicsModel):
    """A Koopman tensor on a state z that is read from the last h rows, and begins with the measured states x_t.

    z is the delay state (x_t, x_{t−1} ... x_{t−h+1}, u_{t−1} ... u_{t−h+1}), or else x_t and some `latent_states`.

    `history` is h, `variable_names` names z's coordinates, and `dt` is the log's time step, or None without stamps.
    `error` is the RMS error of held-out single steps over the RMS step, or None in a file that does not record it.
    `state_names` and `action_names` are the log's columns, and `tensor` is the `KoopmanTensor`.

    With a `dead_time`, the steps that each action takes to begin acting, z holds only the latest few states. `prompt`
    is then the much smaller model of the same system, for actions that are given as they arrive.
    """

    tensor: KoopmanTensor
    history: int = 1
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    dt: float | None = None
    error: float | None = None
    noise: Noise | None = None
    choice: Choice | None = None
    forecasts: Forecasts | None = field(default=None, repr=False)  # not stored
    dead_time: tuple[int, ...] = ()
    prompt: Model | None = None
    turns: Array | None = None  # (2, n), where states wrap: each one's period or 0, and the middle of its logged values

    observer: Array | None = None  # (d, 1 + n): its first z and its gain, where it must find latent states
    deviations: Array | None = None  # (count, 1 + n): some steps ahead, and the forecast's standard deviations there
    replicates: Array | None = field(default=None, repr=False)  # `readout`s that the log leaves plausible. Not stored.

    @property
    def latent_states(self) -> int:
        return 0 if self.observer is None else len(self.observer) - len(self.state_names)

    @property
    def delays(self) -> int:
        """How many rows of states z holds, without a dead time."""
        return 1 if self.latent_states else (self.prompt or self).history

    @property
    def variable_names(self) -> tuple[str, ...]:
        names = (*self.state_names, *(f"latent{i}" for i in range(self.latent_states)))
        return delay_names(names, self.action_names, self.delays + max(self.dead_time, default=0), self.delays)

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of measured states and of actions."""
        if self.prompt:
            return self.prompt.sizes
        m = self.tensor.action_size
        return (len(self.tensor.decoder) - self.latent_states + m) // self.delays - m, m

    def encode(self, states: Array, actions: Array) -> Array:
        """z, from the last states (..., h, n) and the actions between them (..., h − 1, m), both oldest first."""
        if prompt := self.prompt:
            z = prompt.encode(states[..., -prompt.history :, :], self._arriving(actions))
            waiting = actions[..., ::-1, :][..., : self.delays - 1 + max(self.dead_time), :]
            own = z.shape[-1] - (self.delays - 1) * actions.shape[-1]
            return np.concatenate([z[..., :own], waiting.reshape(*z.shape[:-1], -1)], axis=-1)
        if self.observer is None:
            return delay_state(states, actions)
        z = self.observer[:, 0]
        for t in range(self.history):
            z = self.step(z, actions[..., t - 1, :]) if t else z
            z = z + (states[..., t, :] - z[..., : states.shape[-1]]) @ self.observer[:, 1:].T
        return z

    def at_rest(self, x: Array, u: Array) -> Array:
        """z, where the states have stood at x (..., n) and the actions at u (m,)."""
        states = np.repeat(x[..., None, :], self.history, axis=-2)
        return self.encode(states, np.tile(u, (*x.shape[:-1], self.history - 1, 1)))

    def encoded(self, log: Log, rows: Array) -> Array:
        """z at some rows of a log."""
        return self.encode(*windows(log, rows, self.history, 0))

    def transitions(self, log: Log, most: int) -> Transitions:
        """At most so many of the log's, from z to z′."""
        rows = some(usable_rows(log, self.history), most)
        return replace(delay_transitions(log, 1, rows), x=self.encoded(log, rows), x_next=self.encoded(log, rows + 1))

    def _arriving(self, actions: Array) -> Array:
        """(..., steps, m), each in the row where it begins to act. The first rows go."""
        wait = max(self.dead_time, default=0)
        columns = (actions[..., wait - dead : actions.shape[-2] - dead, i] for i, dead in enumerate(self.dead_time))
        return np.stack(list(columns), axis=-1) if wait else actions

    @cached_property
    def readout(self) -> Array:
        """(|φ|, |ψ|, d), such that z′ is the sum of φᵢ(z)·ψⱼ(u)·readout[i, j]."""
        return np.ascontiguousarray(np.tensordot(self.tensor.decoder, self.tensor.K, 1).transpose(1, 2, 0))

    def step(self, z: Array, u: Array) -> Array:
        """The expected z′: (..., d) and (..., m) -> (..., d)."""
        return np.einsum("...jd,...j->...d", self._heads(z), self.tensor.action_dictionary(u))

    def step_vjp(self, z: Array, u: Array, cotangent: Array) -> tuple[Array, Array]:
        """The gradients of cotangent·z′ in z and in u."""
        phi = self.tensor.state_dictionary
        psi = self.tensor.action_dictionary
        d_phi = np.tensordot(psi(u)[..., None] * cotangent[..., None, :], self.readout, ([-2, -1], [1, 2]))
        return phi.vjp(z, d_phi), psi.vjp(u, np.vecdot(self._heads(z), cotangent[..., None, :]))

    def linearize(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """A (d, d) and B (d, m) of δz′ = A·δz + B·δu, where the states have stood at x and the actions at u.

        z is what `variable_names` lists. A whole z may be given in place of x. The system is in discrete time, with
        any dead time as states. Whether (x, u) is an equilibrium is not checked.
        """
        n, m = self.sizes
        d = len(self.tensor.decoder)
        z = np.atleast_1d(as_floats("x", x))
        u = np.atleast_1d(as_floats("u", u))
        if z.shape not in ((n,), (d,)):
            raise InputError(f"x must have shape ({n},), not {z.shape}: a number for each of {self.state_names}.")
        if u.shape != (m,):
            raise InputError(f"u must have shape ({m},), not {u.shape}: a number for each of {self.action_names}.")
        if len(z) < d:
            z = z if self.turns is None else nearest_turn(z, self.turns[1], self.turns[0])
            z = self.at_rest(z, u)
        return super().linearize(z, u)

    def _heads(self, z: Array) -> Array:
        """What each action feature multiplies: (..., d) -> (..., |ψ|, d)."""
        flat = self.tensor.state_dictionary(z) @ self.readout.reshape(len(self.readout), -1)
        return flat.reshape(*flat.shape[:-1], *self.readout.shape[1:])

    @overload
    def simulate(self, states: ArrayLike, actions: ArrayLike, return_std: Literal[False] = ...) -> Array: ...

    @overload
    def simulate(self, states: ArrayLike, actions: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...

    def simulate(self, states: ArrayLike, actions: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The next T states: (..., h, n) and (..., h − 1 + T, m), starting at the same instant -> (..., T, n).

        Each forecast state is lifted afresh for the next step. An angle may be given wrapped, and its forecast
        goes on from its last value without a wrap.

        With `return_std`, the result is the forecast and its standard deviations, in the same shape. They are those
        of a new measurement about it, by the errors of such forecasts on the log. So they hold for runs like the log's.
        """
        h = self.history
        n, m = self.sizes
        x = as_floats("states", states)
        u = as_floats("actions", actions)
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
        unwrapped = x if self.turns is None else self._unwrapped(x)
        forecast = self.forecast(unwrapped, u) + (x - unwrapped)[:, -1:]
        if not (finite := np.isfinite(forecast).all(axis=(0, 2))).all():
            warn(f"a forecast stops being finite at step {finite.argmin() + 1}, far outside what the logs cover.")
        forecast = forecast.reshape(*batch, -1, n)
        return (forecast, np.full_like(forecast, self.std(forecast.shape[-2]))) if return_std else forecast

    def forecast(self, states: Array, actions: Array) -> Array:
        """As `simulate`, for one batch axis and without any checks."""
        if prompt := self.prompt:
            return prompt.forecast(states[:, -prompt.history :], self._arriving(actions))
        h = self.history
        if self.observer is None:
            return roll_out(self.step, states, actions)[:, h:]
        path = np.empty((len(states), actions.shape[1] - h + 1, states.shape[2]))
        with np.errstate(over="ignore", invalid="ignore"):
            z = self.encode(states, actions[:, : h - 1])
            for t in range(path.shape[1]):
                z = self.step(z, actions[:, h - 1 + t])
                path[:, t] = z[:, : states.shape[2]]
        return path

    def std(self, steps: int) -> Array:
        """(steps, n): of a forecast, from its first step on."""
        if self.deviations is None:
            raise InputError("this model was stored before 0.3.0, without its errors. Fit it again for return_std.")
        leads, *columns = np.log(self.deviations.T)
        return np.exp([np.interp(np.log(1 + np.arange(steps)), leads, column) for column in columns]).T

    def _unwrapped(self, x: Array) -> Array:
        """(batch, h, n) without a wrap, and in the turn that the logs were in."""
        assert self.turns is not None
        periods, near = self.turns
        rows = []
        for row in x.swapaxes(0, 1)[::-1]:
            rows.append(near := nearest_turn(row, near, periods))
        return np.stack(rows[::-1], axis=1)

    def with_turns_of(self, log: Log) -> Model:
        return self if log.periods is None else replace(self, turns=np.array([log.periods, log.states.mean(axis=0)]))

    @property
    def description(self) -> str:
        if self.prompt:
            return self.prompt.description
        combined = "plus" if self.choice and not self.choice.structure.products else "times"
        latent = f" of {self.latent_states} latent states" if self.latent_states else ""
        return f"{self.tensor.state_dictionary!r}{latent} {combined} {self.tensor.action_dictionary!r} of the action"

    @property
    def dead_times(self) -> str:
        """As in "24 steps (120) for 'Q'", or nothing."""
        named = zip(self.action_names, self.dead_time, strict=False)
        times = {
            name: f"{dead} steps" + (f" ({dead * self.dt:.4g})" if self.dt else "") for name, dead in named if dead
        }
        return ", ".join(f"{time} for {name!r}" for name, time in times.items())

    def save(self, path: PathLike) -> None:
        """Write a file that `koopmanrl.load` opens."""
        storage.save(path, "model", self.to_state())

    def to_state(self) -> State:
        plain = {name: getattr(self, name) for name in ("history", "state_names", "action_names", "dt", "error")}
        if choice := snapshot(self.choice):
            choice["form"] = choice.pop("structure")
        if self.prompt:
            plain |= {"dead_time": self.dead_time, "prompt": self.prompt.to_state()}
        plain |= {name: value for name in _OPTIONAL if (value := getattr(self, name)) is not None}
        return {"tensor": self.tensor.to_state(), "noise": self.noise and vars(self.noise), "choice": choice, **plain}

    @classmethod
    def from_state(cls, state: State) -> Model:
        noise = state.get("noise")
        choice = state.get("choice")
        return cls(
            KoopmanTensor.from_state(state["tensor"]),
            state["history"],
            tuple(state["state_names"]),
            tuple(state["action_names"]),
            state["dt"],
            state.get("error"),
            noise and Noise(**noise),
            choice and rebuilt(Choice, choice | {"structure": choice["form"]}),
            dead_time=tuple(state.get("dead_time", ())),
            prompt=cls.from_state(state["prompt"]) if "prompt" in state else None,
            **{name: state.get(name) for name in _OPTIONAL},
        )

    def __repr__(self) -> str:
        names = f"{', '.join(self.state_names)} from {', '.join(self.action_names)}"
        return f"<model of {names}: history {self.history}, {(self.prompt or self).tensor.state_dictionary!r}>"


StoredModel = Annotated[DynamicsModel, Model.from_state]  # a run with a user's own model keeps no checkpoint
