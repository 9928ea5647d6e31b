"""Figures of a controller at work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from koopmanrl.core.arrays import Array
from koopmanrl.core.files import atomic
from koopmanrl.data.delays import delay_state
from koopmanrl.figures.style import COLOURS, GREY, literal, save_each, styled
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy

Paths = list[tuple[Array, Array]]  # the states (steps, n) and actions (steps, m) of each
_MAX_PANELS, _FRAMES, _GRID = 8, 60, 240
_DENSE = 1000  # steps, from which lines would cover one another


@dataclass(frozen=True)
class Scene:
    title: str
    policy: Policy
    controlled: Paths
    uncontrolled: Paths  # from the same starts
    state_names: list[str]
    action_names: list[str]
    dt: float
    target: Array | None
    plane: tuple[int, int]
    limits: Array | None = None  # (2, n): the least and the greatest state that there can be

    @classmethod
    def of(
        cls,
        title: str,
        policy: Policy,
        controlled: Paths,
        uncontrolled: Paths,
        state_names: Sequence[str],
        action_names: Sequence[str],
        dt: float | None,
        target: Any,
        plane: tuple[int, int],
        steps: int | None,
        limits: Array | None = None,
    ) -> Scene:
        if steps is None:  # twice as long as the slowest controlled path takes to settle
            moving = (np.abs(x - x[-1]) > 0.02 * np.ptp(x, axis=0) for x, _ in controlled)
            steps = max(20, 2 * max(int(np.flatnonzero(rows.any(axis=1)).max(initial=0)) for rows in moving))
        controlled, uncontrolled = ([(x[:steps], u[:steps]) for x, u in paths] for paths in (controlled, uncontrolled))
        states, actions = ([literal(name) for name in names] for names in (state_names, action_names))
        target = np.ravel(target).astype(float) if np.size(target) == len(states) and target is not None else None
        return cls(literal(title), policy, controlled, uncontrolled, states, actions, dt or 1.0, target, plane, limits)

    @property
    def time_label(self) -> str:
        return "step" if self.dt == 1 else "time"

    def on_plane(self, x: Array) -> tuple[Array, Array]:
        """A single state is drawn against time."""
        i, j = self.plane
        return (np.arange(len(x)) * self.dt if i == j else x[:, i]), x[:, j]

    def label_plane(self, axes: Axes) -> None:
        i, j = self.plane
        axes.set(xlabel=self.time_label if i == j else self.state_names[i], ylabel=self.state_names[j])
        if self.target is not None and i != j:
            axes.plot(*self.target[[i, j]], "*", color="black", markeredgecolor="white", markersize=11, label="target")


def draw_trajectories(scene: Scene, files: list[Path]) -> None:
    shown = min(len(scene.state_names), _MAX_PANELS)
    with styled(2.4 + 0.85 * shown) as figure:
        grid = figure.subplots(1 + shown, 2, sharey="row", height_ratios=[2.6] + [1] * shown)
        groups = (("no control", scene.uncontrolled), (scene.title, scene.controlled))
        grid[0, 1].sharex(grid[0, 0])
        for (top, *column), (title, paths) in zip(grid.T, groups, strict=True):
            for x, _ in paths:
                style: dict[str, Any] = {"linewidth": 0.9} if len(x) < _DENSE else {"linewidth": 0.4, "alpha": 0.7}
                (line,) = top.plot(*scene.on_plane(x), **style)
                top.plot(*scene.on_plane(x[:1]), "o", color=line.get_color())
                for i, axes in enumerate(column):
                    axes.plot(np.arange(len(x)) * scene.dt, x[:, i], **style)
            scene.label_plane(top)
            top.set_title(title)
            for i, axes in enumerate(column):
                axes.set_ylabel(scene.state_names[i])
                if scene.target is not None:
                    axes.axhline(scene.target[i], color=GREY, linewidth=0.6, linestyle="--", zorder=0)
            column[-1].set_xlabel(scene.time_label)
        save_each(figure, files)


def draw_actions(scene: Scene, files: list[Path]) -> None:
    shown = min(len(scene.action_names), _MAX_PANELS)
    with styled(0.7 + 1.5 * shown) as figure:
        column = figure.subplots(shown, 1, sharex=True, squeeze=False)[:, 0]
        for i, axes in enumerate(column):
            for _, u in scene.controlled:
                axes.step(np.arange(len(u)) * scene.dt, u[:, i], where="post", linewidth=0.9)
            axes.set(ylabel=scene.action_names[i], ylim=axes.get_ylim())
            for bound in (scene.policy.low[i], scene.policy.high[i]):
                axes.axhline(bound, color=GREY, linewidth=0.6, linestyle=":", zorder=0)
        column[0].set_title(scene.title)
        column[-1].set_xlabel(scene.time_label)
        save_each(figure, files)


def draw_value_and_policy(scene: Scene, files: list[Path]) -> None:
    """On the plane through the target, or else through the states where the controlled paths end."""
    (i, j), policy, seen = scene.plane, scene.policy, np.vstack([x for x, _ in scene.controlled])
    through = np.mean([x[-1] for x, _ in scene.controlled], axis=0) if scene.target is None else scene.target
    reach = np.abs(seen - through).max(axis=0)
    edges = through + np.outer([-1, 1], np.where(reach > 0, reach, 1.0))
    if scene.limits is not None:  # an environment may overstep the limits that it declares
        edges = edges.clip(np.minimum(scene.limits[0], seen.min(axis=0)), np.maximum(scene.limits[1], seen.max(axis=0)))
    first, second = (np.linspace(edges[0, k], edges[1, k], _GRID) for k in (i, j))
    points = np.tile(through, (_GRID, _GRID, 1))
    points[..., j], points[..., i] = second[:, None], first
    if isinstance(policy, LoggedPolicy):  # as if the state had stood still, under the action that the paths end on
        past = np.tile(np.mean([u[-1] for _, u in scene.controlled], axis=0), (_GRID, _GRID, policy.history - 1, 1))
        points, policy = delay_state(np.repeat(points[..., None, :], policy.history, axis=-2), past), policy.inner
    actions = np.moveaxis(policy.action(points, None), -1, 0)
    panels = [(f"action {name}", u, "RdBu_r") for name, u in zip(scene.action_names[:3], actions, strict=False)]
    if policy.value is not None:
        value = policy.value(points)
        panels.insert(0, ("cost-to-go, less its least", value - value.min(), "viridis"))
    with styled(2.9, 3.5 * len(panels)) as figure:
        for axes, (label, values, colours) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            if i == j:
                axes.plot(first, values[0])
                axes.set(xlabel=scene.state_names[i], ylabel=label)
                continue
            figure.colorbar(axes.pcolormesh(first, second, values, cmap=colours, rasterized=True), label=label)
            scene.label_plane(axes)
        shown = np.where(np.abs(through) < 1e-3 * reach, 0.0, through)
        others = [f"{name} = {shown[k]:.3g}" for k, name in enumerate(scene.state_names) if k not in (i, j)]
        figure.suptitle(scene.title + (f", at {', '.join(others)}" if 0 < len(others) <= 4 else ""), fontsize=9)
        save_each(figure, files)


def animate(scene: Scene, file: Path) -> None:
    """The first start, with and without control."""
    (x, u), (free, _) = scene.controlled[0], scene.uncontrolled[0]
    with styled(2.8) as figure:
        canvas, (plane, actions) = FigureCanvasAgg(figure), figure.subplots(1, 2)
        lines = plane.plot(*scene.on_plane(free), color=GREY, linewidth=0.8, label="no control")
        lines += plane.plot(*scene.on_plane(x), color=COLOURS[0], label="controlled")
        lines += actions.plot(np.arange(len(u)) * scene.dt, u, drawstyle="steps-post")
        scene.label_plane(plane)
        plane.set_title(scene.title)
        figure.legend(loc="outside lower center", ncols=3)
        actions.set(xlabel=scene.time_label, ylabel="action")
        canvas.draw()
        figure.set_layout_engine("none")
        whole, frames = [np.array(line.get_data()) for line in lines], []
        for line in lines:
            line.set(marker="o", markevery=[-1], animated=True)
        canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        for stop in np.unique(np.linspace(1, max(len(x), len(free)), _FRAMES).astype(int)):
            canvas.restore_region(background)
            for line, points in zip(lines, whole, strict=True):
                line.set_data(*points[:, :stop])
                figure.draw_artist(line)
            frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    palette = frames[-1].quantize(64)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    with atomic(file) as scratch:
        frames[0].save(scratch, "GIF", save_all=True, append_images=frames[1:], duration=70, loop=0)


OF_A_RUN: dict[str, Callable[[Scene, list[Path]], None]] = {
    "trajectories": draw_trajectories,
    "actions": draw_actions,
    "value_and_policy": draw_value_and_policy,
}
