"""The Koopman tensor that contains the equations of all states."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_transitions, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials
from koopmanrl.models.armax.equation import Equation, Tap, Term
from koopmanrl.models.dead_time import moved_later
from koopmanrl.models.embedding import decoder_of, koopman_matrix
from koopmanrl.models.model import Choice, Model
from koopmanrl.models.narx import Structure
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.settings import ModelSettings

_ROWS = 2000  # for the rows of K beyond the states' own


def predictors(
    plants: Sequence[list[Equation]], log: Log, units: Standardiser, box: Array, settings: ModelSettings
) -> list[Predictor]:
    """One for each plant, which has an equation for each state. They share the first one's model, whose history, dead
    times and dictionaries have room for all.
    """
    n = len(plants[0])
    polynomials = [equation.polynomial() for equations in plants for equation in equations]
    terms = sorted(set().union(*polynomials))
    taps = set().union(*terms)
    inputs = range(n, len(units.scale))
    dead_time = tuple(settings.dead_time or (min((lag for each, lag in taps if each == i), default=0) for i in inputs))
    delays = (0,) * n + dead_time
    history = max(settings.history or 1, *(1 + lag - delays[column] for column, lag in taps))

    in_z = [(column, lag) for lag in range(history) for column in range(n)]
    in_z += [(column, lag + delays[column]) for lag in range(1, history) for column in inputs]
    in_u = list(enumerate(dead_time, n))
    phi, in_phi = _dictionary(in_z, terms, units)
    psi, in_psi = _dictionary(in_u, terms, units)
    weights = np.zeros((len(polynomials), phi.size(len(in_z)), psi.size(len(in_u))))  # of next states, in scaled units
    weights[:, in_phi, in_psi] = [[polynomial.get(term, 0) for term in terms] for polynomial in polynomials]
    first, *others = np.split(weights, len(plants))

    # The model is for actions that are given as they arrive.
    log = moved_later(log, dead_time)
    coefficients = first.T.reshape(-1, n) * units.scale[:n]
    coefficients[0] += units.centre[:n]
    data = delay_transitions(log, history, some(usable_rows(log, history), _ROWS))
    matrix = koopman_matrix(phi, psi, coefficients, history, data)
    tensor = KoopmanTensor(phi, psi).filled(matrix, decoder_of(phi, len(in_z)), len(in_u), None)
    form = Structure(history, phi.order, "nothing", psi.order, bool(first[:, 1:, 1:].any()))
    choice = Choice(form, refined=False, steps=len(log.states) - len(log.lengths))
    model = Model(tensor, history, log.state_names, log.action_names, log.dt, choice=choice)
    predictor = Predictor(model, np.array(dead_time), units, box)
    return [predictor, *map(predictor.with_weights, others)]


def _dictionary(taps: list[Tap], terms: list[Term], units: Standardiser) -> tuple[Monomials, list[int]]:
    """The monomials of these taps that the terms need, and the place of each term's factor among them."""
    factors = [tuple(sorted(taps.index(tap) for tap in term if tap in taps)) for term in terms]
    higher = [factor for factor in factors if len(factor) > 1]
    columns = [column for column, _ in taps]
    scaling = {"centre": units.centre[columns], "scale": units.scale[columns]}
    dictionary = SparseMonomials(higher, **scaling) if higher else Monomials(1, **scaling)
    return dictionary, list(map(dictionary.terms(len(taps)).index, factors))
