"""A few chosen monomials."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_terms
from koopmanrl.koopman_tensor.dictionaries.base import Printed
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol


class SparseMonomials(Monomials):
    """1, the point, and the `higher` monomials with those that lead up to them. (0, 0, 2) stands for x₀²·x₂."""

    def __init__(
        self, higher: Sequence[Sequence[int]], *, centre: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> None:
        terms = {tuple(sorted(term)[:degree]) for term in higher for degree in range(2, len(term) + 1)}
        self.higher = sorted(terms, key=lambda term: (len(term), term))
        super().__init__(max(map(len, terms), default=1), centre=centre, scale=scale)

    def __repr__(self) -> str:
        return f"Monomials(1) + {len(self.higher)} up to degree {self.order}"

    def size(self, n: int) -> int:
        return 1 + n + len(self.higher)

    def terms(self, n: int) -> tuple[tuple[int, ...], ...]:
        return (*monomial_terms(n, 1), *self.higher)

    def for_print(self, variables: Sequence[str], spare: Iterator[Symbol], centred: bool) -> Printed:
        """They stay centred, since multiplying out would bring in other monomials."""
        units = self.input_units(len(variables))
        change = np.diag(1 / np.prod(units.scale ** self.exponents(len(variables)), axis=1))
        return Printed(
            self._symbols(variables, units.centre), SparseMonomials(self.higher, centre=units.centre), change
        )

    def stored_arguments(self) -> State:
        return {"higher": self.higher, "centre": self.centre, "scale": self.scale}
