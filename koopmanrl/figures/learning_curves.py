"""The learning curves of single runs, side by side."""

import math
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from koopmanrl.core.arrays import Array
from koopmanrl.figures.style import COLOURS, drawing, label_with_scales, literal, wrapped

_MOST_POINTS = 30
_DASHES = ("-", "--", ":", "-.")
_LETTERS_PER_INCH = 16


@dataclass(frozen=True)
class Curve:
    place: str  # curves of one place share a panel
    label: str  # and those of one label a colour
    returns: Array  # the rows of returns.csv
    system_seed: int | None = None  # where it changes the system


def draw_learning_curves(curves: list[Curve], files: list[Path]) -> None:
    places = dict.fromkeys(curve.place for curve in curves)
    labels = list(dict.fromkeys(curve.label for curve in curves))
    columns = min(2, len(places))
    rows = math.ceil(len(places) / columns)
    width = 3.5 * columns
    texts = [textwrap.fill(label, int(_LETTERS_PER_INCH * (width - 0.5))) for label in labels]
    with drawing(files, 2.5 * rows + 0.17 * sum(1 + text.count("\n") for text in texts), width) as figure:
        lines: dict[str, Line2D] = {}
        for index, place in enumerate(places, 1):
            axes = figure.add_subplot(rows, columns, index)
            own = [curve for curve in curves if curve.place == place]
            for curve in own:
                lines[curve.label] = _draw(axes, curve.returns, labels.index(curve.label))
            _scale(axes, own)
            systems = len({curve.system_seed for curve in own})
            title = literal(place) + (f" ({systems} different systems)" if systems > 1 else "")
            axes.set_title(wrapped(title, 3))
            label_with_scales(axes, "steps", "episodic return")
        figure.legend([lines[label] for label in labels], map(literal, texts), loc="outside lower left")


def _draw(axes: Axes, returns: Array, index: int) -> Line2D:
    """Many episodes are drawn faintly, under their means in equal groups."""
    cycle, place = divmod(index, len(COLOURS))
    style: dict[str, Any] = {"color": COLOURS[place], "linestyle": _DASHES[cycle % len(_DASHES)]}
    if len(returns) <= _MOST_POINTS:
        return axes.plot(*returns.T, marker="o", markersize=2.5, **style)[0]
    axes.plot(*returns.T, color=COLOURS[place], linewidth=0.5, alpha=0.2, zorder=1)
    return axes.plot(*np.transpose([part.mean(axis=0) for part in np.array_split(returns, _MOST_POINTS)]), **style)[0]


def _scale(axes: Axes, curves: list[Curve]) -> None:
    values = np.concatenate([c.returns[:, 1] for c in curves])
    ends = [c.returns[-1, 0] for c in curves]
    if values.max() < 0 and values.min() < 50 * values.max():
        axes.set_yscale("symlog", linthresh=-values.max() / 10)
        axes.set_ylim(1.5 * values.min(), values.max() / 1.5)
    if max(ends) > 20 * min(ends) > 0:
        axes.set_xscale("log")
