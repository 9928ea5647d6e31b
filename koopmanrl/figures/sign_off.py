"""A plant's step responses, and its loop's margins, each with the band of the plausible plants."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from koopmanrl.core.arrays import Array
from koopmanrl.figures.style import COLOURS, drawing, guide, legend_below, literal

_SHOWN_GAINS = (1e-2, 1e3)


def _banded(axes: Axes, x: Array, curves: Array) -> None:
    """The first of the curves is the likeliest."""
    axes.plot(x, curves[0], color=COLOURS[0], label="likeliest plant")
    if len(curves) > 1:
        low = curves.min(axis=0)
        high = curves.max(axis=0)
        axes.fill_between(x, low, high, color=COLOURS[0], alpha=0.25, linewidth=0, label="plausible plants")


def draw_step_responses(responses: Array, gains: Array, names: list[str], title: str, files: list[Path]) -> None:
    """`responses` are (plants, steps, n, inputs), and the steady `gains` (plants, n, inputs)."""
    _, steps, n, inputs = responses.shape
    with drawing(files, 1.0 + 1.6 * n, max(5.0, 2.6 * inputs), literal(title)) as figure:
        grid = figure.subplots(n, inputs, sharex=True, squeeze=False)
        for (i, j), axes in np.ndenumerate(grid):
            _banded(axes, np.arange(steps), responses[:, :, i, j])
            gain = gains[:, i, j]
            banded = f"steady gain {gain[0]:.3g} ({gain.min():.3g} to {gain.max():.3g})"
            axes.set_title("no steady gain: it may integrate" if np.isnan(gain[0]) else banded, fontsize=8)
            guide(axes, 0)
            grid[i, 0].set_ylabel(literal(f"change in {names[i]}"))
            grid[-1, j].set_xlabel(literal(f"steps after {names[n + j]} rises by 1"))
        legend_below(figure)


def draw_margins(frequencies: Array, gains: Array, actions: list[str], title: str, files: list[Path]) -> None:
    """A Bode plot of the loop `gains` (plants, m, frequencies)."""
    with drawing(files, 4.4, max(6.0, 2.6 * len(actions)), literal(title)) as figure:
        grid = figure.subplots(2, len(actions), sharex=True, squeeze=False)
        for (above, below), name, loop in zip(grid.T, actions, gains.swapaxes(0, 1), strict=True):
            sizes = np.abs(loop)
            phases = np.degrees(np.unwrap(np.angle(loop)))
            # Each phase is counted from its turn that is nearest −180° where the likeliest loop's gain falls through 1.
            # That is its first fall, since with dead time a later one may lie many turns further on.
            crossover = np.argmax((sizes[0, :-1] > 1) & (sizes[0, 1:] <= 1))
            phases -= 360 * np.round((phases[:, crossover, None] + 180) / 360)
            _banded(above, frequencies, sizes)
            _banded(below, frequencies, phases)
            above.set(xscale="log", yscale="log", ylim=_SHOWN_GAINS, title=literal(f"loop broken at {name}"))
            below.set(ylim=(-360, 0), yticks=range(-360, 1, 90), xlabel="frequency, in radians a step")
            guide(above, 1)
            guide(below, -180)
        grid[0, 0].set_ylabel("loop gain")
        grid[1, 0].set_ylabel("phase, in degrees")
        legend_below(figure)
