"""Whether an observation hides part of the state, such as a velocity, and how many in a row then make up for it.

The past improves any inexact model of a smooth system, so a smaller error alone shows nothing. Two signs do. Where
only positions are seen, the past tells much about every step that can be predicted at all. Where just one
velocity is missing, the past removes nearly all the error in its position. Each further observation extrapolates a
smooth error better, whatever its cause, so a longer past must leave less of it.
"""

import numpy as np

from koopmanrl.core.arrays import Array, as_unit, standardise
from koopmanrl.core.seeds import some, stream
from koopmanrl.data.actions import Coding
from koopmanrl.data.segments import ages
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.least_squares import ridge_solve

_STEADY = 1e-3
_LONGEST = 4  # observations
_MUCH = 0.2  # of a step
_NOISE = 0.6  # an error at which an observation counts as unpredictable
_LEFT = 0.04 / 5 ** np.arange(_LONGEST - 1)[:, None]  # of an error, by the past's length. It must have been...
_NOTICEABLE = 0.04  # ...this share of a step
_AS_GOOD = (1.1, 0.02)  # a shorter history will do if its error is within this factor and this share of a step
_ROWS = 2500
_ROWS_PER_FEATURE = 6
_MOST_FEATURES = 200  # random Fourier ones, beside the linear ones
_MOST_MULTIPLIED = 20  # variables of the present, whose products are features too
_PENALTIES = (1e-4, 1e-2, 1.0)  # of both
_BLOCKS = 20
_FOLDS = 4


def needed_history(data: Transitions, coding: Coding) -> int:
    """1 if the observation is the whole state, or if the rows are too few to tell."""
    rows = some(np.flatnonzero(ages(data.first) >= _LONGEST - 1), _ROWS)
    if len(rows) < _ROWS_PER_FEATURE * _LONGEST * (data.x.shape[1] + data.u.shape[1]):
        return 1
    window = rows - np.arange(_LONGEST)[:, None]
    steps = data.x_next[window] - data.x[window]
    actions = coding(data.u[window])
    moving = np.ptp(steps[0], axis=0) > _STEADY * np.abs(steps[0]).max(axis=0)  # unlike a clock
    if not moving.any():
        return 1
    inputs = [np.c_[data.x[rows], actions[0]], *np.concatenate([steps, actions], axis=-1)[1:]]
    width = inputs[0].shape[1]
    products = Monomials(2 if width <= _MOST_MULTIPLIED else 1)(standardise(inputs[0]))[:, 1 + width :]
    errors = np.array(
        [_errors(np.hstack(inputs[: 1 + lags]), products, steps[0][:, moving]) for lags in range(_LONGEST)]
    )
    gains = errors[0] - errors[1:].min(axis=0)
    predictable = errors.min(axis=0) < _NOISE
    only_positions = predictable.any() and gains[predictable].min() > _MUCH
    if not only_positions and not np.any((errors[1:] < _LEFT * errors[0]) & (errors[0] > _NOTICEABLE)):
        return 1
    totals = errors[1:, gains > gains.max() / 2].max(axis=1)
    return 2 + int(np.argmax(totals <= _AS_GOOD[0] * totals.min() + _AS_GOOD[1]))


def _errors(inputs: Array, products: Array, steps: Array) -> Array:
    """Of each state: a nonlinear regression's mean held-out error, over that of a constant."""
    rng = stream(0, "hidden state")
    rows, width = inputs.shape
    count = min(_MOST_FEATURES, rows // _ROWS_PER_FEATURE)
    inputs = standardise(inputs)
    waves = np.cos(inputs @ rng.normal(0, width**-0.5, (width, count)) + rng.uniform(0, 2 * np.pi, count))
    design = np.c_[np.ones(rows), inputs, waves, products]
    gram = design.T @ design
    moments = design.T @ steps
    folds = np.arange(rows) * _BLOCKS // rows % _FOLDS
    errors = np.zeros((len(_PENALTIES), steps.shape[1]))
    for fold in range(_FOLDS):
        held = design[folds == fold]
        targets = steps[folds == fold]
        others = (gram - held.T @ held, moments - held.T @ targets)
        for error, penalty in zip(errors, _PENALTIES, strict=True):
            weights = ridge_solve(
                *others, 0.0, rows * np.r_[np.full(1 + width, 1e-6), np.full(count + products.shape[1], penalty)]
            )
            error += np.abs(held @ weights - targets).sum(axis=0)
    return errors.min(axis=0) / as_unit(np.abs(steps - np.median(steps, axis=0)).sum(axis=0))
