"""Learning curves and final costs, a panel for each environment."""

import math
import re
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    EngFormatter,
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
    SymmetricalLogLocator,
)

from koopmanrl.figures.style import COLOURS, GREY, label_with_scales, literal
from koopmanrl_utils.report.results import Results
from koopmanrl_utils.report.runs import Variant
from koopmanrl_utils.report.statistics import Curve
from koopmanrl_utils.report.tables import number, one_line, span

_WIDE = 10  # a ratio of largest to smallest, from which an axis is logarithmic
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "osD^vP<>X"
_MOST_MARKERS = 20


def label(text: object, width: int = 36) -> str:
    glued = re.sub(r"(?<!,) (?=[-\d])", "\N{NO-BREAK SPACE}", one_line(str(text)))  # a setting and its number
    lines = textwrap.wrap(glued, width, max_lines=3, placeholder="…", break_on_hyphens=False)
    return "\n".join(map(literal, lines))


def labels(variants: list[Variant], width: int) -> list[str]:
    """A long name is cut down to the settings that tell it from its relatives. The tables have it in full."""
    names = []
    for variant in variants:
        relatives = [set(other.changes) for other in variants if other.family == variant.family]
        own = tuple(change for change in variant.changes if change not in set.intersection(*relatives))
        long = any(len(str(other)) > 2 * width for other in variants if other.family == variant.family)
        names.append(
            label(f"{replace(variant, changes=own)}, …" if long and own != variant.changes else variant, width)
        )
    return names


def panels(figure: Figure, environments: list[str], columns: int, height: float, extra: float = 0) -> list[Axes]:
    """Size the figure for rows of `height` inches, and give each environment its titled axes."""
    columns = min(columns, len(environments))
    rows = math.ceil(len(environments) / columns)
    figure.set_figheight(rows * height + extra)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(environments))]
    for panel, env_id in zip(axes, environments, strict=True):
        panel.set_title(label(env_id, 72 // columns))
    return axes


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@dataclass(frozen=True)
class CurvePanel:
    title: str
    measure: str  # what is on its vertical axis
    curves: dict[Variant, Curve]
    spaced_by_ratios: bool = False  # its steps


def curves(figure: Figure, results: Results, variants: list[Variant], contents: list[CurvePanel]) -> None:
    seeds: dict[int, list[int]] = {}
    names = labels(results.named(variants), 28)
    # Curves often coincide, so each has its own dashes and open marker.
    styles: list[dict[str, Any]] = [
        {"color": _colour(i), "linestyle": _DASHES[i % len(_DASHES)], "marker": _MARKERS[i % len(_MARKERS)]}
        | {"markersize": 4.5, "markerfacecolor": "none", "markeredgewidth": 0.8}
        for i in range(len(variants))
    ]
    axes = panels(figure, [content.title for content in contents], 2, 2.2, 0.3 * math.ceil(len(variants) / 3))
    for panel, content in zip(axes, contents, strict=True):
        drawn = {variants.index(variant): curve for variant, curve in content.curves.items()}
        for index, curve in drawn.items():
            measured = np.flatnonzero(curve.steps <= max(curve.last_step, curve.steps[0]))
            stride = math.ceil(len(measured) / _MOST_MARKERS)
            panel.plot(curve.steps, curve.centre, markevery=list(measured[index % stride :: stride]), **styles[index])
            if curve.band is not None:
                panel.fill_between(curve.steps, *curve.band, color=_colour(index), alpha=0.18, linewidth=0)
            seeds.setdefault(index, []).append(curve.runs)
        values = np.concatenate(
            [curve.centre if curve.band is None else curve.band.ravel() for curve in drawn.values()]
        )
        if values.max() < 0 and values.min() < _WIDE * values.max():
            threshold = 10 ** math.floor(math.log10(-values.max()) - 1)
            panel.set_yscale("symlog", linthresh=threshold)
            panel.set_ylim(1.2 * values.min(), values.max() / 1.2)
            ticks = (1, 3) if values.min() > 1000 * values.max() else (1,)
            panel.yaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=threshold, subs=ticks))
        ends = [curve.steps[-1] for curve in drawn.values()]
        starts = [curve.steps[0] for curve in drawn.values()]
        if min(starts) > 0 and (max(ends) > _WIDE / 2 * min(ends) or content.spaced_by_ratios):
            panel.set_xscale("log")
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(ends) < 1000 * min(starts) else (1,)))
            panel.xaxis.set_minor_formatter(NullFormatter())
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value).replace("-", "−")))
        label_with_scales(panel, "simulator steps", content.measure)
    figure.legend(
        [Line2D([], [], **styles[index]) for index in sorted(seeds)],
        [f"{names[index]} ({span(seeds[index])})" for index in sorted(seeds)],
        loc="outside lower center",
        ncols=3,
    )


def costs(figure: Figure, results: Results, variants: list[Variant], environments: list[str]) -> None:
    names = labels(results.named(variants), 28)
    lines = max(name.count("\n") for name in names)
    axes = panels(figure, environments, 4, 0.75 + (0.22 + 0.1 * lines) * len(variants))
    for place, (panel, env_id) in enumerate(zip(axes, environments, strict=True)):
        values: list[float] = []
        for row, variant in enumerate(variants):
            if pool := results.finished(variant, env_id):
                finite = pool.costs[np.isfinite(pool.costs)]
                heights = row + np.linspace(-0.25, 0.25, len(finite) + 2)[1:-1]
                panel.plot(finite, heights, "o", color=_colour(row), alpha=0.65, markeredgewidth=0)
                panel.plot([pool.median("cost")] * 2, [row - 0.35, row + 0.35], color=_colour(row))
                if lost := len(pool.costs) - len(finite):
                    where = panel.get_yaxis_transform()
                    panel.text(1, row - 0.3, f"{lost} at ∞", transform=where, ha="right", va="center", size=6)
                values += finite.tolist()
        if rated := results.measures[env_id] == "cost_ratio":
            panel.axvline(1, color=GREY, linewidth=0.6, zorder=0)
            values.append(1)
            panel.update_datalim([(1.01, 0)])  # so that differences in the fifth digit do not fill the panel
            panel.autoscale_view()
        panel.xaxis.set_major_locator(MaxNLocator(3))
        if values and 0 < _WIDE * min(values) < max(values):
            panel.set_xscale("log")
            panel.xaxis.set_major_locator(
                LogLocator(subs=(1, 3) if max(values) < 100 * min(values) else (1,), numticks=4)
            )
            panel.xaxis.set_minor_locator(NullLocator())
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.6g}"))
        panel.set_yticks(range(len(variants)), [""] * len(names) if place % 4 else names)
        panel.set_ylim(len(variants) - 0.5, -0.5)
        label_with_scales(panel, "cost ratio" if rated else "mean cost")
