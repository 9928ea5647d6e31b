"""Dead time: steps for which an action does nothing. A model is fitted to the log with its actions moved later."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.data.segments import ages
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.products import Products
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.models.disturbances import indicators, long_segments
from koopmanrl.models.embedding import decoder_of, koopman_matrix
from koopmanrl.models.held_out import FLOOR, MIN_STEPS, typical_length
from koopmanrl.models.model import Model

_LONGEST = 200  # steps, and at most a third of a typical segment
_SHORTEST = 2  # a single step is as often a force that moves the speed first, and the position after it
_STATE_LAGS = 8
_ROWS = 6000
_ROWS_PER_UNKNOWN = 6
_MOST_UNKNOWNS = 600
_SIGMAS = 5.0  # an effect is there if it is so far beyond chance...
# ...and beyond the lesser of these shares of the residual and of the whole effect, which a nonlinearity can fake.
_OF_RESIDUAL = 0.02
_OF_EFFECT = 0.01
_EDGE = 3.0  # standard errors, for a faint effect just before a clear one
_PENALTY = 1e-9


def dead_times(log: Log) -> tuple[int, ...]:
    """For each action, how many of its latest values a linear model with a long memory can do without."""
    n = log.states.shape[1]
    m = log.actions.shape[1]
    typical = typical_length(log)
    room = min(_MOST_UNKNOWNS, (len(log.states) - len(log.lengths)) // _ROWS_PER_UNKNOWN)
    state_lags = min(_STATE_LAGS, max(1, room // (4 * n)))
    lags = min(_LONGEST + _STATE_LAGS, typical // 3, (room - n * (state_lags + 1)) // m)
    if lags <= _SHORTEST:
        return (0,) * m
    rows = some(usable_rows(log, lags), _ROWS)
    x, u = (Standardiser.of_std(part[rows]) for part in (log.states, log.actions))
    states = x(log.states[rows[:, None] - np.arange(min(state_lags, lags))])
    actions = u(log.actions[rows[:, None] - np.arange(lags)]).swapaxes(1, 2)  # (rows, m, lags), the latest first
    known = [np.ones((len(rows), 1)), indicators(long_segments(log), rows), states.reshape(len(rows), -1)]
    design = np.hstack([*known, states[:, 0] ** 2, actions.reshape(len(rows), -1)])
    steps = x(log.states[rows + 1]) - states[:, 0]
    gram = design.T @ design + _PENALTY * len(rows) * np.eye(design.shape[1])
    moments = design.T @ steps
    totals = np.square(steps).sum(axis=0)

    def dispensable(columns: Array) -> int:
        """How many of these columns, from the first, can go without any loss."""
        order = np.r_[np.setdiff1d(np.arange(len(gram)), columns), columns[::-1]]
        factor = np.linalg.cholesky(gram[np.ix_(order, order)])
        explained = scipy.linalg.solve_triangular(factor, moments[order], lower=True) ** 2
        residuals = np.maximum(totals - explained.sum(axis=0), len(rows) * FLOOR**2)
        each = explained[::-1][:lags]
        variance = residuals / (len(rows) - len(gram))
        lost = each.cumsum(axis=0)
        count = np.arange(1, lags + 1)[:, None]
        chance = (count + _SIGMAS * np.sqrt(2 * count)) * variance
        needed = (lost > chance + np.minimum(_OF_RESIDUAL * residuals, _OF_EFFECT * lost[-1])).any(axis=1)
        first = int(needed.argmax()) if needed.any() else lags
        while 0 < first < lags and (each[first - 1] > _EDGE**2 * variance).any():
            first -= 1
        return first

    found = []
    for columns in len(gram) - m * lags + np.arange(m * lags).reshape(m, lags):
        # Old values of a smooth signal can stand in for new ones. Then the new can stand in for the old as well.
        dead = dispensable(columns)
        oldest_needed = lags - 1 - dispensable(columns[::-1])
        found.append(dead if _SHORTEST <= dead <= oldest_needed else 0)
    return tuple(found)


def moved_later(log: Log, dead_time: tuple[int, ...], dropped: int | None = None) -> Log:
    """Each action in the row where it begins to act. A segment loses its first rows: `dropped`, or as few as it can."""
    dropped = max(dead_time) if dropped is None else dropped
    if not dropped:
        return log
    lengths = log.lengths - dropped
    if np.maximum(lengths - 1, 0).sum() < MIN_STEPS:
        raise InputError(f"a dead time of {dropped} steps leaves too little of the log. Lower --dead_time.")
    rows = np.flatnonzero((ages(log.first) >= dropped) & np.repeat(lengths > 1, log.lengths))
    actions = np.column_stack([log.actions[rows - dead, i] for i, dead in enumerate(dead_time)])
    return replace(log.rows(rows, lengths[lengths > 1]), actions=actions)


def with_dead_time(prompt: Model, dead_time: tuple[int, ...], log: Log, sampled: int) -> Model:
    """The model of the log itself, from that of the log `moved_later`. Its z holds the actions on their way."""
    if not any(dead_time):
        return prompt
    m = prompt.sizes[1]
    h = prompt.delays
    dead = np.array(dead_time)
    late = dead > 0
    whole = replace(prompt, history=prompt.history + max(dead_time), noise=None, dead_time=dead_time, prompt=prompt)
    data = whole.transitions(log, sampled)
    width = data.x.shape[1]
    own = len(prompt.tensor.decoder) - (h - 1) * m  # the part of z that holds no actions
    n = own // h

    # Where z holds what the prompt model reads, as its own z and as its action.
    place = own + (dead + np.arange(h)[:, None] - 1) * m + np.arange(m)
    picks = np.eye(width)
    inner = prompt.tensor.state_dictionary
    psi = prompt.tensor.action_dictionary
    assert isinstance(psi, Monomials)
    of_state = Projected(inner, np.zeros(width), picks[np.r_[:own, place[1:].ravel()]])
    of_action = Projected(psi, np.zeros(width), picks[place[0] * late] * late[:, None])

    # Each monomial of the action is one of those that wait in z, times one of those that act at once.
    powers = psi.exponents(m)
    weights = prompt.readout[:, :, :n]
    waiting, acting = ((powers[:, None] * part == powers).all(axis=2).argmax(axis=1) for part in (late, ~late))
    feature, monomial = np.nonzero(weights.any(axis=2))
    pairs, pair = np.unique(np.c_[feature, waiting[monomial]], axis=0, return_inverse=True)
    phi = Monomials(1, **vars(Standardiser.of_std(data.x))) + Products(of_state, of_action, pairs)
    coefficients = np.zeros((len(powers), phi.size(width), n))
    coefficients[acting[monomial], 1 + width + pair.ravel()] = weights[feature, monomial]

    old = prompt.tensor
    tensor = KoopmanTensor(
        phi, psi, old.regressor, regressor_setting=old.regressor_setting, lstsq_driver=old.lstsq_driver
    )
    matrix = koopman_matrix(phi, psi, coefficients.reshape(-1, n), h, data)
    tensor.filled(matrix, decoder_of(phi, width), m, old.chosen_setting)
    return replace(whole, tensor=tensor)
