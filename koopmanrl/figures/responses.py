"""A predictive controller's response to a step in its target and to an input disturbance, with its limits."""

from pathlib import Path

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.figures.style import COLOURS, GREY, drawing, legend_below, literal
from koopmanrl.policies.predictive.policy import PredictivePolicy


def draw_response(
    policy: PredictivePolicy, rows: Array, targets: Array, load: Array, loaded: int, title: str, files: list[Path]
) -> None:
    """All is in the predictor's units. The disturbance `load` begins at the row `loaded`."""
    n = policy.state_size
    count = rows.shape[1]
    design = policy.design
    centre = policy.units.centre
    scale = policy.units.scale
    with drawing(files, 0.9 + 1.3 * count) as figure:
        column = figure.subplots(count, 1, sharex=True, squeeze=False)[:, 0]
        for i, axes in enumerate(column):
            values, limits = (part[:, i] * scale[i] + centre[i] for part in (rows, policy.limits))
            axes.plot(values, drawstyle="default" if i < n else "steps-post", label="predicted")
            if i < n:
                wanted = targets[:, i] * scale[i] + centre[i]
                axes.plot(wanted, "--", color="black", linewidth=0.7, drawstyle="steps-post", label="target")
            else:
                rate = design.rate[i - n] * scale[i]
                paced = f"; at most {rate:.3g} a step" if np.isfinite(rate) else ""
                axes.set_title(f"a load of {load[i - n] * scale[i]:+.3g} is added{paced}", loc="right", fontsize=8)
            for limit in limits[np.isfinite(limits)]:
                axes.axhline(limit, color=COLOURS[1], linewidth=0.8, linestyle=":", label="limit")
            axes.axvline(loaded, color=GREY, linewidth=0.6, label="the load begins")
            axes.set_ylabel(literal(policy.names[i]))
        column[0].set_title(literal(title))
        column[-1].set_xlabel("step")
        legend_below(figure)
