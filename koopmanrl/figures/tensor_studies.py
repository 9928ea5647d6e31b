"""The figures of the tensor studies. Each is written as PNG and as PDF."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from koopmanrl.core.arrays import Array
from koopmanrl.figures.style import COLOURS, GREY, PAGE_WIDTH, drawing, literal

Rows = Sequence[Mapping[str, Any]]
_MARKERS = "os^Dv<>PXh"
_NO_CHANGE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.8}
_FOILS = {"raw_lstsq": {"color": COLOURS[8], "linestyle": ":"}, "normal_equations": {"color": GREY, "linestyle": ":"}}
_CEILING = 1e3  # times the error of no change; forecasts and fits beyond it are all equally useless


def _files(stem: Path) -> list[Path]:
    return [stem.with_suffix(".png"), stem.with_suffix(".pdf")]


def _split(rows: Rows, key: str) -> dict[Any, Rows]:
    return {value: [row for row in rows if row[key] == value] for value in dict.fromkeys(row[key] for row in rows)}


def _by_system(rows: Rows) -> dict[str, Rows]:
    return {name.removesuffix("-v0"): part for name, part in _split(rows, "benchmark").items()}


def _quartiles(rows: Rows) -> Array:
    return np.array([_column(rows, key) for key in ("lower_quartile", "median", "upper_quartile")])


def _column(rows: Rows, key: str) -> Array:
    """With what diverged far off the axes, yet finite, so that its line is seen to leave."""
    return np.array([row[key] for row in rows], float).clip(None, 1e30)


def _width(panels: int) -> float:
    return min(PAGE_WIDTH, 1.6 + 1.9 * panels)


def _log_range(values: Array) -> tuple[float, float]:
    values = values[values > 0].clip(None, _CEILING)
    if not len(values):
        return 0.5, 2.0
    margin = max(1.5, (values.max() / values.min()) ** 0.05)
    return values.min() / margin, values.max() * margin


def _bands(axes: Axes, rows: Rows, x: str, series: str, log_x: bool = True) -> None:
    """Medians with their quartiles, a line for each series."""
    axes.set(yscale="log", ylim=_log_range(_quartiles(rows)), xscale="log" if log_x else "linear")
    for index, (name, line) in enumerate(_split(rows, series).items()):
        style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index] * (len(line) < 20)}
        style = _NO_CHANGE if name == "no change" else style | _FOILS.get(name, {})
        at = _column(line, x)
        low, median, high = _quartiles(line)
        axes.plot(at, median, label=name, markersize=2.5, **style)
        axes.fill_between(at, low, high, color=style["color"], alpha=0.15, linewidth=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())


def _name_rows(axes: Axes, names: list[str]) -> None:
    """From the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", linewidth=0.3)


def draw_validation(summaries: Mapping[str, Rows], stem: Path) -> None:
    """A column for each system, and a row for each of the tables one_step, horizon and data."""
    systems = _by_system(summaries["one_step"])
    layout = (
        ([row for row in summaries["one_step"] if row["degree"] != "all"], "degree", "one-step error"),
        (summaries["horizon"], "horizon", "state error"),
        (summaries["data"], "transitions", "one-step error"),
    )
    with drawing(_files(stem), 5.2, _width(len(systems))) as figure:
        for line, (rows, x, label) in zip(figure.subplots(3, len(systems), squeeze=False), layout, strict=True):
            for axes, (system, part) in zip(line, _by_system(rows).items(), strict=True):
                _bands(axes, part, x, "series", log_x=x != "degree")
                axes.set_xlabel(x)
                if x == "degree":
                    axes.set(title=system, xticks=list(_split(part, x)))
            line[0].set_ylabel(label)
            line[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.4)


def draw_accuracy(summary: Rows, stem: Path) -> None:
    systems = _by_system(summary)
    with drawing(_files(stem), 2.6, _width(len(systems))) as figure:
        panels = figure.subplots(1, len(systems), sharey=True, squeeze=False)[0]
        for axes, (system, rows) in zip(panels, systems.items(), strict=True):
            low, median, high = _quartiles(rows)
            places = range(len(rows))
            limits = _log_range(np.r_[low, high, 1.0])
            axes.set(xscale="log", xlim=limits, title=system)
            _name_rows(axes, [row["regressor"] for row in rows])
            axes.hlines(places, low, high, color=COLOURS[0])
            axes.plot(median, places, "o")
            axes.axvline(1, **_NO_CHANGE)
            axes.xaxis.set_minor_formatter(NullFormatter())
            for place, row in enumerate(rows):  # the figures tell apart what the axis cannot
                text = f"{row['median']:.3g}".replace("inf", "failed" if row["failed"] else "diverged")
                axes.text(1.03, place, text, va="center", fontsize=6, transform=axes.get_yaxis_transform())
        figure.supxlabel("held-out one-step error over that of no change: median and quartiles", fontsize=8)


