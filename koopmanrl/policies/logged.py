"""A policy from logs, or for a hidden state, as its user meets it: raw observations in, with a memory of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, nearest_turn
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.delays import delay_state
from koopmanrl.models.model import Model
from koopmanrl.models.region import trusted_box
from koopmanrl.policies.base import Policy


@dataclass(eq=False, repr=False)
class LoggedPolicy(Policy):
    """Feeds `inner` the `model`'s state z of the last `history` rows, and warns once outside any box `covered` (2, n).

    Each batch row has its own history. It starts as the first state repeated, under `idle_action`.
    Under a `dead_time`, `inner` is fed the state that the `model` expects by the time that the action arrives.
    Without a model, z is the delay state.
    `turns` (2, n) has the period of each state that wraps, and the value that it is taken nearest to.
    """

    kind = "logged"

    inner: Policy
    history: int
    idle_action: Array
    covered: Array | None
    names: list[str]
    model: Model | None = None
    dead_time: int = 0
    turns: Array | None = None

    def __post_init__(self) -> None:
        self.reset()

    @cached_property
    def reach(self) -> Array:
        """(2, n): of the states that a model expects."""
        assert self.covered is not None
        return trusted_box(self.covered)

    def reset(self) -> None:
        self._past: tuple[Array, Array] | None = None  # states and actions, oldest first
        self._restarting: Array | None = None
        self._warned = False

    def restart(self, rows: Array) -> None:
        self._restarting = rows

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        if self.turns is not None:
            x = nearest_turn(x, self.turns[1], self.turns[0])
        if not self._warned and self.covered is not None:
            self._warn_if_outside(x, *self.covered)
        if self.history == 1 and not self.dead_time:
            return self.inner.raw_action(x, rng)
        states, actions = self._past or self._standing_still(x)
        if states.shape[:-2] != x.shape[:-1]:
            raise InputError(
                f"observations has shape {x.shape}, but this policy remembers a past of shape "
                f"{(*states.shape[:-2], x.shape[-1])}. Call reset() before it starts on other episodes."
            )
        if self._restarting is not None:
            rows = self._restarting[:, None, None]
            still, idle = self._standing_still(x)
            states = np.where(rows, still, states)
            actions = np.where(rows, idle, actions)
            self._restarting = None
        states = np.concatenate([states, x[..., None, :]], axis=-2)
        u = self.inner.action(self._expected(states, actions), rng)
        self._past = states[..., 1:, :], np.concatenate([actions, u[..., None, :]], axis=-2)[..., 1:, :]
        return u

    def _warn_if_outside(self, x: Array, low: Array, high: Array) -> None:
        if (outside := (x < low) | (x > high)).any():
            self._warned = True
            column = int(np.argwhere(outside)[0][-1])
            warn(
                f"{self.names[column]!r} has left the region that the logs cover ({low[column]:.4g} to "
                f"{high[column]:.4g}): the controller is extrapolating."
            )

    def _standing_still(self, x: Array) -> tuple[Array, Array]:
        idle = np.tile(self.idle_action, (*x.shape[:-1], self.history - 1 + self.dead_time, 1))
        return x[..., None, :].repeat(self.history - 1, axis=-2), idle

    def encode(self, states: Array, actions: Array) -> Array:
        return self.model.encode(states, actions) if self.model else delay_state(states, actions)

    def _expected(self, states: Array, actions: Array) -> Array:
        """z, once the actions that are on their way have acted."""
        z = self.encode(states, actions[..., : self.history - 1, :])
        n = self.state_size
        for step in range(self.history - 1, actions.shape[-2]):
            assert self.model is not None
            z = self.model.step(z, actions[..., step, :])
            z[..., :n] = z[..., :n].clip(*self.reach)
        return z

    def to_state(self) -> State:
        state = super().to_state()
        if self.model is None:
            del state["model"], state["dead_time"]
        return state


def predicted_paths(
    policy: LoggedPolicy, model: Model, count: int, steps: int, controlled: bool
) -> list[tuple[Array, Array]]:
    """States and actions of paths in the model, from within the logs. Each ends where it leaves them far behind."""
    model = model.prompt or model  # a dead time only shifts the paths
    assert policy.covered is not None
    box = Standardiser.of_box(*policy.covered)
    n = len(box.scale)
    z = model.at_rest(box.undo(stream(0, "plot").uniform(-0.5, 0.5, (count, n))), policy.idle_action)
    states = np.empty((count, steps, n))
    actions = np.empty((count, steps, len(policy.low)))
    for t in range(steps):
        states[:, t] = z[:, :n]
        actions[:, t] = policy.inner.action(z, None) if controlled else np.clip(0, policy.low, policy.high)
        z = model.step(z, actions[:, t])
        z[:, :n] = box.undo(box(z[:, :n]).clip(-3, 3))
    lengths = (np.abs(box(states)) < 2).all(axis=2).cumprod(axis=1).sum(axis=1)
    return [(x[:length], u[:length]) for x, u, length in zip(states, actions, lengths, strict=True)]
