"""Ablations and comparisons as coloured tables."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from koopmanrl.core.arrays import Array
from koopmanrl.runs.cli import spelled
from koopmanrl_utils.report.ablations import Panel
from koopmanrl_utils.report.plots import label, labels, panels
from koopmanrl_utils.report.results import Comparison, Pooled, Results, value_order
from koopmanrl_utils.report.runs import Variant
from koopmanrl_utils.report.tables import number

_MOST_LABELS = 10  # along one side of a grid
# Shades span at least this relative difference, so that rounding errors do not look like effects.
_LEAST_SPREAD = 0.05


def _shades(costs: Array) -> Array:
    """From 1 for the lowest cost down to 0, by ratios where there are any."""
    finite = costs[np.isfinite(costs)]
    if not len(finite):
        return np.where(np.isnan(costs), np.nan, 0)
    scaled = np.log(costs) if finite.min() > 0 else costs / (np.abs(finite).max() or 1)
    low, high = scaled[np.isfinite(scaled)].min(), scaled[np.isfinite(scaled)].max()
    return (1 - (scaled - low) / max(high - low, _LEAST_SPREAD)).clip(0, 1)


def _paint(panel: Axes, shades: Array, colours: str, texts: list[list[str]] | None, size: float = 7) -> None:
    palette = matplotlib.colormaps[colours]
    edges = (np.arange(count + 1) - 0.5 for count in shades.shape[::-1])
    panel.pcolormesh(*edges, shades, cmap=palette, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for row, column in np.argwhere(~np.isnan(shades)) if texts else ():
        assert texts
        ink = "black" if np.dot(palette(float(shades[row, column]))[:3], (0.3, 0.59, 0.11)) > 0.5 else "white"
        panel.text(column, row, texts[row][column], ha="center", va="center", color=ink, size=size, in_layout=False)
    panel.invert_yaxis()
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def _entry(pool: Pooled | None, name: str) -> str:
    if pool is None:
        return ""
    text = number(pool.median(name), pool.measure) if name == "cost" else number(pool.final_return)
    return text.replace("-", "−") + ("*" if pool.absent else "")


def _ticks(values: Sequence[Any]) -> tuple[range, list[str]]:
    places = range(0, len(values), -(-len(values) // _MOST_LABELS))
    return places, [label(f"{v:.3g}" if isinstance(v := values[place], float) else spelled(v), 10) for place in places]


def grid(figure: Figure, names: tuple[str, str], found: dict[str, Panel]) -> None:
    sides = {name: [sorted({at[i] for at in cells}, key=value_order) for i in (0, 1)] for name, cells in found.items()}
    height = 0.9 + 0.26 * min(_MOST_LABELS, max(len(rows) for rows, _ in sides.values()))
    for panel, (env_id, cells) in zip(panels(figure, list(found), 2, height), found.items(), strict=True):
        rows, columns = sides[env_id]
        values = np.array([[cells[a, b].final_return if (a, b) in cells else np.nan for b in columns] for a in rows])

        texts = [[_entry(cells.get((a, b)), "final_return") for b in columns] for a in rows]
        size = min(7, 33 / len(columns) * (2 if len(found) == 1 else 1))
        _paint(panel, _shades(-values), "viridis", texts if max(values.shape) <= _MOST_LABELS else None, size)
        panel.set_yticks(*_ticks(rows), size=7)
        panel.set_xticks(*_ticks(columns), size=7)
        panel.set(ylabel=names[0], xlabel=names[1])


def _table(figure: Figure, rows: list[str], columns: list[str]) -> Axes:
    lines = max(name.count("\n") for name in rows)
    figure.set_figheight(0.6 + (0.24 + 0.1 * lines) * len(rows))
    panel = figure.add_subplot()
    panel.set_yticks(range(len(rows)), rows)
    panel.set_xticks(range(len(columns)), columns)
    panel.xaxis.tick_top()
    return panel


def variants(figure: Figure, results: Results, shown: list[Variant], environments: list[str]) -> None:
    pools = [[results.finished(variant, env_id) for env_id in environments] for variant in shown]
    costs = np.array([[pool.median("cost") if pool else np.nan for pool in row] for row in pools])
    panel = _table(figure, labels(shown, 52), [label(env_id, 64 // len(environments)) for env_id in environments])
    shades = np.column_stack([_shades(column) for column in costs.T])
    _paint(panel, shades, "viridis", [[_entry(pool, "cost") for pool in row] for row in pools])


def comparisons(figure: Figure, shown: list[Variant], pairs: list[Comparison]) -> None:
    chances = np.full((len(shown), len(shown)), np.nan)
    for pair in pairs:
        first, second = shown.index(pair.first), shown.index(pair.second)
        chances[first, second], chances[second, first] = pair.probability, 1 - pair.probability
    numbers = [f"({index})" for index in range(1, len(shown) + 1)]
    panel = _table(figure, [f"{name}  {mark}" for name, mark in zip(labels(shown, 44), numbers, strict=True)], numbers)
    _paint(panel, chances, "RdBu", [[f"{chance:.2f}" for chance in row] for row in chances])
