"""The record of a model's held-out forecasts, for its report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.models.held_out import Errors, windows

if TYPE_CHECKING:
    from koopmanrl.models.candidates import Candidate

_EXAMPLES = 6


@dataclass(frozen=True)
class Forecasts:
    """Held-out forecasts, in the states' own units. They come from the model's fit without the held-out rows."""

    errors: dict[str, Array]  # of model, linear and no_change: the RMS (horizon, n)
    linear_history: int
    count: int  # how many the errors are taken over
    measured: Array  # (examples, 1 + horizon, n), from the last known state
    forecast: Array  # the same, by the model
    held_out: bool = True  # but not for a model of few coefficients, which is fitted on all rows

    @staticmethod
    def rms_errors(paths: Array, measured: Array) -> Array:
        """(horizon, n), from forecasts (count, horizon, n). One that diverged makes it infinite."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(root_mean_square(paths - measured[:, 1:]), nan=np.inf, posinf=np.inf)

    @classmethod
    def of(cls, paths: Array, measured: Array, linear_errors: Array, linear_history: int, held_out: bool) -> Forecasts:
        errors = {
            "model": cls.rms_errors(paths, measured),
            "linear": linear_errors,
            "no_change": cls.rms_errors(measured[:, :1], measured),
        }
        shown = np.unique(np.linspace(0, len(paths) - 1, _EXAMPLES).astype(int))
        examples = np.concatenate([measured[shown, :1], paths[shown]], axis=1)
        return cls(errors, linear_history, len(paths), measured[shown], examples, held_out)

    @classmethod
    def beside(cls, linear: Candidate, forecast: Callable[[Array], Array], errors: Errors) -> Forecasts:
        """Those from the held-out rows that the `errors` are of."""
        split = linear.split
        starts = split.starts[errors.known & linear.errors.known]
        measured = windows(split.log, starts, 1, split.horizon)[0]
        linear_errors = cls.rms_errors(linear.forecast(starts), measured)
        return cls.of(forecast(starts), measured, linear_errors, linear.structure.history, held_out=True)
