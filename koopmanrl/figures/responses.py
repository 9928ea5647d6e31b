"""A predictive controller's response to a step in its target and to a load, with its limits."""

from pathlib import Path

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.figures.style import COLOURS, GREY, literal, save_each, styled
from koopmanrl.policies.predictive.policy import PredictivePolicy


def draw_response(
    policy: PredictivePolicy, rows: Array, targets: Array, load: Array, loaded: int, title: str, files: list[Path]
) -> None:
    """All is in the predictor's units. The load begins at the row `loaded`."""
    n, count, design = policy.state_size, rows.shape[1], policy.design
    centre, scale = (part[:count] for part in vars(policy.predictor.units).values())
    with styled(0.9 + 1.3 * count) as figure:
        column = figure.subplots(count, 1, sharex=True, squeeze=False)[:, 0]
        for i, axes in enumerate(column):
            values, limits = (part[:, i] * scale[i] + centre[i] for part in (rows, design.limits))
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
        entries = {line.get_label(): line for axes in column for line in axes.lines}
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=len(entries))
        save_each(figure, files)
