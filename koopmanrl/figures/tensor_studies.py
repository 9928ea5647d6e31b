"""The figures of the tensor studies. Each is written as PNG and as PDF."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from koopmanrl.core.arrays import Array
from koopmanrl.figures.style import COLOURS, GREY, PAGE_WIDTH, literal, save, styled

Rows = Sequence[Mapping[str, Any]]
_MARKERS = "os^Dv<>PXh"
_NO_CHANGE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.8}
_FOILS = {"raw_lstsq": {"color": COLOURS[8], "linestyle": ":"}, "normal_equations": {"color": GREY, "linestyle": ":"}}
_CEILING = 1e3  # times the error of no change; forecasts and fits beyond it are all equally useless


def _save(figure: Figure, stem: Path) -> None:
    for suffix in (".png", ".pdf"):
        save(figure, stem.with_suffix(suffix))


def _split(rows: Rows, key: str) -> dict[Any, Rows]:
    return {value: [row for row in rows if row[key] == value] for value in dict.fromkeys(row[key] for row in rows)}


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
    limits = _log_range(np.concatenate([_column(rows, "lower_quartile"), _column(rows, "upper_quartile")]))
    axes.set(yscale="log", ylim=limits, xscale="log" if log_x else "linear")
    for index, (name, line) in enumerate(_split(rows, series).items()):
        style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index] * (len(line) < 20)}
        style = _NO_CHANGE if name == "no change" else style | _FOILS.get(name, {})
        at, low, high = (_column(line, key) for key in (x, "lower_quartile", "upper_quartile"))
        axes.plot(at, _column(line, "median"), label=name, markersize=2.5, **style)
        axes.fill_between(at, low, high, color=style["color"], alpha=0.15, linewidth=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())


def draw_validation(summaries: Mapping[str, Rows], stem: Path) -> None:
    """A column for each system, and a row for each of the tables one_step, horizon and data."""
    systems = list(_split(summaries["one_step"], "benchmark"))
    layout = (
        ([row for row in summaries["one_step"] if row["degree"] != "all"], "degree", "one-step error"),
        (summaries["horizon"], "horizon", "state error"),
        (summaries["data"], "transitions", "one-step error"),
    )
    with styled(5.2, _width(len(systems))) as figure:
        for line, (rows, x, label) in zip(figure.subplots(3, len(systems), squeeze=False), layout, strict=True):
            for axes, (system, part) in zip(line, _split(rows, "benchmark").items(), strict=True):
                _bands(axes, part, x, "series", log_x=x != "degree")
                axes.set_xlabel(x)
                if x == "degree":
                    axes.set(title=system.removesuffix("-v0"), xticks=list(_split(part, x)))
            line[0].set_ylabel(label)
            line[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.4)
        _save(figure, stem)


def draw_accuracy(summary: Rows, stem: Path) -> None:
    systems = _split(summary, "benchmark")
    with styled(2.6, _width(len(systems))) as figure:
        panels = figure.subplots(1, len(systems), sharey=True, squeeze=False)[0]
        for axes, (system, rows) in zip(panels, systems.items(), strict=True):
            low, middle, high = (_column(rows, key) for key in ("lower_quartile", "median", "upper_quartile"))
            limits = _log_range(np.concatenate([low, high, [1.0]]))
            axes.set(xscale="log", xlim=limits, title=system.removesuffix("-v0"), ylim=(len(rows) - 0.5, -0.5))
            axes.set_yticks(range(len(rows)), [row["regressor"] for row in rows])
            axes.hlines(range(len(rows)), low, high, color=COLOURS[0])
            axes.plot(middle, range(len(rows)), "o")
            axes.axvline(1, **_NO_CHANGE)
            axes.grid(axis="y", linewidth=0.3)
            axes.xaxis.set_minor_formatter(NullFormatter())
            for place, row in enumerate(rows):  # the figures tell apart what the axis cannot
                text = f"{row['median']:.3g}".replace("inf", "failed" if row["failed"] else "diverged")
                axes.text(1.03, place, text, va="center", fontsize=6, transform=axes.get_yaxis_transform())
        figure.supxlabel("held-out one-step error over that of no change: median and quartiles", fontsize=8)
        _save(figure, stem)


def draw_budget(summary: Rows, stem: Path) -> None:
    systems = _split(summary, "benchmark")
    columns = min(2, len(systems))
    lines = -(-len(systems) // columns)
    with styled(0.3 + 2.1 * lines, 1.6 + 2.7 * columns) as figure:
        for index, (system, rows) in enumerate(systems.items(), 1):
            axes = figure.add_subplot(lines, columns, index)
            _bands(axes, rows, "percent", "regressor")
            axes.axhline(1, label="no change", **_NO_CHANGE)
            axes.set(title=system.removesuffix("-v0"), xlabel="% of the paths", ylabel="error over that of no change")
            percents = list(_split(rows, "percent"))
            axes.set_xticks(percents, map(str, percents))
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        _save(figure, stem)


def draw_drivers(rows: Rows, stem: Path) -> None:
    systems = _split(rows, "benchmark")
    with styled(0.3 + 2.4 * len(systems)) as figure:
        lines = figure.subplots(len(systems), 2, sharey=True, squeeze=False)
        for (errors, distinct), (system, part) in zip(lines, systems.items(), strict=True):
            for index, (count, line) in enumerate(_split(part, "threads").items()):
                style = {"marker": _MARKERS[index % len(_MARKERS)], "linestyle": "", "label": f"threads: {count}"}
                places = np.arange(len(line)) + 0.2 * index - 0.1
                (drawn,) = errors.plot(_column(line, "error"), places, **style)
                errors.hlines(places, _column(line, "best_error"), _column(line, "worst_error"), drawn.get_color())
                distinct.plot(_column(line, "distinct_results"), places, **style)
            errors.set_yticks(range(len(line)), [f"{row['driver']}, {row['solve']}" for row in line])
            errors.set(xscale="log", xlabel=f"held-out one-step error, {system}", ylim=(len(line) - 0.5, -0.5))
            distinct.set(xlabel=f"distinct results in {line[0]['calls']} calls", xlim=(0, line[0]["calls"] + 1))
            distinct.locator_params(axis="x", integer=True)
            for axes in (errors, distinct):
                axes.grid(axis="y", linewidth=0.3)
        lines[0, 1].legend(loc="lower right")
        _save(figure, stem)


def draw_tsne(rows: Rows, own: Rows, stem: Path) -> None:
    """The benchmarks' tensors by system and by state order, and the user's `own` as numbered stars."""
    colourings = {
        "by system": {name.removesuffix("-v0"): part for name, part in _split(rows, "benchmark").items()},
        "by state order": {f"order {order}": part for order, part in sorted(_split(rows, "state_order").items())},
    }
    with styled(3.7) as figure:
        for axes, (title, groups) in zip(figure.subplots(1, 2), colourings.items(), strict=True):
            for marker, (label, part) in zip(cycle(_MARKERS), groups.items()):
                axes.scatter(*_points(part).T, s=7, marker=marker, linewidths=0, alpha=0.8, label=label)
            for number, (row, point) in enumerate(zip(own, _points(own), strict=True), 1):
                named = title == "by system" and number <= 6
                label = literal(f"{number}: {row['benchmark'][-20:]}") if named else "_nolegend_"
                axes.scatter(*point, s=40, marker="*", c="black", linewidths=0, label=label)
                axes.annotate(str(number), point, (4, 3), textcoords="offset points")
            if heap := _largest_heap(_points(rows)):
                axes.annotate(f"×{heap[1]}", heap[0], (4, 0), textcoords="offset points", va="center", zorder=0)
            axes.set(title=title, xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
            axes.margins(0.1)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=2, markerscale=1.5)
        _save(figure, stem)


def _points(rows: Rows) -> Array:
    return np.column_stack([_column(rows, "x-val"), _column(rows, "y-val")])


def _largest_heap(points: Array) -> tuple[tuple[float, float], int] | None:
    """Where a tenth of the points or more hide behind one marker, and how many they are."""
    counts = [int((np.abs(points - point) < 1e-3 * np.ptp(points, axis=0)).all(axis=1).sum()) for point in points]
    x, y = points[np.argmax(counts)]
    return ((x, y), max(counts)) if max(counts) >= max(10, len(points) / 10) else None
