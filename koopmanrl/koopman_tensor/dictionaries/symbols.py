"""Pieces of a formula, in plain text and in LaTeX."""

from __future__ import annotations

import re
from typing import NamedTuple

_GREEK = "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega"
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)


class Symbol(NamedTuple):
    text: str
    latex: str
    bump: bool = False  # it holds a Gaussian

    def times(self, other: Symbol) -> Symbol:
        text = "*".join(filter(None, (self.text, other.text)))
        return Symbol(text, f"{self.latex} {other.latex}".strip(), self.bump or other.bump)


ONE = Symbol("", "")


def variable(name: str) -> Symbol:
    """Any name as one symbol: what could be read as an operator or as markup is quoted."""
    name = "".join(c if c.isprintable() else " " for c in name)
    if match := re.fullmatch(rf"([A-Za-z]|{_GREEK})(\d*)(\[t-\d+\])?", name):
        letter, index, delay = match.groups("")
        letter = letter if len(letter) == 1 else "\\" + letter
        return Symbol(name, letter + (index and f"_{{{index}}}") + delay)
    plain = re.fullmatch(r"[^\W\d]\w*(\[(t-)?\d+\])?", name)
    return Symbol(name if plain else f'"{name}"', rf"\text{{{name.translate(_LATEX_ESCAPES)}}}")


def number(value: float, digits: int = 8) -> Symbol:
    text = f"{value:.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    return Symbol(text, rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else text)


def shifted(symbol: Symbol, centre: float, digits: int = 8) -> Symbol:
    if not centre:
        return symbol
    sign = "-" if centre > 0 else "+"
    size = number(abs(centre), digits)
    return Symbol(f"({symbol.text} {sign} {size.text})", f"({symbol.latex} {sign} {size.latex})")


def power(symbol: Symbol, exponent: int) -> Symbol:
    return symbol if exponent == 1 else Symbol(f"{symbol.text}^{exponent}", f"{symbol.latex}^{{{exponent}}}")
