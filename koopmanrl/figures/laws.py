"""The value and the policy as functions of the state: on a plane or, for many states, by their slopes."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from koopmanrl.core.arrays import Array
from koopmanrl.figures.scene import Scene
from koopmanrl.figures.style import save_each, styled, wrapped

_GRID, _COLUMNS, _MOST_ACTIONS = 160, 3, 8
_NAMED = 4  # other states, whose values the title has room for


def draw_value_and_policy(scene: Scene, files: list[Path]) -> None:
    (_draw_slopes if scene.many and not scene.given_plane else _draw_plane)(scene, files)


def _edges(scene: Scene) -> Array:
    """(2, n): around the target, or else over the states that the paths reached."""
    seen = np.vstack([path.x for path in scene.controlled])
    if scene.target is None:
        edges = np.array([seen.min(axis=0), seen.max(axis=0)])
    else:
        edges = scene.target + np.outer([-1, 1], np.abs(seen - scene.target).max(axis=0))
    if scene.limits is not None:  # an environment may overstep the limits that it declares
        edges = edges.clip(np.minimum(scene.limits[0], seen.min(axis=0)), np.maximum(scene.limits[1], seen.max(axis=0)))
    return np.where(edges[0] < edges[1], edges, edges + np.array([[-1], [1]]))


def _draw_plane(scene: Scene, files: list[Path]) -> None:
    (i, j), edges, names = scene.plane, _edges(scene), scene.action_names
    first, second = (np.linspace(edges[0, k], edges[1, k], _GRID) for k in (i, j))
    points = np.tile(scene.rest, (_GRID, _GRID, 1))
    points[..., j], points[..., i] = second[:, None], first
    policy, points = scene.law(points)
    actions = np.moveaxis(policy.action(points, None), -1, 0)
    panels = [(f"action {name}", u, "RdBu_r") for name, u in zip(names[:_MOST_ACTIONS], actions, strict=False)]
    if policy.value is not None:
        value = policy.value(points)
        panels.insert(0, ("cost-to-go, less its least", value - value.min(), "viridis"))
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    with styled(0.4 + 2.6 * rows, 3.5 * columns) as figure:
        for index, (label, values, colours) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            if i == j:
                axes.plot(first, values[0])
                axes.set(xlabel=scene.state_names[i], ylabel=label)
                continue
            figure.colorbar(axes.pcolormesh(first, second, values, cmap=colours, rasterized=True), label=label)
            scene.label_plane(axes)
            axes.xaxis.set_major_locator(MaxNLocator(5))
        more = f" (the first {_MOST_ACTIONS} of {len(names)} actions)" if len(names) > _MOST_ACTIONS else ""
        figure.suptitle(wrapped(scene.title + more + _held(scene, np.ptp(edges, axis=0)), 3.5 * columns), fontsize=9)
        save_each(figure, files)


def _held(scene: Scene, size: Array) -> str:
    shown = np.where(np.abs(scene.rest) < 1e-3 * size, 0.0, scene.rest)
    others = [f"{name} = {shown[k]:.3g}" for k, name in enumerate(scene.state_names) if k not in scene.plane]
    if len(others) > _NAMED:
        return f", with the other {len(others)} states {_at_rest(scene)}"
    return f", at {', '.join(others)}" if others else ""


def _at_rest(scene: Scene) -> str:
    return "where the first path ends" if scene.target is None else "at the target"


def _draw_slopes(scene: Scene, files: list[Path]) -> None:
    """How each action answers each state, and the value along the controlled paths."""
    slopes = scene.slopes(scene.rest) * (1.0 if scene.is_field else scene.spread)
    limit, value = float(np.abs(slopes).max()) or 1.0, scene.policy.value
    with styled(3.2 if value is None else 5.0) as figure:
        figure.suptitle(wrapped(f"{scene.title}: the policy's slopes {_at_rest(scene)}"), fontsize=9)
        axes, *below = figure.subplots(1 if value is None else 2, squeeze=False)[:, 0]
        image = axes.imshow(slopes, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
        figure.colorbar(image, label="∂u/∂x" if scene.is_field else "change of the action for one\nstandard deviation")
        axes.set_yticks(range(len(scene.action_names)), scene.action_names)
        axes.xaxis.set_major_locator(MaxNLocator(20, integer=True))
        axes.set_xlabel("state")
        if value is not None:
            for path in scene.controlled:
                below[0].plot(scene.times(path.x), value(scene.law(path.x)[1]), linewidth=0.9)
            below[0].set(xlabel=scene.time_label, ylabel="cost-to-go, up to a constant")
        save_each(figure, files)
