"""The things that can be exported, each as named inputs and a function over graph nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweft.errors import ArgumentError, UnsupportedError
from tensorweft.graph import dtypes
from tensorweft.graph.node import Node
from tensorweft.onnx import elements, ports
from tensorweft.onnx.loading import ModelSource, load
from tensorweft.runtime.signature import Port, named_axes
from tensorweft.tensor import pending
from tensorweft.tensor.core import Tensor, node_of


@dataclass(frozen=True)
class Source:
    inputs: list[Port]
    build: Callable[[list[Node]], dict[str, Node]]
    example: dict[str, int] = field(default_factory=dict)  # sizes at which it is known to work


def from_onnx(model: ModelSource) -> Source:
    proto, graph, _ = load(model)
    declared = [value for value in proto.graph.input if value.name in graph.inputs]
    for value in (*declared, *proto.graph.output):
        info = ports.describe(value)
        if info.type.startswith(("seq", "optional", "tensor(string")):
            raise UnsupportedError(f"{info.name!r} is a {info.type}, but a web bundle takes and gives only numbers")
    inputs, stored_as = [], [value.type.tensor_type.elem_type for value in declared]
    for value, element in zip(declared, stored_as, strict=True):
        if not value.type.tensor_type.HasField("shape"):
            raise UnsupportedError(f"input {value.name!r} declares no shape, and a web bundle needs its rank")
        inputs.append(Port(value.name, elements.carrier(element), named_axes(value.name, ports.describe(value).shape)))

    def build(nodes: list[Node]) -> dict[str, Node]:
        fed = dict(zip([port.name for port in inputs], map(elements.typed, nodes, stored_as), strict=True))
        return _named(dict(zip(graph.outputs, graph.evaluate(fed, graph.outputs), strict=True)))

    return Source(inputs, build)


def from_function(
    function: Callable[..., Any], examples: Mapping[str, Any], axes: Mapping[str, Sequence[str | None]]
) -> Source:
    if unknown := axes.keys() - examples.keys():
        raise ArgumentError(f"axes names {', '.join(map(repr, unknown))}, for which inputs has no example")
    inputs, sizes = [], {}
    for name, example in examples.items():
        array = example if isinstance(example, Tensor) else np.asarray(example)
        shape = [int(size) for size in array.shape]
        names = axes.get(name, named_axes(name, [None] * len(shape)))
        if len(names) != len(shape):
            raise ArgumentError(f"input {name!r} has {len(shape)} axes, but axes lists {len(names)}")
        inputs.append(Port(name, dtypes.canonical(array.dtype), [a or n for a, n in zip(names, shape, strict=True)]))
        sizes |= {axis: size for axis, size in zip(names, shape, strict=True) if isinstance(axis, str)}

    def build(nodes: list[Node]) -> dict[str, Node]:
        outputs = _named(function(*map(Tensor, nodes)))
        pending.settle_captured(list(outputs.values()))
        return outputs

    return Source(inputs, build, sizes)


def _named(results: Any) -> dict[str, Node]:
    if hasattr(results, "_asdict"):
        results = results._asdict()
    elif isinstance(results, list | tuple):
        results = {f"output_{at}": result for at, result in enumerate(results)}
    elif not isinstance(results, Mapping):
        results = {"output": results}
    for name, result in results.items():
        if not isinstance(result, Tensor):
            raise ArgumentError(f"the result {name!r} must be a Tensor, not a {type(result).__name__}")
    return {str(name): node_of(result) for name, result in results.items()}
