"""Features of discrete actions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array, as_floats
from koopmanrl.core.errors import InputError
from koopmanrl.data.actions import OneHot
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Printed
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, variable


class Indicators(Dictionary):
    """For each variable, a feature for each whole number from `low` to `high`: 1 at that number, and 0 at the others.

    As a tensor's action dictionary it gives one Koopman operator for each discrete action. With several variables,
    their operators add up. A bound is one number, or one for each variable.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low = as_floats("low", low)
        self.high = as_floats("high", high)
        if not all((bound == np.round(bound)).all() for bound in (self.low, self.high)) or np.any(
            self.low >= self.high
        ):
            raise InputError(f"low and high must be whole numbers with low < high, not {low!r} and {high!r}.")

    def _coding(self, n: int) -> OneHot:
        if {self.low.size, self.high.size} - {1, n}:
            raise InputError(f"Indicators has bounds for {self.low.size} variables, but the data has {n}.")
        return OneHot(np.full(n, self.low), np.full(n, self.high))

    def size(self, n: int) -> int:
        return self._coding(n).size

    def __call__(self, x: ArrayLike) -> Array:
        x = np.asarray(x)
        coding = self._coding(x.shape[-1])
        if (strays := x != np.round(x).clip(self.low, self.high)).any():
            raise InputError(
                f"the options are whole numbers from {self.low.tolist()} to {self.high.tolist()}, not {x[strays][0]:g}."
            )
        return coding(x)

    def for_print(self, variables: Sequence[str], spare: Iterator[Symbol], centred: bool) -> Printed:
        coding = self._coding(len(variables))
        symbols = [
            Symbol(f"[{name.text} = {option}]", f"[{name.latex} = {option}]")
            for name, low, high in zip(map(variable, variables), coding.low, coding.high, strict=True)
            for option in range(int(low), int(high) + 1)
        ]
        return Printed(symbols, self)