def draw_budget(summary: Rows, stem: Path) -> None:
    systems = _by_system(summary)
    columns = min(2, len(systems))
    lines = math.ceil(len(systems) / columns)
    with drawing(_files(stem), 0.3 + 2.1 * lines, 1.6 + 2.7 * columns) as figure:
        for index, (system, rows) in enumerate(systems.items(), 1):
            axes = figure.add_subplot(lines, columns, index)
            _bands(axes, rows, "percent", "regressor")
            axes.axhline(1, label="no change", **_NO_CHANGE)
            axes.set(title=system, xlabel="% of the paths", ylabel="error over that of no change")
            percents = list(_split(rows, "percent"))
            axes.set_xticks(percents, map(str, percents))
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")


def draw_drivers(rows: Rows, stem: Path) -> None:
    systems = _split(rows, "benchmark")
    with drawing(_files(stem), 0.3 + 2.4 * len(systems)) as figure:
        lines = figure.subplots(len(systems), 2, sharey=True, squeeze=False)
        for (errors, distinct), (system, part) in zip(lines, systems.items(), strict=True):
            for index, (count, line) in enumerate(_split(part, "threads").items()):
                style = {"marker": _MARKERS[index % len(_MARKERS)], "linestyle": "", "label": f"threads: {count}"}
                places = np.arange(len(line)) + 0.2 * index - 0.1
                (drawn,) = errors.plot(_column(line, "error"), places, **style)
                errors.hlines(places, _column(line, "best_error"), _column(line, "worst_error"), drawn.get_color())
                distinct.plot(_column(line, "distinct_results"), places, **style)
            errors.set(xscale="log", xlabel=f"held-out one-step error, {system}")
            distinct.set(xlabel=f"distinct results in {line[0]['calls']} calls", xlim=(0, line[0]["calls"] + 1))
            distinct.locator_params(axis="x", integer=True)
            for axes in (errors, distinct):
                _name_rows(axes, [f"{row['driver']}, {row['solve']}" for row in line])
        lines[0, 1].legend(loc="lower right")


def draw_tsne(rows: Rows, own: Rows, stem: Path) -> None:
    """The benchmarks' tensors by system and by state order, and the user's `own` as numbered stars."""
    colourings = {
        "by system": _by_system(rows),
        "by state order": {f"order {order}": part for order, part in sorted(_split(rows, "state_order").items())},
    }
    with drawing(_files(stem), 3.7) as figure:
        for axes, (title, groups) in zip(figure.subplots(1, 2), colourings.items(), strict=True):
            for marker, (label, part) in zip(cycle(_MARKERS), groups.items()):
                axes.scatter(*_points(part).T, s=7, marker=marker, linewidths=0, alpha=0.8, label=label)
            for number, (row, point) in enumerate(zip(own, _points(own), strict=True), 1):
                named = title == "by system" and number <= 6
                label = literal(f"{number}: {row['benchmark'][-20:]}") if named else "_nolegend_"
                axes.scatter(*point, s=40, marker="*", c="black", linewidths=0, label=label)
                axes.annotate(str(number), point, (4, 3), textcoords="offset points")
            _mark_heap(axes, _points(rows))
            axes.set(title=title, xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
            axes.margins(0.1)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=2, markerscale=1.5)


def _points(rows: Rows) -> Array:
    return np.column_stack([_column(rows, "x-val"), _column(rows, "y-val")])


def _mark_heap(axes: Axes, points: Array) -> None:
    """Where a tenth of the points or more hide behind one marker, say how many they are."""
    counts = np.array([(np.abs(points - point) < 1e-3 * np.ptp(points, axis=0)).all(axis=1).sum() for point in points])
    if counts.max() >= max(10, len(points) / 10):
        axes.annotate(
            f"×{counts.max()}", points[counts.argmax()], (4, 0), textcoords="offset points", va="center", zorder=0
        )
