"""Sums of a dictionary's features as formulas in the original units, in plain text and in LaTeX."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, number

_ROUNDING = 1e-13  # a term this much smaller than the largest is zero
_DIGITS = 5
_LINE_WIDTH, _LATEX_WIDTH = 105, 70  # characters of plain text


@dataclass(frozen=True)
class Basis:
    """Features fit for print, such that dictionary(x) = change·features(x)."""

    symbols: list[Symbol]
    change: Array
    values: Array  # (samples, features): the features at typical points
    definitions: list[str]  # lines that write out the Gaussians

    @classmethod
    def of(
        cls, dictionary: Dictionary, names: Sequence[str], sample: Array, letter: str, centred: bool = False
    ) -> Basis:
        """Monomials are of x itself or, if `centred`, of x − centre. Gaussians are named by `letter` and a number."""
        import scipy.linalg

        spare = (Symbol(f"{letter}_{index}", f"{letter}_{{{index}}}", bump=True) for index in count(1))
        parts = [part.for_print(names, spare, centred) for part in dictionary.joined_parts()]
        changes = [np.eye(len(part.symbols)) if part.change is None else part.change for part in parts]
        return cls(
            [symbol for part in parts for symbol in part.symbols],
            scipy.linalg.block_diag(*changes),
            np.hstack([part.features(sample) for part in parts]),
            [f"  {line}" for part in parts for line in part.definitions],
        )


@dataclass(frozen=True)
class Formula:
    left: Symbol
    terms: list[tuple[float, Symbol]]
    digits: int
    hidden: int  # small terms that are left out
    folded: int  # terms with Gaussians, written as one

    def _signed(self, form: str) -> list[str]:
        pieces = []
        for coefficient, symbol in self.terms:
            size, name = getattr(number(abs(coefficient), self.digits), form), getattr(symbol, form)
            factors = [name] if size == "1" and name else filter(None, (size, name))
            product = (" " if form == "text" else r"\,").join(factors)
            pieces.append(f"{'-' if coefficient < 0 else '+'} {product}")
        if self.folded:
            words = f"[{self.folded} terms with Gaussians]"
            pieces.append(f"+ {words}" if form == "text" else rf"+ \text{{{words}}}")
        first, *rest = pieces or ["+ 0"]
        return [first.removeprefix("+ ").replace("- ", "-", first.startswith("-")), *rest]

    def _lines(self, form: str, width: int) -> list[str]:
        lines: list[list[str]] = []
        used = width
        for plain, piece in zip(self._signed("text"), self._signed(form), strict=True):
            if used + len(plain) >= width:
                lines.append([])
                used = 0
            lines[-1].append(piece)
            used += len(plain) + 1
        return [" ".join(line) for line in lines]

    def text(self) -> str:
        return f"  {self.left.text} = " + "\n      ".join(self._lines("text", _LINE_WIDTH - len(self.left.text)))

    def latex(self) -> str:
        return f"  {self.left.latex} &= " + " \\\\\n    &\\quad ".join(self._lines("latex", _LATEX_WIDTH))


@dataclass(frozen=True)
class Style:
    threshold: float  # terms are shown from this share of the formula's typical size
    digits: int | None
    all_terms: bool

    def formula(
        self, left: Symbol, coefficients: Array, symbols: Sequence[Symbol], rms: Array, typical: float
    ) -> Formula:
        """Σ coefficients·symbols, where `rms` is each symbol's typical size and `typical` that of the result."""
        sizes = np.abs(coefficients) * rms
        real = sizes > _ROUNDING * sizes.max()
        folded = real & np.array([symbol.bump and not self.all_terms for symbol in symbols])
        shown = real & ~folded & (self.all_terms | (sizes >= self.threshold * typical))
        # Terms that nearly cancel need more digits for their sum to be right.
        excess = np.log10(sizes.max() / typical) - 1 if typical > _ROUNDING * sizes.max() else 0
        digits = self.digits or min(15, _DIGITS + max(0, int(excess)))
        terms = [(float(coefficients[i]), symbols[i]) for i in np.flatnonzero(shown).tolist()]
        return Formula(left, terms, digits, int((real & ~shown & ~folded).sum()), int(folded.sum()))


def typeset(formulas: Sequence[Formula], latex: bool) -> str:
    """The formulas as text, then in LaTeX if asked, and what they leave out."""
    lines = [formula.text() for formula in formulas]
    if latex:
        lines += ["", r"\begin{align*}", " \\\\\n".join(formula.latex() for formula in formulas), r"\end{align*}"]
    hidden, folded = sum(formula.hidden for formula in formulas), any(formula.folded for formula in formulas)
    if hidden or folded:
        what = [f"{hidden} small term{'s' if hidden > 1 else ''}"] if hidden else []
        what += ["the Gaussians"] if folded else []
        lines.append(f"  (--all_terms also writes out {' and '.join(what)})")
    return "\n".join(lines)
