"""Sums of a dictionary's features as formulas in the original units, in plain text and in LaTeX, and spectra."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy.linalg

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, number
from koopmanrl.runs.display import table

_ROUNDING = 1e-13  # a term this much smaller than the largest is zero
DIGITS = 5
_GAUSSIANS = "terms with Gaussians"
_MOST_TERMS = 120  # in the formulas of one section. Nobody reads more.
_LINE_WIDTH = 105
_LATEX_WIDTH = 70  # in characters of the plain text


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
    folded: str  # words that stand for many terms
    hidden: int = 0  # small terms that are left out

    @classmethod
    def of(
        cls,
        left: Symbol,
        coefficients: Array,
        symbols: Sequence[Symbol],
        rms: Array,
        typical: float,
        settings: ExplainSettings,
    ) -> Formula:
        """Σ coefficients·symbols, where `rms` is each symbol's typical size and `typical` that of the result."""
        sizes = np.abs(coefficients) * rms
        rounding = _ROUNDING * sizes.max()
        terms = []
        gaussians = hidden = 0
        for coefficient, symbol, size in zip(coefficients, symbols, sizes, strict=True):
            if size <= rounding:
                continue
            if settings.all_terms or (not symbol.bump and size >= (settings.threshold or 0) * typical):
                terms.append((coefficient, symbol))
            elif symbol.bump:
                gaussians += 1
            else:
                hidden += 1
        # Terms that nearly cancel need more digits for their sum to be right.
        excess = np.log10(sizes.max() / typical) - 1 if typical > rounding else 0
        digits = settings.digits or min(15, DIGITS + max(0, int(excess)))
        return cls(left, terms, digits, f"{gaussians} {_GAUSSIANS}" if gaussians else "", hidden)

    def _signed(self, form: str) -> list[str]:
        """Each term with its sign, in the `form` "text" or "latex"."""
        pieces = []
        for coefficient, symbol in self.terms:
            size = getattr(number(abs(coefficient), self.digits), form)
            name = getattr(symbol, form)
            factors = [name] if size == "1" and name else filter(None, (size, name))
            product = (" " if form == "text" else r"\,").join(factors)
            pieces.append(f"{'-' if coefficient < 0 else '+'} {product}")
        if self.folded:
            pieces.append(f"+ [{self.folded}]" if form == "text" else rf"+ \text{{[{self.folded}]}}")
        first, *rest = pieces or ["+ 0"]
        return [first[2:] if first[0] == "+" else f"-{first[2:]}", *rest]

    def _lines(self, form: str, width: int) -> list[str]:
        lines = []
        used = width
        for plain, piece in zip(self._signed("text"), self._signed(form), strict=True):
            if used + len(plain) >= width:
                lines.append(piece)
                used = 0
            else:
                lines[-1] += f" {piece}"
            used += len(plain) + 1
        return lines

    def text(self) -> str:
        return f"  {self.left.text} = " + "\n      ".join(self._lines("text", _LINE_WIDTH - len(self.left.text)))

    def latex(self) -> str:
        return f"  {self.left.latex} &= " + " \\\\\n    &\\quad ".join(self._lines("latex", _LATEX_WIDTH))


def too_long(formulas: Sequence[Formula]) -> bool:
    return sum(len(formula.terms) for formula in formulas) > _MOST_TERMS


def is_learnt(dictionary: Dictionary) -> bool:
    """Whether some of its features are a network's, which have no formula worth reading."""
    return any(name in repr(dictionary) for name in ("Learnt", "Sigmoids"))


def typeset(formulas: Sequence[Formula], latex: bool) -> str:
    """The formulas as text, then in LaTeX if asked, and what they leave out."""
    lines = [formula.text() for formula in formulas]
    if latex:
        lines += ["", r"\begin{align*}", " \\\\\n".join(formula.latex() for formula in formulas), r"\end{align*}"]
    left_out = []
    if hidden := sum(formula.hidden for formula in formulas):
        left_out.append(f"{hidden} small term{'s' if hidden > 1 else ''}")
    if any(formula.folded.endswith(_GAUSSIANS) for formula in formulas):
        left_out.append("the Gaussians")
    if left_out:
        lines.append(f"  (--all_terms also writes out {' and '.join(left_out)})")
    return "\n".join(lines)


def eigenvalue_table(
    values: Array, dt: float | None, most: int | None, generator: bool = False, residuals: Array | None = None
) -> str:
    """The slowest to decay first, with a conjugate pair on one row."""
    order = np.argsort(-(values.real if generator else np.abs(values)), kind="stable")
    rows = order[values.imag[order] >= 0][:most]
    shown = values.astype(complex)[rows]
    columns = {"eigenvalue": list(map(_complex, shown))}
    if not generator:
        columns["modulus"] = [f"{abs(value):.6g}" for value in shown]
        if dt not in (None, 1):
            columns["rate, log(eigenvalue)/dt"] = [_complex(np.log(value) / dt) if value else "-inf" for value in shown]
    if residuals is not None:
        columns["residual"] = [f"{residual:.2g}" for residual in residuals[rows]]
    rest = len(values) - len(shown) - np.count_nonzero(np.imag(shown))
    return table(list(columns), zip(*columns.values(), strict=True)) + (f"\n(and {rest} more)" if rest else "")


def _complex(value: complex) -> str:
    real = round(value.real, 12) + 0.0  # the constant feature's rate is zero, not rounding
    return f"{real:.6g}" + (f" +/- {value.imag:.6g}i" if value.imag else "")
