"""Binds each node of a model to its operator, in one pass."""

from __future__ import annotations

import functools
import graphlib
import inspect
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, helper

from tensorweft.errors import Error, ModelError, UnsupportedError
from tensorweft.models.interface import RANDOM_STATE
from tensorweft.onnx import operators, registry  # noqa: F401  (importing the operators registers them)
from tensorweft.onnx.contracts import Contract
from tensorweft.onnx.functions import Expansion, function_schema
from tensorweft.onnx.graph import Graph, Step
from tensorweft.onnx.weights import Weight, WeightReader
from tensorweft.runtime.boundary import BAD_VALUE, MALFORMED, note_place

_NUMBER_LISTS = {AttributeProto.INTS: ("ints", np.int64), AttributeProto.FLOATS: ("floats", np.float32)}
_LITERAL_TYPES = {*_NUMBER_LISTS, *(getattr(AttributeProto, name) for name in ("INT", "FLOAT", "STRING", "STRINGS"))}
_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def bind(model: ModelProto, weights: WeightReader) -> Graph:
    return _Binder(model.opset_import, weights).whole(model.graph)


class _Binder:
    def __init__(self, opsets: Iterable[OperatorSetIdProto], weights: WeightReader) -> None:
        self._opsets = {_domain(opset.domain): opset.version for opset in opsets}
        if any(abs(version) >= 2**31 for version in self._opsets.values()):
            raise ModelError(f"the model has impossible versions of its operator sets: {self._opsets}")
        self._reader = weights
        self._unsupported: Counter[str] = Counter()
        self._streams = itertools.count()

    def whole(self, proto: GraphProto) -> Graph:
        """Bind a graph that no other encloses."""
        graph = self._graph(proto)
        if self._unsupported:
            listed = ", ".join(f"{name} ({count}×)" for name, count in sorted(self._unsupported.items()))
            raise UnsupportedError(f"the model uses operators that are not supported: {listed}")
        if undefined := [repr(name) for name in graph.captures if name != RANDOM_STATE]:
            raise ModelError(f"the model reads values that nothing defines: {', '.join(undefined)}")
        return graph

    def _graph(self, proto: GraphProto) -> Graph:
        weights = {tensor.name: self._reader.dense(tensor) for tensor in proto.initializer}
        weights |= {tensor.values.name: self._reader.sparse(tensor) for tensor in proto.sparse_initializer}
        fed = [value for value in proto.input if value.name not in weights]
        inputs = [value.name for value in fed]
        steps = []
        for node in proto.node:
            if node.op_type == "Constant" and not _domain(node.domain):
                weights[node.output[0]] = self._constant(node.attribute[0])
            elif step := self._step(node):
                steps.append(step)
        outputs = [value.name for value in proto.output]
        defined = {*inputs, *weights, *(name for step in steps for name in step.outputs)}
        read = dict.fromkeys([*(name for step in steps for name in step.reads), *outputs])
        captures = [name for name in read if name not in defined]
        types = [value.type for value in fed], [value.type for value in proto.output]
        return Graph(inputs, outputs, *types, weights, _sorted(steps), captures)

    def _constant(self, attribute: AttributeProto) -> Weight:
        if attribute.name == "value":
            return self._reader.dense(attribute.t)
        if attribute.name == "sparse_value":
            return self._reader.sparse(attribute.sparse_tensor)
        dtype = _CONSTANT_DTYPES[attribute.name.removesuffix("s")]
        if attribute.type not in _LITERAL_TYPES:
            raise ModelError(f"the {attribute.name} of a Constant must hold numbers or strings")
        return self._reader.array(np.array(helper.get_attribute_value(attribute), dtype))

    def _step(self, node: NodeProto) -> Step | None:
        domain, inputs, outputs = _domain(node.domain), _trimmed(node.input), _trimmed(node.output)
        opset = self._opsets.get(domain, 1)
        name = f"{domain}.{node.op_type}" if domain else node.op_type
        label = f"{node.op_type} {node.name or next(iter(outputs), '')!r}"
        if domain:
            from tensorweft.onnx.operators import other_domains  # noqa: F401
        found = registry.find(domain, node.op_type, opset)
        if found is None and (schema := function_schema(domain, node.op_type, opset)):
            expansion = Expansion(node, schema, self._opsets, lambda model: bind(model, self._reader))
            return Step(Contract(domain, node.op_type, opset), label, expansion, inputs, outputs, {}, {})
        subgraphs = {entry.name: self._graph(entry.g) for entry in node.attribute if entry.type == entry.GRAPH}
        is_class = found is not None and inspect.isclass(found.function)
        read = self._table if is_class else self._attribute
        attributes = {entry.name: read(entry) for entry in node.attribute if entry.name not in subgraphs}
        if found is None:
            self._unsupported[name] += 1
            return None
        attributes = found.without_defaults(attributes)
        if unknown := [key for key in (*attributes, *subgraphs) if key not in found.keywords]:
            self._unsupported[f"{name} with the attribute {unknown[0]}"] += 1
            return None
        supplied = {"opset": opset, "outputs": len(outputs), "stream": next(self._streams)}
        attributes = {key: value for key, value in supplied.items() if key in found.keywords} | attributes
        is_random = "random_state" in found.keywords
        contract = Contract(domain, node.op_type, opset, found.delegates, supplied_inputs=int(is_random))
        if is_class:
            if subgraphs:
                raise ModelError(f"{label}: the attribute {next(iter(subgraphs))} cannot be a graph")
            with self._reader.weights.strings.in_use():
                instance = _construct(found.function, attributes, label, contract)
            contract = contract._replace(wrong_attribute=contract.find_wrong_attribute(found.function, attributes))
            return Step(contract, label, instance, inputs, outputs, {}, {})
        if is_random:
            inputs.insert(0, RANDOM_STATE)
        if fault := _signature_fault(found.function, len(inputs), (*attributes, *subgraphs)):
            raise ModelError(f"{label}: {fault}")
        return Step(contract, label, found.function, inputs, outputs, attributes, subgraphs)

    def _table(self, attribute: AttributeProto) -> Any:
        """Like `_attribute`, but a list of numbers, of which a forest has millions, becomes an array."""
        if attribute.type not in _NUMBER_LISTS:
            return self._attribute(attribute)
        field, dtype = _NUMBER_LISTS[attribute.type]
        return np.array(getattr(attribute, field), dtype)

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._reader.dense(attribute.t)
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [item.decode() for item in value]
        return value.decode() if isinstance(value, bytes) else value


