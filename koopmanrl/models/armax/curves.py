"""The nonlinear terms of a state's equation: a curve in each input, and low powers of the present states.

Each bends the linear equation along one or two signals that the log covers, and none multiplies one row by another.
So the gains stay moderate over all of the log's range, and beyond it a `Predictor` goes on in a straight line.
"""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.models.armax.equation import Equation, Polynomial
from koopmanrl.models.armax.likelihood import whitened
from koopmanrl.models.settings import ModelSettings

_INPUT_DEGREE = 4  # unless another is given
_STATE_DEGREE = 3  # likewise
_MOST = 12  # terms
_TRIES = 3  # candidates that are fitted, for each term
_ROUNDS = 6
_LEAST_GAIN = 0.1  # of an input's gain at the log's middle, that it keeps all over the log's range
_GRID = 50  # that is checked at so many values of the input...
_STATES = 200  # ...and logged states

Product = tuple[int, ...]  # of columns. It has at most one input, which comes last.


def curved(equation: Equation, box: Array, settings: ModelSettings) -> Equation:
    """With the terms that the log shows clearly, one by one. `box` (2, columns) is the range that it covers."""
    linear = equation
    chosen: list[Product] = []
    while len(chosen) < _MOST:
        for product in _most_promising(equation, _candidates(equation, chosen, settings)):
            # An input's power comes with the lower ones, so that a high one cannot win alone on a few extreme rows.
            lower = [product[:degree] for degree in range(2, len(product))] * (product[0] >= equation.sample.n)
            products = list(dict.fromkeys([*chosen, *lower, product]))
            trial = _with_products(_with_products(equation, products), products)
            if trial.criterion < equation.criterion and keeps_its_gain(trial, box):
                equation = trial
                chosen = products
                break
        else:
            break
    # A curve that wins by a hair may be chance, and far from a narrow log it can lose the loop.
    return equation if equation.criterion < linear.criterion - equation.sample.price_of_curve else linear


def _candidates(equation: Equation, chosen: list[Product], settings: ModelSettings) -> list[Product]:
    sample = equation.sample
    states = [column for column in range(sample.n) if equation.taps[column]]
    inputs = [column for column in range(sample.n, sample.width) if equation.taps[column]]
    state_degree = settings.state_order or _STATE_DEGREE
    input_degree = settings.action_order or _INPUT_DEGREE
    products: list[Product] = list(combinations(states, 2)) if state_degree > 1 else []
    products += [(state,) * degree for state in states for degree in range(2, state_degree + 1)]
    products += [(column,) * degree for column in inputs for degree in range(2, input_degree + 1)]
    gains = [(state,) * degree for state in states for degree in range(1, min(state_degree, 2) + 1)]
    products += [(*gain, column) for gain in gains for column in inputs]
    return [product for product in products if product not in chosen]


def _regressor(equation: Equation, product: Product) -> Polynomial:
    """An input's curve passes through the same lags as the input itself, as behind a valve: a Hammerstein model."""
    n = equation.sample.n
    last = product[-1]
    if last < n:
        return {tuple((column, 0) for column in product): 1.0}
    weights = equation.linear_coefficients(last)
    shares = weights / (np.abs(weights).max() or 1.0)
    if product[0] < n:  # a state times a change of the input would let chatter move the mean, and a plan would use that
        shares = np.abs(shares)
    terms = [tuple((column, lag if column == last else 0) for column in product) for lag in equation.taps[last]]
    return dict(zip(terms, shares, strict=True))


def _with_products(equation: Equation, products: list[Product]) -> Equation:
    """The weights of the lags come from the last fit, so calling this again improves them."""
    return replace(equation, curves=tuple(_regressor(equation, product) for product in products)).refitted(_ROUNDS)


def _most_promising(equation: Equation, products: list[Product]) -> list[Product]:
    """Those that explain most of the innovations, with the noise as it is."""
    if not products:
        return []
    regressors = equation.regressors + [_regressor(equation, product) for product in products]
    white = whitened(equation.sample.columns(regressors), equation.fit.noise, equation.sample.ages)
    known, new = np.split(white, [-len(products)])
    basis = np.linalg.qr(known.T)[0]
    sizes = np.vecdot(new, new)
    new -= new @ basis @ basis.T
    explained = (new @ equation.fit.innovations) ** 2 / (np.vecdot(new, new) + 1e-9 * sizes + 1e-300)
    return [products[i] for i in np.argsort(-explained)[:_TRIES]]


def keeps_its_gain(equation: Equation, box: Array) -> bool:
    """Over at least half of each input's range."""
    return all(np.ptp(monotonic_box(equation, box), axis=0) >= np.ptp(box, axis=0) / 2)


def monotonic_box(equation: Equation, box: Array) -> Array:
    """The box, with each input's range cut short of where its effect fades or turns over at some of the states.

    A polynomial may do that at the thin ends of a log. A range is empty if it does so in the middle.
    """
    sample = equation.sample
    terms = equation.polynomial()
    box = box.copy()
    states = [some(sample.lagged(state, 0), _STATES)[:, None, None] for state in range(sample.n)]
    for column in range(sample.n, sample.width):
        values = np.linspace(0, box[:, column], _GRID)  # from the middle to each end
        gains = np.zeros((len(states[0]), *values.shape))
        for term, coefficient in terms.items():
            if power := sum(each == column for each, _ in term):
                factor = math.prod(states[each] for each, _ in term if each != column)
                gains += coefficient * factor * power * values ** (power - 1)
        linear = sum(equation.linear_coefficients(column))
        sound = np.logical_and.accumulate((gains * linear >= _LEAST_GAIN * linear**2).all(axis=0))
        box[:, column] *= (sound.sum(axis=0) - 1).clip(0) / (_GRID - 1)
    return box
