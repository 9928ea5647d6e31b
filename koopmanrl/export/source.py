"""A C file in the making."""

import re
import textwrap
from collections import Counter
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array

# The pieces that are plain functions, each after those that it calls.
_HELPERS = (
    *("dot", "add_times", "clip", "nearest_turn", "shift", "affine", "affine_back"),
    *("monomials", "monomials_back", "fourier", "fourier_back"),
    *("gaussians", "gaussians_back", "hardswish", "hardswish_back", "minimise_quadratic", "cholesky"),
    "greatest",
)


def piece(name: str) -> str:
    return (files("koopmanrl.export") / "c" / name).read_text(encoding="utf-8")


def quoted(text: str) -> str:
    """A user's text as a string literal, which is safe in a comment too: nothing in it ends one, or is a trigraph."""

    def escaped(character: str) -> str:
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="backslashreplace"))

    visible = "".join(c if c.isprintable() and c not in '"\\' else escaped(c) for c in text)
    return '"' + re.sub(r"(?<=\*)/|/(?=\*)|(?<=\?)\?", lambda match: escaped(match[0]), visible) + '"'


class Source:
    """Functions take the state as `c`. All their working arrays are in it, so the stack stays small.

    A name that is taken gets a number, so generated code uses the name that it is given back. A hand-written piece
    has fixed names, which `define`, `constants` and `fields` provide.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype  # of what is written as a double
        self._bytes = {"double": dtype.itemsize, "int": 4}
        self.numbers = 0  # of the constants
        self._parts: list[str] = []
        self._fields: dict[str, list[str]] = {"double": [], "int": []}  # in this order, nothing is padded
        self._names: Counter[str] = Counter()
        self._field_bytes = 0
        self.constant_bytes = 0

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def include(self, *pieces: str) -> None:
        self._parts += (piece(name).strip() for name in pieces)

    def define(self, **macros: float) -> None:
        self._parts.append("\n".join(f"#define {name} {_number(value)}" for name, value in macros.items()))

    def constant(self, name: str, values: ArrayLike) -> str:
        """A flat array. C has no empty ones."""
        name = self._unique(name)
        array = np.ravel(values)
        kind = "int" if array.dtype.kind in "iu" else "double"
        numbers = array.tolist() or [0]
        body = textwrap.fill(", ".join(map(_number, numbers)), 116, break_on_hyphens=False)
        self._parts.append(f"static const {kind} {name}[] = {{\n{textwrap.indent(body, '    ')}\n}};")
        self.constant_bytes += self._bytes[kind] * len(numbers)
        self.numbers += len(numbers)
        return name

    def constants(self, **arrays: ArrayLike) -> None:
        for name, values in arrays.items():
            self.constant(name, values)

    def field(self, name: str, size: int, kind: str = "double") -> str:
        name = self._unique(name)
        self._fields[kind].append(f"    {kind} {name}[{size}];")
        self._field_bytes += self._bytes[kind] * size
        return f"c->{name}"

    def fields(self, kind: str, /, **sizes: int) -> None:
        for name, size in sizes.items():
            self.field(name, size, kind)

    def function(self, name: str, parameters: str, *lines: str) -> str:
        name = self._unique(name)
        body = "\n".join(lines)
        unused = [
            f"(void){each};\n" for each in re.findall(r"\*(\w+)", parameters) if not re.search(rf"\b{each}\b", body)
        ]
        self._parts.append(
            f"static void {name}({parameters})\n{{\n{textwrap.indent(''.join(unused) + body, '    ')}\n}}"
        )
        return name

    def layer(self, name: str, weights: Array, bias: Array | float = 0.0) -> str:
        """The first arguments of `affine`."""
        rows, columns = weights.shape
        return f"{rows}, {columns}, {self.constant(name, np.c_[weights, np.zeros(rows) + bias])}"

    @property
    def declarations(self) -> str:
        return "\n".join(self._fields["double"] + self._fields["int"])

    @property
    def state_bytes(self) -> int:
        return self._field_bytes + -self._field_bytes % self._bytes["double"]

    def text(self) -> str:
        """With just the helpers that are called, since an unused one is a warning."""
        parts = list(self._parts)
        for name in reversed(_HELPERS):
            if any(re.search(rf"\b{name}\(", part) for part in parts if not part.startswith("static const")):
                parts.insert(0, piece(f"{name}.c").strip())
        return "\n\n".join(['#include "controller.h"', "#include <math.h>\n#include <string.h>", *parts]) + "\n"


def each(size: int, statement: str) -> str:
    return f"for (int i = 0; i < {size}; i++) {statement}"


def _number(value: float) -> str:
    return str(value).replace("inf", "HUGE_VAL")
