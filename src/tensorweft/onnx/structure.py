"""Holds a model to the limits on nodes and nesting, before its functions are inlined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import ModelProto, NodeProto

from tensorweft.graph import limits


class _Body:
    def __init__(self, nodes: Sequence[NodeProto]) -> None:
        self.nodes = nodes


def check_structure(model: ModelProto) -> None:
    functions = {(entry.domain, entry.name, entry.overload): _Body(entry.node) for entry in model.functions}

    def run_by(node: NodeProto) -> Iterator[_Body]:
        if functions and (called := functions.get((node.domain, node.op_type, node.overload))):
            yield called
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield _Body(attribute.g.node)
            yield from (_Body(graph.node) for graph in attribute.graphs)

    def contents(body: _Body) -> tuple[int, Iterator[_Body]]:
        return len(body.nodes), (inner for node in body.nodes for inner in run_by(node))

    limits.check_structure(_Body(model.graph.node), contents)
