"""From a log to its best linear model, its best nonlinear one, and a bootstrap ensemble of plausible plants."""

from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.logs.log import Log
from koopmanrl.models.armax.assembly import predictors
from koopmanrl.models.armax.curves import curved, keeps_its_gain, monotonic_box
from koopmanrl.models.armax.equation import Equation, Sample
from koopmanrl.models.armax.likelihood import deviation
from koopmanrl.models.armax.orders import HIGHEST_ORDER, OrderSearch, best_of, scanned_dead_times
from koopmanrl.models.held_out import MIN_STEPS, typical_length
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.settings import ModelSettings

MEMBERS = 24
_MOST_ROWS = 12_000
_PIECE = 2000
_LONGEST_DEAD_TIME = 200  # and a quarter of a typical segment
_ORDERS_TO_CURVE = 3
_BLOCK = 10  # rows whose innovations are resampled together
_SHARES = (1.0, 0.5, 0.25)  # of the resampled innovations
_ROUNDS = 3
_NEAR_CIRCLE = 0.995  # the modulus of a pole that may be on the unit circle...
_ON_CIRCLE = 0.999  # ...and of one that is


@dataclass(frozen=True)
class Ensemble:
    models: list[Predictor]  # the linear one, and then a nonlinear one if the log shows a curve
    plants: list[Predictor]  # the last of those, and then others that could have given the log about as well
    innovations: Array  # (n,): the standard deviation of its one-step prediction errors, in scaled units
    evidence: Array  # (inputs,): the deviance that each explains, in the state where that is most


def identify(log: Log, units: Standardiser, settings: ModelSettings) -> Ensemble:
    """`units` are those of the states and then the inputs. The history and the orders are upper bounds."""
    n = log.states.shape[1]
    rows = units(np.hstack([log.states, log.actions]))
    box = np.array([rows.min(axis=0), rows.max(axis=0)])
    linear = []
    best = []
    rivals = []
    for leaders in _leaders(replace(log, states=rows[:, :n], actions=rows[:, n:]), settings):
        linear.append(best_of(leaders))
        order = 1 + leaders.index(linear[-1])
        # A curve can pass for a higher order, so the orders below the best get another chance.
        bent = [curved(leader, box, settings) for leader in leaders[:order][-_ORDERS_TO_CURVE:]]
        best.append(best_of(bent))
        rivals.append(bent + leaders[order:])
    boxes = np.array([monotonic_box(equation, box) for equation in best])
    box = np.array([boxes[:, 0].max(axis=0), boxes[:, 1].min(axis=0)])

    models = []
    for equations in (linear, best) if any(equation.curves for equation in best) else (linear,):
        (model,) = predictors([equations], log, units, box, settings)
        model.model = replace(model.model, error=_relative_error(equations))
        models.append(model)
    replicates = [_replicate(rivals, box, member) for member in range(MEMBERS)]
    plants = predictors([best, *replicates], log, units, box, settings)
    innovations = np.array([deviation(equation.fit.innovations) for equation in best])
    return Ensemble(models, plants, innovations, np.max(list(map(_evidence, linear)), axis=0))


def most_informative(log: Log, rows: int = _MOST_ROWS) -> Log:
    """Of a long log, the pieces in which the inputs vary most. They have about so many rows."""
    rows = int(np.clip(rows, _PIECE + 1, _MOST_ROWS))
    if len(log.states) <= rows:
        return log
    cuts = [np.arange(start, start + length - 1, _PIECE) for start, length in zip(log.starts, log.lengths, strict=True)]
    starts = np.concatenate(cuts)
    lengths = np.diff(starts, append=len(log.states))
    inputs = Standardiser.of_std(log.actions)(log.actions)
    means, squares = (np.add.reduceat(power, starts) / lengths[:, None] for power in (inputs, inputs**2))
    ranks = np.argsort(np.argsort(means**2 - squares, axis=0, kind="stable"), axis=0).min(axis=1)
    order = np.argsort(ranks, kind="stable")
    kept = np.isin(np.arange(len(starts)), order[np.cumsum(lengths[order]) <= rows])
    return log.rows(np.flatnonzero(np.repeat(kept, lengths)), lengths[kept])


