"""A model's held-out forecasts: their error against the horizon, and some of them against the measurements."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from koopmanrl.figures.style import COLOURS, GREY, drawing, literal
from koopmanrl.models.forecasts import Forecasts
from koopmanrl.models.model import Model

_MAX_STATES = 12
_LINES = {"no_change": (GREY, ":"), "linear": (COLOURS[1], "--"), "model": (COLOURS[0], "-")}


def draw_forecasts(model: Model, forecasts: Forecasts, path: Path) -> None:
    """A row for each state: examples on the left, side by side, and the RMS error on the right."""
    names = model.state_names[:_MAX_STATES]
    count, length, states = forecasts.measured.shape
    steps = np.arange(length)
    times = steps[:, None] + np.arange(count) * (length + max(1, length // 8))  # a column for each example
    widths = 2 * np.vstack([np.zeros(states), model.std(length - 1)])
    dots = "o" if length <= 6 else None
    with drawing([path], 0.8 + 1.35 * len(names)) as figure:
        rows = figure.subplots(len(names), 2, squeeze=False, sharex="col", width_ratios=(2.4, 1))
        for i, (name, (examples, errors)) in enumerate(zip(names, rows, strict=True)):
            examples.plot(times, forecasts.measured[..., i].T, "k", linewidth=2, alpha=0.35, marker=dots)
            low, high = examples.get_ylim()
            # A forecast that diverges must not flatten the rest.
            limits = (2 * low - high, 2 * high - low)
            shown = forecasts.forecast[..., i].T.clip(*limits)
            examples.plot(times, shown, color=COLOURS[0], linewidth=1, marker="o", markevery=[0])
            examples.set_ylabel(literal(name if len(name) <= 24 else name[:23] + "…"))
            for x, y in zip(times.T, shown.T, strict=True):
                edges = np.clip([y - widths[:, i], y + widths[:, i]], *limits)
                band = examples.fill_between(x, *edges, color=COLOURS[0], alpha=0.2, linewidth=0)
            ceiling = 100 * forecasts.errors["no_change"][:, i].max()
            for key, (colour, style) in _LINES.items():
                values = np.ma.masked_greater(forecasts.errors[key][:, i], ceiling)
                errors.plot(steps[1:], values, color=colour, linestyle=style, marker=dots, zorder=2 + (key == "linear"))
            if ceiling > 0:
                errors.set_yscale("log", nonpositive="mask")
        examples, errors = rows[0]
        last_examples, last_errors = rows[-1]
        more = f" (the first {len(names)} of {states} states)" if states > len(names) else ""
        kind = "Held-out forecasts" if forecasts.held_out else "Forecasts"
        examples.set_title(f"{kind} of {length - 1} step{'s' * (length > 2)}{more}")
        errors.set_title("RMS error")
        last_examples.set_xticks(times.mean(axis=0), [str(k + 1) for k in range(count)])
        last_examples.set_xlabel("example")
        last_errors.set_xlabel("steps ahead" + (f", each {model.dt:.3g} long" if model.dt else ""))
        last_errors.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        handles = [examples.lines[0], band, *errors.lines[::-1]]
        labels = ["measured", "± 2 standard deviations", "model", "linear model", "no change"]
        figure.legend(handles, labels, loc="outside lower center", ncols=5)
