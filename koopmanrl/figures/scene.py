"""A controller at work, as the figures of a run are told of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.linearising import differentiate
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.predictive.policy import PredictivePolicy

MOST_LINES = 12  # states or actions with a panel each. More are drawn as a map.
_SETTLED = 0.02  # of a path's range
_LEAST_STEPS = 20
_SMOOTH = 0.8  # the least correlation of the typical pair of neighbouring states, in a field


class Path(NamedTuple):
    x: Array  # (steps, n)
    u: Array  # (steps, m)
    cost: Array | None = None  # (steps,)

    def cut(self, steps: int) -> Path:
        return Path(self.x[:steps], self.u[:steps], None if self.cost is None else self.cost[:steps])


@dataclass(frozen=True)
class Scene:
    """Its texts are ready to be drawn."""

    title: str
    policy: Policy
    controlled: list[Path]
    uncontrolled: list[Path]  # from the same starts
    state_names: list[str]
    action_names: list[str]
    dt: float
    target: Array | None
    limits: Array | None  # (2, n): the least and the greatest state that there can be
    given_plane: tuple[int, ...] | None = None
    given_states: tuple[int, ...] | None = None

    def until_settled(self) -> Scene:
        """For twice as long as the slowest controlled path takes to settle."""
        steps = _LEAST_STEPS
        for x, *_ in self.controlled:
            moving = np.abs(x - x[-1]) > _SETTLED * np.ptp(x, axis=0)
            steps = 2 * moving.nonzero()[0].max(initial=steps // 2)
        controlled = [path.cut(steps) for path in self.controlled]
        return replace(self, controlled=controlled, uncontrolled=[path.cut(steps) for path in self.uncontrolled])

    @property
    def groups(self) -> dict[str, list[Path]]:
        return {"no control": self.uncontrolled, "controlled": self.controlled}

    @property
    def time_label(self) -> str:
        return "step" if self.dt == 1 else "time"

    def times(self, rows: Array) -> Array:
        return np.arange(len(rows)) * self.dt

    @property
    def many(self) -> bool:
        return len(self.state_names) > MOST_LINES

    @cached_property
    def seen(self) -> Array:
        return np.vstack([path.x for path in self.controlled + self.uncontrolled])

    @cached_property
    def standardiser(self) -> Standardiser:
        return Standardiser.of_std(self.seen)

    @cached_property
    def is_field(self) -> bool:
        """Whether the states are one quantity along a line, and so may share a scale."""
        scaled = self.standardiser(self.seen)
        return self.many and bool(np.median((scaled[:, 1:] * scaled[:, :-1]).mean(axis=0)) > _SMOOTH)

    def comparable(self, x: Array) -> Array:
        """States on one scale: a field in its own units, and others in standard deviations from their means."""
        return x if self.is_field else self.standardiser(x)

    @property
    def scale_label(self) -> str:
        return "the field" if self.is_field else "standard deviations"

    @property
    def equilibrium(self) -> Array:
        """The target, or else where the first controlled path ends. A mean of ends may be no possible state."""
        return self.controlled[0].x[-1] if self.target is None else self.target

    def memoryless(self, x: Array) -> tuple[Policy, Array]:
        """A policy with no memory, and what it reads if the state has stood still at x."""
        policy = self.policy
        if not isinstance(policy, LoggedPolicy):
            return policy, x
        past = np.tile(self.controlled[0].u[-1], (*x.shape[:-1], policy.history - 1, 1))
        return policy.inner, policy.encode(np.repeat(x[..., None, :], policy.history, axis=-2), past)

    def jacobian(self, x: Array) -> Array:
        """∂u/∂x (m, n), across a tenth of each state's standard deviation."""

        def act(points: Array) -> Array:
            policy, read = self.memoryless(points)
            return policy.action(read, None)

        return differentiate(act, x, 0.1 * self.standardiser.scale)

    @cached_property
    def plane(self) -> tuple[int, int]:
        """Among more than three states, the two that move the actions most."""
        n = len(self.state_names)
        if self.given_plane:
            return self.given_plane[0], self.given_plane[1]
        if n <= 3 or isinstance(self.policy, PredictivePolicy):
            return 0, min(1, n - 1)
        effects = (
            self.jacobian(self.equilibrium) * self.standardiser.scale / (self.policy.high - self.policy.low)[:, None]
        )
        first, second = sorted(np.argsort(-np.square(effects).sum(axis=0), kind="stable")[:2].tolist())
        return first, second

    def on_plane(self, x: Array) -> tuple[Array, Array]:
        """A single state is drawn against time."""
        i, j = self.plane
        return (self.times(x) if i == j else x[:, i]), x[:, j]

    def label_plane(self, axes: Axes) -> None:
        i, j = self.plane
        axes.set(xlabel=self.time_label if i == j else self.state_names[i], ylabel=self.state_names[j])
        if self.target is not None and i != j:
            axes.plot(*self.target[[i, j]], "*", color="black", markeredgecolor="white", markersize=11, label="target")