def _leaders(log: Log, settings: ModelSettings) -> list[list[Equation]]:
    """For each state, the best linear equation of each order."""
    dead_time = settings.dead_time
    longest = max(1, typical_length(log) // 4)
    highest = min(settings.history or HIGHEST_ORDER, HIGHEST_ORDER, longest)
    if dead_time is None:
        reach = min(_LONGEST_DEAD_TIME + 3, longest)
        guesses = scanned_dead_times(_sample(_from_rest(log, max(0, reach - 2)), reach))
    else:
        guesses = [list(dead_time)] * log.states.shape[1]
    sample = _sample(log, max(map(max, guesses)) + highest)
    earliest = dead_time or [0] * log.actions.shape[1]
    return [OrderSearch(sample, state, highest, earliest).leaders(guess) for state, guess in enumerate(guesses)]


def _from_rest(log: Log, rows: int) -> Log:
    """As if each segment had stood still for so long before it began. A test's only step may come in its first rows."""
    counts = np.ones(len(log.states), int)
    counts[log.starts] += rows
    return log.rows(np.repeat(np.arange(len(counts)), counts), log.lengths + rows)


def _sample(log: Log, reach: int) -> Sample:
    sample = Sample(log, reach)
    if len(sample.rows) < (fewest := max(MIN_STEPS, 6 * sample.width)):
        raise InputError(
            f"the log has {len(sample.rows)} step(s) with {reach} row(s) behind them, and a controller needs at least "
            f"{fewest}. Record some hundreds of rows without a break, or lower --dead_time."
        )
    return sample


def _replicate(rivals: list[list[Equation]], box: Array, member: int) -> list[Equation]:
    """A wild block bootstrap of the innovations, on an equation for each state that is drawn by its criterion."""
    rng = stream(0, "bootstrap", member)
    sample = rivals[0][0].sample
    multipliers = rng.standard_normal(len(sample.rows)).repeat(_BLOCK)[: len(sample.rows)]
    replicates = []
    for equations in rivals:
        criteria = np.array([equation.criterion for equation in equations])
        # Rivals get far more room than their posterior would give them, since the true plant is none of them.
        chances = np.exp((criteria.min() - criteria) / sample.price)
        best = best_of(equations)
        drawn = equations[rng.choice(len(equations), p=chances / chances.sum())]
        replicate = _resampled(drawn, multipliers, box)
        # A spare pole that lands on the unit circle, under a zero, models the disturbance. No feedback could move it.
        spare = len(drawn.fit.noise) > len(best.fit.noise)
        if spare and (_poles(replicate) > _ON_CIRCLE).sum() > (_poles(best) > _NEAR_CIRCLE).sum():
            replicate = _resampled(best, multipliers, box)
        replicates.append(replicate)
    return replicates


def _resampled(equation: Equation, multipliers: Array, box: Array) -> Equation:
    """The fit turns down curves that undo an input's effect, so a replicate stops short of those too."""
    for share in _SHARES:
        replicate = equation.refitted(_ROUNDS, share * multipliers * equation.fit.innovations)
        if not replicate.curves or keeps_its_gain(replicate, box):
            return replicate
    return equation


def _poles(equation: Equation) -> Array:
    """Their moduli, of the state's own lags."""
    return np.abs(np.roots([1, *-equation.linear_coefficients(equation.state)]))


def _evidence(equation: Equation) -> list[float]:
    taps = equation.taps
    without = [(*taps[:column], range(0), *taps[column + 1 :]) for column in range(equation.sample.n, len(taps))]
    return [replace(equation, taps=each).refitted(2 * _ROUNDS).fit.deviance - equation.fit.deviance for each in without]


def _relative_error(equations: list[Equation]) -> float:
    """The innovations, over the size of a step."""
    shares = []
    for each in equations:
        steps = each.sample.lagged(each.state, -1) - each.sample.lagged(each.state, 0)
        shares.append(root_mean_square(each.fit.innovations) / (root_mean_square(steps) or 1.0))
    return float(root_mean_square(np.array(shares)))
