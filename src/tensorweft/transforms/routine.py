"""The bodies of branches and loops: traced once, then run from a host step on values that stay on the device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorweft.graph.node import Node
from tensorweft.graph.sym import Sym
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.function import Function
from tensorweft.runtime.tracing import Axes, HostResult, Tracer
from tensorweft.tensor.core import Tensor, node_of

Varying: TypeAlias = tuple[bool, ...]


class Bundle(NamedTuple):
    """Tensors, and a note on how they belong together that may decide what is traced."""

    tensors: Sequence[Tensor]
    layout: Any = None  # hashable


class Computed(NamedTuple):
    """The value of a `Bundle` in one run, with the axes whose sizes may differ in another."""

    arrays: list[Array]
    varying: list[Varying]
    layout: Any = None  # hashable


def varying_axes(tensors: Sequence[Tensor]) -> list[Varying]:
    return [tuple(isinstance(size, Sym) for size in tensor.shape) for tensor in tensors]


def _named(varying: Sequence[Varying]) -> list[Axes]:
    return [[f"{at}:{axis}" if varies else None for axis, varies in enumerate(row)] for at, row in enumerate(varying)]


def _is_symbolic(setting: object) -> bool:
    return any(map(_is_symbolic, setting)) if type(setting) is tuple else isinstance(setting, Sym)


def _is_constant(node: Node) -> bool:
    waiting, seen = [node], {node}
    while waiting:
        node = waiting.pop()
        if node.op == "input" or _is_symbolic((node.shape, *node.attrs.values())):
            return False
        waiting += set(node.inputs) - seen
        seen.update(node.inputs)
    return True


class Captures:
    """Tensors of the enclosing trace that a body reads. Constants, such as weights, stay constants inside it."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._constants = [tensor if _is_constant(node_of(tensor)) else None for tensor in tensors]
        self.passed = [tensor for tensor, kept in zip(tensors, self._constants, strict=True) if kept is None]

    def inside(self, passed: Sequence[Tensor]) -> list[Tensor]:
        remaining = iter(passed)
        return [next(remaining) if kept is None else kept for kept in self._constants]


class Routine:
    """`body` as a function of computed values. An axis counts as fixed until it is seen with a second size."""

    def __init__(self, body: Callable[[Bundle], Bundle], tracer: Tracer) -> None:
        self._body = body
        self._options = tracer.options
        self._functions: dict[Hashable, tuple[list[tuple[int | None, ...]], Function[Computed]]] = {}

    def __call__(self, given: Computed) -> Computed:
        key = (given.layout, *[len(array.shape) for array in given.arrays])
        known, function = self._functions.get(key, (None, None))
        if known is None:
            rows = zip(given.arrays, given.varying, strict=True)
            known = [
                tuple(None if v else size for size, v in zip(array.shape, row, strict=True)) for array, row in rows
            ]
        fixed = [
            tuple(size if size == before else None for size, before in zip(array.shape, row, strict=True))
            for array, row in zip(given.arrays, known, strict=True)
        ]
        if function is None or fixed != known:
            function = self._function(given.layout, [tuple(size is None for size in row) for row in fixed])
            self._functions[key] = fixed, function
        arrays, described, _ = function(given.arrays)
        return described._replace(arrays=arrays)

    def _function(self, layout: Hashable, varying: list[Varying]) -> Function[Computed]:
        def build(nodes: list[Node]) -> tuple[list[Node], Computed]:
            tensors, result_layout = self._body(Bundle([Tensor(node) for node in nodes], layout))
            return [node_of(tensor) for tensor in tensors], Computed([], varying_axes(tensors), result_layout)

        return Function(build, _named(varying), self._options)


def steer(tracer: Tracer, name: str, control: Callable[[Computed], Computed], inputs: Sequence[Tensor]) -> Bundle:
    """Add a step to the trace in which `control` runs routines. The trace holds while their layout stays the same."""
    varying = varying_axes(inputs)
    traced_layout: list[Hashable] = []
    axes: list[Axes] = []

    def step(arrays: list[Array]) -> HostResult:
        result = control(Computed(arrays, varying))
        if not traced_layout:
            traced_layout.append(result.layout)
            axes.extend(_named(result.varying))
        return HostResult(result.arrays, [int(result.layout == traced_layout[0])])

    results, [same_layout] = tracer.host_step(name, step, [node_of(tensor) for tensor in inputs], axes)
    int(same_layout)  # records the guard
    return Bundle([Tensor(node) for node in results], traced_layout[0])
