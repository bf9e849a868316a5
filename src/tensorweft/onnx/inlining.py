"""Spells out a model's own functions.

ONNX's inliner does the work, but it forgets the defaults of a function's attributes, and passes over a function that
names another version of an operator set than the model does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, ModelProto, NodeProto, defs, inliner


def without_functions(model: ModelProto) -> ModelProto:
    """`model` is left as it is. No function may call itself."""
    if not model.functions:
        return model
    copy = ModelProto()
    copy.CopyFrom(model)
    for function in copy.functions:
        _adopt_versions(function, copy)
    # Callers first: only once they are spelled out is it known which attributes they hand on.
    while any(function.attribute_proto for function in copy.functions):
        _fill_in_defaults(copy)
        called = {(node.domain, node.op_type) for function in copy.functions for node in _nodes(function.node)}
        outermost = {(function.domain, function.name) for function in copy.functions} - called
        copy, before = inliner.inline_selected_functions(copy, list(outermost)), len(copy.functions)
        if len(copy.functions) == before:
            break
    return inliner.inline_local_functions(copy)


def _nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph.node)


def _fill_in_defaults(model: ModelProto) -> None:
    defaults = {(entry.domain, entry.name, entry.overload): entry.attribute_proto for entry in model.functions}
    for node in _nodes(model.graph.node):
        given = {attribute.name for attribute in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(default for default in own if default.name not in given)


def _adopt_versions(function: FunctionProto, model: ModelProto) -> None:
    """Give `function` the model's version of each operator set in which that changes none of its operators.

    A set that only the function names becomes the model's.
    """
    versions = {opset.domain or "ai.onnx": opset.version for opset in model.opset_import}
    for opset in function.opset_import:
        wanted = versions.get(opset.domain or "ai.onnx")
        if wanted is None:
            model.opset_import.append(opset)
            continue
        used = {node.op_type for node in _nodes(function.node) if node.domain == opset.domain}
        if all(_revision(name, opset.domain, wanted) == _revision(name, opset.domain, opset.version) for name in used):
            opset.version = wanted


def _revision(name: str, domain: str, opset: int) -> int | None:
    return defs.get_schema(name, opset, domain).since_version if defs.has(name, opset, domain) else None
