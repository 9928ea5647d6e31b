"""The Koopman tensor that contains the equations of all states."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_transitions, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials
from koopmanrl.models.armax.equation import Term
from koopmanrl.models.dead_time import moved_later
from koopmanrl.models.embedding import decoder_of, koopman_matrix
from koopmanrl.models.law import Form
from koopmanrl.models.model import Choice, Model

Polynomials = Sequence[dict[Term, float]]  # one for each state
_ROWS = 2000  # for the rows of K beyond the states' own


class Layout:
    """The history, the dead times and the dictionaries that have room for each of some models."""

    def __init__(
        self, models: Sequence[Polynomials], units: Standardiser, history: int | None, dead_time: Sequence[int] | None
    ) -> None:
        n = self._n = len(models[0])
        terms = sorted({term for model in models for polynomial in model for term in polynomial})
        taps, inputs = {tap for term in terms for tap in term}, range(n, len(units.scale))
        first = [min((lag for each, lag in taps if each == column), default=0) for column in inputs]
        self.dead_time = tuple(first if dead_time is None else dead_time)
        delays = [0] * n + list(self.dead_time)
        self.history = max(history or 1, *(1 + lag - delays[column] for column, lag in taps))

        in_z = [(column, lag) for lag in range(self.history) for column in range(n)]
        in_z += [(column, lag + delays[column]) for lag in range(1, self.history) for column in inputs]
        in_u = [(column, delays[column]) for column in inputs]
        self._units = units
        self.phi, of_z = self._dictionary(in_z, terms)
        self.psi, of_u = self._dictionary(in_u, terms)
        self._places = dict(zip(terms, zip(of_z, of_u, strict=True), strict=True))
        self._sizes = self.phi.size(len(in_z)), self.psi.size(len(in_u))
        self._width = len(in_z)

    def _dictionary(self, taps: list[tuple[int, int]], terms: list[Term]) -> tuple[Monomials, list[int]]:
        """The monomials of these taps that the terms need, and the place of each term's factor among them."""
        factors = [tuple(sorted(taps.index(tap) for tap in term if tap in taps)) for term in terms]
        columns, higher = [column for column, _ in taps], [factor for factor in factors if len(factor) > 1]
        units = {"centre": self._units.centre[columns], "scale": self._units.scale[columns]}
        dictionary = SparseMonomials(higher, **units) if higher else Monomials(1, **units)
        return dictionary, [dictionary.terms(len(taps)).index(factor) for factor in factors]

    def weights(self, polynomials: Polynomials) -> Array:
        """(n, |φ|, |ψ|), of the next states in scaled units."""
        weights = np.zeros((self._n, *self._sizes))
        for state, polynomial in enumerate(polynomials):
            for term, coefficient in polynomial.items():
                weights[state, *self._places[term]] = coefficient
        return weights

    def model(self, polynomials: Polynomials, log: Log) -> Model:
        """For actions that are given as they arrive."""
        n, log = self._n, moved_later(log, self.dead_time)
        law = self.weights(polynomials).T.reshape(-1, n) * self._units.scale[:n]
        law[0] += self._units.centre[:n]
        data = delay_transitions(log, self.history, some(usable_rows(log, self.history), _ROWS))
        matrix = koopman_matrix(self.phi, self.psi, law, self.history, data)
        tensor = KoopmanTensor(self.phi, self.psi).filled(
            matrix, decoder_of(self.phi, self._width), len(self.dead_time), None
        )
        products = bool(self.weights(polynomials)[:, 1:, 1:].any())
        form = Form(self.history, self.phi.order, "nothing", self.psi.order, products)
        choice = Choice(form, refined=False, steps=len(log.states) - len(log.lengths))
        return Model(tensor, self.history, log.state_names, log.action_names, log.dt, choice=choice)
