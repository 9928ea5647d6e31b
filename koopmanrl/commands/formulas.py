"""Sums of a dictionary's features as formulas in the original units, in plain text and in LaTeX."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.polynomials import centre_and_scale, expansion

_ROUNDING = 1e-13  # a term this much smaller than the largest is zero
_DIGITS = 5
_LINE_WIDTH, _LATEX_WIDTH = 105, 70  # characters of plain text
_GREEK = "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega"
_LATEX_WORDS = {"\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde"}


class Symbol(NamedTuple):
    text: str
    latex: str
    bump: bool = False  # it holds a Gaussian

    def times(self, other: Symbol) -> Symbol:
        text, latex = "*".join(filter(None, (self.text, other.text))), f"{self.latex} {other.latex}".strip()
        return Symbol(text, latex, self.bump or other.bump)


ONE = Symbol("", "")


def variable(name: str) -> Symbol:
    """Any name as one symbol: what could be read as an operator or as markup is quoted."""
    name = "".join(c if c.isprintable() else " " for c in name)
    if match := re.fullmatch(rf"([A-Za-z]|{_GREEK})(\d*)(\[t-\d+\])?", name):
        letter, number, delay = match.groups("")
        return Symbol(name, "\\" * (len(letter) > 1) + letter + (number and f"_{{{number}}}") + delay)
    escaped = (rf"\{_LATEX_WORDS[c]}{{}}" if c in _LATEX_WORDS else "\\" * (c in "#$%&_{}") + c for c in name)
    plain = re.fullmatch(r"[^\W\d]\w*(\[t-\d+\])?", name)
    return Symbol(name if plain else f'"{name}"', rf"\text{{{''.join(escaped)}}}")


def _number(value: float, digits: int) -> Symbol:
    text = f"{value:.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    return Symbol(text, rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else text)


def _shifted(symbol: Symbol, centre: float) -> Symbol:
    if not centre:
        return symbol
    sign, size = "-" if centre > 0 else "+", _number(abs(centre), 8)
    return Symbol(f"({symbol.text} {sign} {size.text})", f"({symbol.latex} {sign} {size.latex})")


def _power(symbol: Symbol, power: int) -> Symbol:
    return symbol if power == 1 else Symbol(f"{symbol.text}^{power}", f"{symbol.latex}^{{{power}}}")


def _monomials(part: Monomials, variables: Sequence[Symbol]) -> Iterator[Symbol]:
    for powers in part.exponents(len(variables)):
        symbol = ONE
        for i in np.flatnonzero(powers).tolist():
            symbol = symbol.times(_power(variables[i], powers[i]))
        yield symbol


def _waves(part: Fourier, variables: Sequence[Symbol]) -> Iterator[Symbol]:
    centre, scale = centre_and_scale(part, len(variables))
    for function in ("sin", "cos"):
        for k in range(1, part.order + 1):
            for symbol, middle, rate in zip(variables, centre, k / scale, strict=True):
                angle = (ONE if rate == 1 else _number(rate, 8)).times(_shifted(symbol, middle))
                yield Symbol(f"{function}({angle.text})", rf"\{function}({angle.latex})")


@dataclass(frozen=True)
class Basis:
    """Features fit for print, such that dictionary(x) = change·features(x)."""

    symbols: list[Symbol]
    change: Array
    values: Array  # (samples, features): the features at typical points
    bumps: list[tuple[Symbol, Array, Array]]  # each Gaussian with its centre (n,) and widths (n,)

    @classmethod
    def of(
        cls, dictionary: Dictionary, names: Sequence[str], sample: Array, letter: str, centred: bool = False
    ) -> Basis:
        """Monomials are of x itself or, if `centred`, of x − centre. Gaussians are named by `letter` and a number."""
        import scipy.linalg

        n, variables = len(names), [variable(name) for name in names]
        symbols: list[Symbol] = []
        bumps: list[tuple[Symbol, Array, Array]] = []
        changes, values = [], []
        for part in dictionary.split():
            centre, scale = centre_and_scale(part, n)
            change, shown = np.eye(part.size(n)), part
            if isinstance(part, Monomials):
                origin = np.where(centred & (np.abs(centre) > 1e-6 * scale), centre, 0.0)
                change = expansion(Monomials(part.order, centre=centre - origin, scale=scale), n)
                shown = Monomials(part.order, centre=origin)
                symbols += _monomials(part, list(map(_shifted, variables, origin)))
            elif isinstance(part, Fourier):
                symbols += _waves(part, variables)
            else:
                assert isinstance(part, Gaussians) and part.centres is not None and part.width is not None
                for middle, width in zip(part.centres, np.broadcast_to(part.width, part.count), strict=True):
                    number = len(bumps) + 1
                    symbols.append(Symbol(f"{letter}_{number}", f"{letter}_{{{number}}}", bump=True))
                    bumps.append((symbols[-1], centre + scale * middle, scale * width))
            changes.append(change)
            values.append(shown(sample))
        return cls(symbols, scipy.linalg.block_diag(*changes), np.hstack(values), bumps)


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
            number, name = getattr(_number(abs(coefficient), self.digits), form), getattr(symbol, form)
            product = (
                name
                if number == "1" and name
                else (" " if form == "text" else r"\,").join(filter(None, (number, name)))
            )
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


def root_mean_square(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))


def typeset(formulas: Sequence[Formula], latex: bool) -> str:
    """The formulas as text, then in LaTeX if asked, and what they leave out."""
    lines = [formula.text() for formula in formulas]
    if latex:
        lines += ["", r"\begin{align*}", " \\\\\n".join(formula.latex() for formula in formulas), r"\end{align*}"]
    hidden, folded = sum(formula.hidden for formula in formulas), any(formula.folded for formula in formulas)
    if hidden or folded:
        what = [f"{hidden} small term{'s' * (hidden > 1)}"] * (hidden > 0) + ["the Gaussians"] * folded
        lines.append(f"  (--all_terms also writes out {' and '.join(what)})")
    return "\n".join(lines)


def define_bumps(basis: Basis, names: Sequence[str]) -> Iterator[str]:
    for symbol, centre, widths in basis.bumps:
        parts = zip(map(variable, names), centre, widths, strict=True)
        squares = " + ".join(f"({_shifted(name, middle).text}/{width:.8g})^2" for name, middle, width in parts)
        yield f"  {symbol.text} = exp(-({squares})/2)"
