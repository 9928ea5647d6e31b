"""States and actions over time: a panel for each or, where they are many, a map."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.figures.scene import MOST_LINES, Scene
from koopmanrl.figures.style import drawing, guide, heat_map

_DENSE = 1000  # steps, from which lines would cover one another
_NAMED_ROWS = 30  # of a map. More are numbered.
_LONG_NAME = 9  # letters: a longer one does not fit beside its panel


def draw_trajectories(scene: Scene, files: list[Path]) -> None:
    shown = scene.given_states or range(len(scene.state_names))
    as_map = scene.many and not scene.given_states
    with drawing(files, 5.0 if as_map else 2.9 + 0.75 * len(shown), title=scene.title) as figure:
        if as_map:
            _draw_state_maps(scene, figure)
        else:
            _draw_state_lines(scene, figure, shown)


def _draw_state_lines(scene: Scene, figure: Figure, shown: Sequence[int]) -> None:
    groups = scene.groups
    lower: Figure | SubFigure = figure
    if has_plane := len(scene.state_names) > 1:
        upper, lower = figure.subfigures(2, squeeze=False, height_ratios=[2.3, 0.4 + 0.75 * len(shown)])[:, 0]
        for axes, (title, paths) in zip(upper.subplots(1, 2, sharex=True, sharey=True), groups.items(), strict=True):
            for x, *_ in paths:
                (line,) = axes.plot(*scene.on_plane(x), **_line_style(x))
                axes.plot(*scene.on_plane(x[:1]), "o", color=line.get_color())
            scene.label_plane(axes)
            axes.set_title(title)
            axes.label_outer()
    grid = lower.subplots(len(shown), 2, sharex=True, sharey="row", squeeze=False)
    for column, (title, paths) in zip(grid.T, groups.items(), strict=True):
        for i, axes in zip(shown, column, strict=True):
            for x, *_ in paths:
                axes.plot(scene.times(x), x[:, i], **_line_style(x))
            if scene.target is not None:
                guide(axes, scene.target[i], "--")
        column[0].set_title("" if has_plane else title)
        column[-1].set_xlabel(scene.time_label)
    _name_panels(grid[:, 0], [scene.state_names[i] for i in shown])
    lower.align_ylabels()


def _line_style(rows: Array) -> dict[str, Any]:
    return {"linewidth": 0.9} if len(rows) < _DENSE else {"linewidth": 0.4, "alpha": 0.7}


def _name_panels(panels: Any, names: list[str]) -> None:
    for axes, name in zip(panels, names, strict=True):
        if max(map(len, names)) > _LONG_NAME:
            axes.set_title(name, loc="left", fontsize=8, pad=2)
        else:
            axes.set_ylabel(name)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def _draw_state_maps(scene: Scene, figure: Figure) -> None:
    """The first start. A field keeps its units, and other states each get their own."""
    origin = 0.0 if scene.target is None else scene.comparable(scene.target)
    maps = [scene.comparable(group[0].x) - origin for group in scene.groups.values()]
    limit = float(np.quantile(np.abs(np.vstack(maps)), 0.995))
    priced = scene.controlled[0].cost is not None
    grid = figure.subplots(1 + priced, 2, sharex=True, sharey="row", squeeze=False, height_ratios=[3, 1][: 1 + priced])
    for column, values, (title, group) in zip(grid.T, maps, scene.groups.items(), strict=True):
        image = _map(column[0], scene, values, limit, [] if scene.is_field else scene.state_names)
        column[0].set_title(f"{title}, from the first start")
        for path in group if priced else ():
            column[1].plot(scene.times(path.x), path.cost, linewidth=0.9)
        column[-1].set_xlabel(scene.time_label)
    longest = max(len(path.x) for path in scene.controlled + scene.uncontrolled)
    grid[0, 0].set(ylabel="state", xlim=(0, scene.dt * longest))
    if priced:
        grid[1, 0].set_ylabel("cost of a step")
    about = " from the mean" * (not scene.is_field) if scene.target is None else " from the target"
    figure.colorbar(image, ax=grid[0], label=scene.scale_label + about)


def _map(axes: Axes, scene: Scene, values: Array, limit: float, names: list[str]) -> AxesImage:
    """Time runs to the right, and the coordinates upwards."""
    if 0 < len(names) <= _NAMED_ROWS:
        axes.set_yticks(range(len(names)), names, fontsize=7)
    extent = (0, len(values) * scene.dt, -0.5, values.shape[1] - 0.5)
    return heat_map(axes, values.T, limit, origin="lower", extent=extent)


def draw_actions(scene: Scene, files: list[Path]) -> None:
    names = scene.action_names
    low = scene.policy.low
    high = scene.policy.high
    many = len(names) > MOST_LINES
    height = 4.0 if many else 0.9 + min(1.5 * len(names), 1.2 + 0.8 * len(names))
    with drawing(files, height, title=scene.title) as figure:
        column = figure.subplots(1 if many else len(names), sharex=True, squeeze=False)[:, 0]
        column[-1].set_xlabel(scene.time_label)
        if many:
            image = _map(column[0], scene, Standardiser.of_box(low, high)(scene.controlled[0].u), 1.0, names)
            figure.colorbar(image, label="from the lower bound to the upper, from the first start")
        else:
            for i, axes in enumerate(column):
                for _, u, _ in scene.controlled:
                    axes.step(scene.times(u), u[:, i], where="post", linewidth=0.9)
                axes.set_ylim(axes.get_ylim())
                guide(axes, low[i], ":")
                guide(axes, high[i], ":")
            _name_panels(column, names)
            figure.align_ylabels()
