"""The value and the policy as functions of the state: on a plane or, for many states, by their gradients."""

import math
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from koopmanrl.core.arrays import Array
from koopmanrl.figures.scene import Scene
from koopmanrl.figures.style import drawing, heat_map

_GRID = 160
_COLUMNS = 3
_MOST_ACTIONS = 8
_SIDES = np.array([[-1], [1]])
_NAMED = 4  # other states, whose values the title has room for


def draw_value_and_policy(scene: Scene, files: list[Path]) -> None:
    (_draw_jacobian if scene.many and not scene.given_plane else _draw_plane)(scene, files)


def _edges(scene: Scene) -> Array:
    """(2, n): around the target, or else over the states that the paths reached."""
    seen = np.vstack([path.x for path in scene.controlled])
    edges = extremes = np.array([seen.min(axis=0), seen.max(axis=0)])
    if scene.target is not None:
        edges = scene.target + _SIDES * np.abs(seen - scene.target).max(axis=0)
    if scene.limits is not None:  # an environment may overstep the limits that it declares
        edges = edges.clip(np.minimum(scene.limits[0], extremes[0]), np.maximum(scene.limits[1], extremes[1]))
    return np.where(edges[0] < edges[1], edges, edges + _SIDES)


def _draw_plane(scene: Scene, files: list[Path]) -> None:
    i, j = scene.plane
    edges = _edges(scene)
    names = scene.action_names
    first, second = np.linspace(edges[0], edges[1], _GRID)[:, [i, j]].T
    points = np.tile(scene.equilibrium, (_GRID, _GRID, 1))
    points[..., j] = second[:, None]
    points[..., i] = first
    policy, points = scene.memoryless(points)
    actions = np.moveaxis(policy.action(points, None), -1, 0)
    panels = [(f"action {name}", u, "RdBu_r") for name, u in zip(names[:_MOST_ACTIONS], actions, strict=False)]
    if policy.value is not None:
        value = policy.value(points)
        panels.insert(0, ("cost-to-go, less its least", value - value.min(), "viridis"))
    columns = min(_COLUMNS, len(panels))
    rows = math.ceil(len(panels) / columns)
    title = scene.title
    if len(names) > _MOST_ACTIONS:
        title += f" (the first {_MOST_ACTIONS} of {len(names)} actions)"
    title += _other_states(scene, np.ptp(edges, axis=0))
    with drawing(files, 0.4 + 2.6 * rows, 3.5 * columns, title) as figure:
        for index, (label, values, colours) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            if i == j:
                axes.plot(first, values[0])
                axes.set(xlabel=scene.state_names[i], ylabel=label)
                continue
            figure.colorbar(axes.pcolormesh(first, second, values, cmap=colours, rasterized=True), label=label)
            scene.label_plane(axes)
            axes.xaxis.set_major_locator(MaxNLocator(5))


def _other_states(scene: Scene, size: Array) -> str:
    shown = np.where(np.abs(scene.equilibrium) < 1e-3 * size, 0.0, scene.equilibrium)
    others = [f"{name} = {shown[k]:.3g}" for k, name in enumerate(scene.state_names) if k not in scene.plane]
    if len(others) > _NAMED:
        return f", with the other {len(others)} states {_place(scene)}"
    return f", at {', '.join(others)}" if others else ""


def _place(scene: Scene) -> str:
    return "where the first path ends" if scene.target is None else "at the target"


def _draw_jacobian(scene: Scene, files: list[Path]) -> None:
    """How each action answers each state, and the value along the controlled paths."""
    jacobian = scene.jacobian(scene.equilibrium) * (1.0 if scene.is_field else scene.standardiser.scale)
    value = scene.policy.value
    with drawing(files, 5.0 if value else 3.2, title=f"{scene.title}: the policy's slopes {_place(scene)}") as figure:
        axes, *below = figure.subplots(2 if value else 1, squeeze=False)[:, 0]
        image = heat_map(axes, jacobian, np.abs(jacobian).max())
        figure.colorbar(image, label="∂u/∂x" if scene.is_field else "change of the action for one\nstandard deviation")
        axes.set_yticks(range(len(scene.action_names)), scene.action_names)
        axes.xaxis.set_major_locator(MaxNLocator(20, integer=True))
        axes.set_xlabel("state")
        if value:
            for path in scene.controlled:
                below[0].plot(scene.times(path.x), value(scene.memoryless(path.x)[1]), linewidth=0.9)
            below[0].set(xlabel=scene.time_label, ylabel="cost-to-go, up to a constant")