def _construct(operator_class: Any, attributes: Mapping[str, Any], label: str, contract: Contract) -> Any:
    try:
        return operator_class(**attributes)
    except Error as error:
        raise type(error)(f"{label}: {error}") from error
    except MALFORMED as error:
        breach = contract.find_breach(error, operator_class, [], attributes)
        if breach or isinstance(error, BAD_VALUE):
            raise ModelError(f"{label}: invalid attributes ({breach or error})") from error
        note_place(error, label)
        raise


def _trimmed(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


@functools.lru_cache(maxsize=1024)
def _signature_fault(function: registry.Implementation, inputs: int, attributes: tuple[str, ...]) -> str | None:
    try:
        inspect.signature(function).bind(*[None] * inputs, **dict.fromkeys(attributes))
    except TypeError as error:
        return str(error)
    return None


def _sorted(steps: list[Step]) -> list[Step]:
    """ONNX demands that producers come first, but edited models often break the rule."""
    producers: Mapping[str, int] = {name: at for at, step in enumerate(steps) for name in step.outputs}
    sources = {at: [producers[name] for name in step.reads if name in producers] for at, step in enumerate(steps)}
    if all(source < at for at, found in sources.items() for source in found):
        return steps
    try:
        return [steps[at] for at in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        raise ModelError(f"{steps[error.args[1][0]].label} depends on its own result") from None
