"""An ONNX graph, written as arithmetic on batches of float64 rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partialmethod
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from koopmanrl.core.arrays import Array


@dataclass
class Graph:
    numbers: Iterator[int] = field(default_factory=count)  # for names, which a loop's body shares with its parent
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Rows:
        """Add a node. An input that is not `Rows` becomes a constant."""
        output = f"{operator}_{next(self.numbers)}"
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), [output], **attributes))
        return Rows(self, output)

    def _name(self, value: Any) -> str:
        if isinstance(value, Rows):
            return value.name
        name = f"constant_{next(self.numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def repeated(self, times: int, step: Callable[[Rows], Rows], first: Rows) -> Rows:
        """`step` applied so many times, as a loop. Its argument says which graph the body is written to."""
        body = Graph(self.numbers)
        turn, going, before = (f"loop_{next(self.numbers)}" for _ in range(3))
        after = step(Rows(body, before))
        inputs = [_typed(turn, TensorProto.INT64), _typed(going, TensorProto.BOOL), _typed(before, shape=None)]
        outputs = [_typed(body("Identity", Rows(body, going)).name, TensorProto.BOOL), _typed(after.name, shape=None)]
        return self("Loop", np.int64(times), np.True_, first, body=body.finished("body", inputs, outputs))

    def finished(self, name: str, inputs: list[Any], outputs: list[Any]) -> GraphProto:
        return helper.make_graph(self.nodes, name, inputs, outputs, self.constants)


def _typed(name: str, kind: int = TensorProto.DOUBLE, shape: tuple[int, ...] | None = ()) -> Any:
    return helper.make_tensor_value_info(name, kind, shape)


@dataclass(frozen=True)
class Rows:
    """A value (batch, columns) of a graph. The result of an operation belongs to its left side's graph."""

    graph: Graph
    name: str

    def apply(self, operator: str, *others: Any) -> Rows:
        return self.graph(operator, self, *(each if isinstance(each, Rows) else np.float64(each) for each in others))

    __add__ = partialmethod(apply, "Add")
    __sub__ = partialmethod(apply, "Sub")
    __mul__ = partialmethod(apply, "Mul")
    __truediv__ = partialmethod(apply, "Div")
    __matmul__ = partialmethod(apply, "MatMul")

    def __getitem__(self, columns: Any) -> Rows:
        return self.graph("Gather", self, np.array(columns, np.int64, ndmin=1), axis=1)

    def clip(self, low: Any, high: Any) -> Rows:
        return self.apply("Max", low).apply("Min", high)

    def affine(self, matrix: Array) -> Rows:
        """matrix·(1, row), for each row."""
        return self @ matrix[:, 1:].T + matrix[:, 0]

    def beside(self, *others: Rows) -> Rows:
        return self.graph("Concat", self, *others, axis=1)

    def least(self) -> Rows:
        """The index (batch,) of each row's least entry."""
        return self.graph("ArgMin", self, axis=1, keepdims=0)
