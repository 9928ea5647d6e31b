"""Sums of a dictionary's features as formulas in the original units, in plain text and in LaTeX, and spectra."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, number
from koopmanrl.runs.display import table

_ROUNDING = 1e-13  # a term this much smaller than the largest is zero
_DIGITS = 5
_GAUSSIANS = "terms with Gaussians"
_MOST_TERMS = 120  # in the formulas of one section. Nobody reads more.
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
    folded: str  # words that stand for many terms

    def _signed(self, form: str) -> list[str]:
        pieces = []
        for coefficient, symbol in self.terms:
            size, name = getattr(number(abs(coefficient), self.digits), form), getattr(symbol, form)
            factors = [name] if size == "1" and name else filter(None, (size, name))
            product = (" " if form == "text" else r"\,").join(factors)
            pieces.append(f"{'-' if coefficient < 0 else '+'} {product}")
        if self.folded:
            words = f"[{self.folded}]"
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
        words = f"{folded.sum()} {_GAUSSIANS}" if folded.any() else ""
        return Formula(left, terms, digits, int((real & ~shown & ~folded).sum()), words)

    def too_long(self, formulas: Sequence[Formula]) -> bool:
        return not self.all_terms and sum(len(formula.terms) for formula in formulas) > _MOST_TERMS


def is_learnt(dictionary: Dictionary) -> bool:
    """Whether some of its features are a network's, which have no formula worth reading."""
    return "Learnt" in repr(dictionary)


def typeset(formulas: Sequence[Formula], latex: bool) -> str:
    """The formulas as text, then in LaTeX if asked, and what they leave out."""
    lines = [formula.text() for formula in formulas]
    if latex:
        lines += ["", r"\begin{align*}", " \\\\\n".join(formula.latex() for formula in formulas), r"\end{align*}"]
    hidden = sum(formula.hidden for formula in formulas)
    folded = any(formula.folded.endswith(_GAUSSIANS) for formula in formulas)
    if hidden or folded:
        what = [f"{hidden} small term{'s' if hidden > 1 else ''}"] if hidden else []
        what += ["the Gaussians"] if folded else []
        lines.append(f"  (--all_terms also writes out {' and '.join(what)})")
    return "\n".join(lines)


def eigenvalue_table(values: Array, dt: float | None, most: int | None, generator: bool = False) -> str:
    """The slowest to decay first, with a conjugate pair on one row."""
    count, values = len(values), values.astype(complex)[values.imag >= 0]
    shown = values[np.argsort(-(values.real if generator else np.abs(values)), kind="stable")][:most]
    columns = {"eigenvalue": list(map(_complex, shown))}
    if not generator:
        columns["modulus"] = [f"{abs(value):.6g}" for value in shown]
    if not generator and dt is not None and dt != 1:
        columns["rate, log(eigenvalue)/dt"] = [_complex(np.log(value) / dt) if value else "-inf" for value in shown]
    rest = count - len(shown) - int((shown.imag > 0).sum())
    return table(list(columns), zip(*columns.values(), strict=True)) + (f"\n(and {rest} more)" if rest else "")


def _complex(value: complex) -> str:
    real = round(value.real, 12) + 0.0  # the constant feature's rate is zero, not rounding
    return f"{real:.6g}" + (f" +/- {value.imag:.6g}i" if value.imag else "")
