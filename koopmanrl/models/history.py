"""Whether a history is long enough already.

Delays can lower an error without revealing anything of the state: by chance, by averaging out the rounding of the
numbers, or by making up for terms that the dictionary lacks. None of these earns a longer history, unless the model
is poor without it.
"""

import numpy as np

from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows
from koopmanrl.models.candidates import Candidate
from koopmanrl.models.held_out import FLOOR, MARGIN

_ROWS = 2000  # held-out rows that are examined
_NEIGHBOURS = 12_000  # training rows among which the nearest are sought
_NEGLIGIBLE = 3e-3  # of a state's spread
_DECISIVE = 10.0  # a longer history that lowers the error so many times needs no further proof
_USABLE = 0.1  # of a step: a model with a larger error takes whatever helps
_STANDARD_ERRORS = 3.0
_MAX_WIDTH = 12  # in more dimensions no neighbour is near


def needed(best: list[Candidate]) -> list[Candidate]:
    """Candidates by rising history, up to the first whose history determines the next state."""
    for index, candidate in enumerate(best[:-1]):
        longer = best[index + 1 :]
        if candidate.structure.history == 1 and not any(_improves_single_steps(candidate, other) for other in longer):
            return best[:1]
        if any(candidate.errors.over(other.errors) > _DECISIVE for other in longer):
            continue
        lacks_terms = candidate.relative_error < _USABLE and _residuals_follow_state(candidate)
        if candidate.errors.rms().max() < _NEGLIGIBLE or lacks_terms:
            return best[: index + 1]
    return best


def _improves_single_steps(short: Candidate, long: Candidate) -> bool:
    """Whether the longer history lowers the one-step error of some state, by the margin and beyond chance."""
    rows = some(short.split.rows(long.structure.history, held=True), _ROWS)
    before, after = (candidate.residuals(rows) ** 2 + FLOOR**2 / 100 for candidate in (short, long))
    gain = np.sqrt(before.mean(axis=0) / after.mean(axis=0))
    change = before - after
    sure = change.mean(axis=0) > _STANDARD_ERRORS * change.std(axis=0) / np.sqrt(len(rows))
    return bool((((gain > MARGIN) & sure) | (gain > 2)).any())


def _residuals_follow_state(candidate: Candidate) -> bool:
    """Whether the one-step residuals recur wherever z and u do. Noise and hidden states make them differ."""
    from scipy.spatial import KDTree

    log = candidate.split.log
    history = candidate.structure.history
    if history * (log.states.shape[1] + log.actions.shape[1]) > _MAX_WIDTH:
        return False
    rows = some(candidate.split.rows(history, held=True), _ROWS)
    others = some(candidate.split.rows(history, held=False), _NEIGHBOURS)
    here, there = (np.hstack([delay_rows(log, part, history), log.actions[part]]) for part in (rows, others))
    units = Standardiser.of_std(there)
    neighbours = others[KDTree(units(there)).query(units(here), eps=0.5)[1]]
    residuals = candidate.residuals(rows)
    nearby = candidate.residuals(neighbours)
    size = np.sqrt(np.mean(residuals**2, axis=0) * np.mean(nearby**2, axis=0))
    return bool(((np.mean(residuals * nearby, axis=0) > 0.5 * size) | (size < FLOOR**2 / 100)).all())
