"""The nonlinear terms of a state's equation: a curve in each input, and low powers of the present states.

Each bends the linear equation along one or two signals that the log covers, and none multiplies one row by another.
So the slopes stay moderate over all of the log's range, and beyond it a `Predictor` goes on in a straight line.
"""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.models.armax.equation import Equation, Regressor, Term
from koopmanrl.models.armax.likelihood import whitened
from koopmanrl.models.settings import ModelSettings

_INPUT_DEGREE, _STATE_DEGREE = 4, 3  # unless others are given
_MOST, _TRIES, _ROUNDS = 12, 3, 6
_LEAST_GAIN = 0.1  # of an input's gain at the log's middle, that it keeps all over the log's range
_GRID, _STATES = 50, 200  # values of an input, and logged states, at which that is checked

Product = tuple[int, ...]  # of columns. It has at most one input, which comes last.


def curved(equation: Equation, box: Array, settings: ModelSettings) -> Equation:
    """With the terms that the log shows clearly, one by one. `box` (2, columns) is the range that it covers."""
    linear, chosen = equation, list[Product]()
    while len(chosen) < _MOST:
        for product in _most_promising(equation, _candidates(equation, chosen, settings)):
            # An input's power comes with the lower ones, so that a high one cannot win alone on a few extreme rows.
            lower = [product[:degree] for degree in range(2, len(product))] * (product[0] >= equation.sample.n)
            products = list(dict.fromkeys([*chosen, *lower, product]))
            trial = _with_products(_with_products(equation, products), products)
            if trial.criterion < equation.criterion and keeps_its_gain(trial, box):
                equation, chosen = trial, products
                break
        else:
            break
    # A curve that wins by a hair may be chance, and far from a narrow log it can lose the loop.
    return equation if equation.criterion < linear.criterion - equation.sample.price_of_curve else linear


def _candidates(equation: Equation, chosen: list[Product], settings: ModelSettings) -> list[Product]:
    n, read = equation.sample.n, [column for column, lags in enumerate(equation.taps) if lags]
    states, inputs = [column for column in read if column < n], [column for column in read if column >= n]
    state_degree, input_degree = settings.state_order or _STATE_DEGREE, settings.action_order or _INPUT_DEGREE
    products: list[Product] = list(combinations(states, 2)) if state_degree > 1 else []
    products += [(state,) * degree for state in states for degree in range(2, state_degree + 1)]
    products += [(column,) * degree for column in inputs for degree in range(2, input_degree + 1)]
    gains = [(state,) * degree for state in states for degree in range(1, min(state_degree, 2) + 1)]
    products += [(*gain, column) for gain in gains for column in inputs]
    return [product for product in products if product not in chosen]


def _regressor(equation: Equation, product: Product) -> Regressor:
    """An input's curve passes through the same lags as the input itself, as behind a valve: a Hammerstein model."""
    n, last = equation.sample.n, product[-1]
    if last < n:
        return ((tuple((column, 0) for column in product), 1.0),)
    first = sum(len(lags) for lags in equation.taps[:last])
    weights = equation.fit.coefficients[first : first + len(equation.taps[last])]

    def term(lag: int) -> Term:
        return tuple((column, lag if column == last else 0) for column in product)

    shares = weights / (np.abs(weights).max() or 1.0)
    if product[0] < n:  # a state times a change of the input would let chatter move the mean, and a plan would use that
        shares = np.abs(shares)
    return tuple(zip(map(term, equation.taps[last]), shares.tolist(), strict=True))


def _with_products(equation: Equation, products: list[Product]) -> Equation:
    """The weights of the lags come from the last fit, so calling this again improves them."""
    return replace(equation, curves=tuple(_regressor(equation, product) for product in products)).refitted(_ROUNDS)


def _most_promising(equation: Equation, products: list[Product]) -> list[Product]:
    """Those that explain most of the innovations, with the noise as it is."""
    if not products:
        return []
    sample, regressors = equation.sample, [_regressor(equation, product) for product in products]
    white = whitened(sample.columns([*equation.regressors, *regressors]), equation.fit.noise, sample.ages)
    basis, new = np.linalg.qr(white[: -len(products)].T)[0], white[-len(products) :]
    sizes = np.vecdot(new, new)
    new -= new @ basis @ basis.T
    explained = (new @ equation.fit.innovations) ** 2 / (np.vecdot(new, new) + 1e-9 * sizes + 1e-300)
    return [products[i] for i in np.argsort(-explained)[:_TRIES]]


def keeps_its_gain(equation: Equation, box: Array) -> bool:
    """Over at least half of each input's range."""
    return bool((np.ptp(monotonic_box(equation, box), axis=0) >= np.ptp(box, axis=0) / 2).all())


def monotonic_box(equation: Equation, box: Array) -> Array:
    """The box, with each input's range cut short of where its effect fades or turns over at some of the states.

    A polynomial may do that at the thin ends of a log. A range is empty if it does so in the middle.
    """
    sample, terms, box = equation.sample, equation.polynomial(), box.copy()
    states = [some(sample.values(((state, 0),)), _STATES)[:, None, None] for state in range(sample.n)]
    for column in range(sample.n, sample.width):
        values = np.linspace(0, box[:, column], _GRID)  # from the middle to each end
        gains = np.zeros((len(states[0]), *values.shape))
        for term, coefficient in terms.items():
            if power := sum(each == column for each, _ in term):
                factor = math.prod(states[each] for each, _ in term if each != column)
                gains += coefficient * factor * power * values ** (power - 1)
        linear = sum(terms[((column, lag),)] for lag in equation.taps[column])
        sound = np.logical_and.accumulate((gains * linear >= _LEAST_GAIN * linear**2).all(axis=0))
        box[:, column] *= (sound.sum(axis=0) - 1).clip(0) / (_GRID - 1)
    return box
