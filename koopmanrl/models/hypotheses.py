"""Hypotheses about a log: this or that dead time, and one constant disturbance or several. Forecasts decide."""

from dataclasses import replace
from typing import NamedTuple

from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.log import Log
from koopmanrl.models.candidates import Candidate
from koopmanrl.models.dead_time import dead_times, moved_later
from koopmanrl.models.disturbances import disturbances_may_differ
from koopmanrl.models.held_out import MARGIN
from koopmanrl.models.search import Progress, Search
from koopmanrl.models.settings import Hints, ModelSettings

_BRIEF = 8  # a longer history reads the disturbance off the past, at the price of a wrong gain
# Constants of their own can also mimic a nonlinearity, so they must gain clearly, or save delays.
_DISTURBANCE_GAIN = 1.2


class Hypothesis(NamedTuple):
    search: Search
    chosen: Candidate
    dead_time: tuple[int, ...]

    def beats(self, other: "Hypothesis", margin: float) -> bool:
        return other.chosen.errors.over(self.chosen.errors) > margin


def best_hypothesis(log: Log, settings: ModelSettings, hints: Hints, progress: Progress | None) -> Hypothesis:
    """The log's `disturbances` say where the disturbance might change."""
    first = _first_guess(log, settings, hints)

    def read(log: Log, dead_time: tuple[int, ...], hints: Hints = hints) -> Hypothesis:
        # Each hypothesis drops the same rows, so all make the same forecasts.
        search = Search(moved_later(log, dead_time, max(first)), settings, hints)
        return Hypothesis(search, search.finish(search.best_structures(progress)), dead_time)

    brief = replace(hints, longest_history=min(_BRIEF, hints.longest_history or _BRIEF))
    if settings.horizon == 1 or not disturbances_may_differ(moved_later(log, first)):
        log = replace(log, disturbances=None)
    else:
        several = read(log, first, brief)
        one = read(replace(log, disturbances=None), first, brief)
        needs_less_past = several.chosen.structure.history < one.chosen.structure.history
        if not several.beats(one, 1 / MARGIN if needs_less_past else _DISTURBANCE_GAIN):
            log = replace(log, disturbances=None)
    best = read(log, first)
    # An action's first effect may be too faint for a linear model to see.
    while settings.dead_time is None and any(best.dead_time) and not best.chosen.errors.exact:
        sooner = read(log, tuple(max(0, dead - 1) for dead in best.dead_time))
        if not sooner.beats(best, MARGIN):
            break
        best = sooner
    return best


def _first_guess(log: Log, settings: ModelSettings, hints: Hints) -> tuple[int, ...]:
    m = log.actions.shape[1]
    found = settings.dead_time
    if found is None:
        found = dead_times(log) if settings.history is None and settings.horizon > 1 else (0,)
    if len(found) not in (1, m):
        raise InputError(f"dead_time has {len(found)} numbers, but the columns are {', '.join(log.action_names)}.")
    return (min(found),) * m if hints.one_dead_time or len(found) == 1 else found
