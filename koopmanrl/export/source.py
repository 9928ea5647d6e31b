"""A C file in the making."""

import re
import textwrap
from collections import Counter
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array

_BYTES = {"double": 8, "int": 4}
# The pieces that are plain functions, each after those that it calls.
_HELPERS = (
    *("dot", "add_times", "clip", "nearest_turn", "affine", "affine_back"),
    *("monomials", "monomials_back", "fourier", "fourier_back"),
    *("gaussians", "gaussians_back", "hardswish", "hardswish_back", "minimise_quadratic", "cholesky"),
)


def piece(name: str) -> str:
    return (files("koopmanrl.export") / "c" / name).read_text(encoding="utf-8")


def number(value: float) -> str:
    return repr(float(value)).replace("inf", "HUGE_VAL")


def quoted(text: str) -> str:
    """A user's text as a string literal, which is safe in a comment too: nothing in it ends one, or is a trigraph."""

    def escaped(character: str) -> str:
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="backslashreplace"))

    visible = "".join(c if c.isprintable() and c not in '"\\' else escaped(c) for c in text)
    return '"' + re.sub(r"(?<=\*)/|/(?=\*)|(?<=\?)\?", lambda match: escaped(match[0]), visible) + '"'


class Source:
    """Functions take the state as `c`. All their working arrays are in it, so the stack stays small."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._fields: dict[str, list[tuple[str, int]]] = {"double": [], "int": []}
        self._names: Counter[str] = Counter()
        self.constant_bytes = 0

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def add(self, code: str) -> None:
        self._parts.append(code.strip("\n"))

    def constant(self, name: str, values: ArrayLike) -> str:
        """A flat array. C has no empty ones."""
        array, name = np.ravel(values), self._unique(name)
        kind, spell = ("int", str) if array.dtype.kind in "iu" else ("double", number)
        body = textwrap.fill(", ".join(map(spell, array.tolist() or [0])), 116, break_on_hyphens=False)
        self.add(f"static const {kind} {name}[] = {{\n{textwrap.indent(body, '    ')}\n}};")
        self.constant_bytes += _BYTES[kind] * max(1, len(array))
        return name

    def field(self, name: str, size: int, kind: str = "double") -> str:
        self._fields[kind].append((name := self._unique(name), max(1, size)))
        return f"c->{name}"

    def function(self, name: str, parameters: str, *lines: str) -> str:
        name, body = self._unique(name), "\n".join(filter(None, lines))
        unused = "".join(
            f"(void){each};\n"
            for each in ("c", *re.findall(r"\*(\w+)", parameters))
            if not re.search(rf"\b{each}\b", body)
        )
        signature = ", ".join(filter(None, ("controller *c", parameters)))
        self.add(f"static void {name}({signature})\n{{\n{textwrap.indent(unused + body, '    ')}\n}}")
        return name

    def layer(self, name: str, weights: Array, bias: Array | float = 0.0) -> str:
        """The first arguments of `affine`."""
        matrix = np.c_[weights, np.zeros(len(weights)) + bias].astype(np.float64)
        return f"{weights.shape[0]}, {weights.shape[1]}, {self.constant(name, matrix)}"

    @property
    def fields(self) -> str:
        return "\n".join(
            f"    {kind} {name}[{size}];" for kind, fields in self._fields.items() for name, size in fields
        )

    @property
    def state_bytes(self) -> int:
        total = sum(_BYTES[kind] * size for kind, fields in self._fields.items() for _, size in fields)
        return total + -total % _BYTES["double"]

    def text(self) -> str:
        """With just the helpers that are called, since an unused one is a warning."""
        parts = list(self._parts)
        for name in reversed(_HELPERS):
            if any(re.search(rf"\b{name}\(", part) for part in parts if not part.startswith("static const")):
                parts.insert(0, piece(f"{name}.c").strip())
        return "\n\n".join(['#include "controller.h"', "#include <math.h>\n#include <string.h>", *parts]) + "\n"


def each(size: int, statement: str) -> str:
    return f"for (int i = 0; i < {size}; i++) {statement}"


def cleared(array: str) -> str:
    return f"memset({array}, 0, sizeof {array});"
