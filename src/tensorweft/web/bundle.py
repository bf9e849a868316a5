"""Turns plans into the data that the JavaScript runtime reads. `assets/bundle.d.ts` describes it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tensorweft.errors import UnsupportedError
from tensorweft.graph.dtypes import DType
from tensorweft.graph.expressions import evaluator, to_json
from tensorweft.graph.guards import Guard
from tensorweft.graph.sym import Dim
from tensorweft.web.planning import Compiled, Refusal, declared_axes, variables
from tensorweft.web.shards import Shards
from tensorweft.web.sources import Source

FORMAT = 1
TYPED_ARRAYS = {
    "bool": "Uint8Array",
    "int8": "Int8Array",
    "int16": "Int16Array",
    "int32": "Int32Array",
    "int64": "BigInt64Array",
    "uint8": "Uint8Array",
    "uint16": "Uint16Array",
    "uint32": "Uint32Array",
    "uint64": "BigUint64Array",
    "float16": "Float16Array | Uint16Array",
    "float32": "Float32Array",
}


def _index(table: dict[Any, int], item: Hashable) -> int:
    return table.setdefault(item, len(table))


def _port(name: str, dtype: DType, shape: Sequence[int | str], example: Sequence[int]) -> dict[str, Any]:
    if dtype.name not in TYPED_ARRAYS:
        raise UnsupportedError(f"{name!r} holds {dtype}, which a web bundle cannot take or give")
    return {"name": name, "dtype": dtype.name, "shape": shape, "example": example}


class Bundler:
    """All plans share one table of size expressions and one of shaders."""

    def __init__(self, source: Source, shards: Shards, binding_bytes: int) -> None:
        self._source, self._shards, self._binding_bytes = source, shards, binding_bytes
        self._variables, self._axes = variables(source), declared_axes(source)
        self._expressions: dict[tuple[Any, ...], int] = {}
        self._shaders: dict[str, int] = {}

    def bundle(self, plans: Sequence[Compiled], refusals: Sequence[Refusal]) -> dict[str, Any]:
        first = plans[0]
        example = {axis: first.sizes[name] for name, axis in self._axes.items() if isinstance(axis, str)}
        inputs = [_port(port.name, port.dtype, port.shape, port.sized(example)) for port in self._source.inputs]
        outputs = [self._output(at, plans) for at in range(len(first.output_names))]
        written = [self._plan(compiled) for compiled in plans]
        refused = [{"guards": self._guards(refusal.guards), "message": str(refusal.error)} for refusal in refusals]
        self._shards.flush()
        return {
            "format": FORMAT,
            "bindingBytes": self._binding_bytes,
            "inputs": inputs,
            "outputs": outputs,
            "expressions": list(self._expressions),
            "shaders": list(self._shaders),
            "plans": written,
            "refusals": refused,
            "weights": self._shards.weight_bytes,
            "shards": self._shards.files,
        }

    def _output(self, at: int, plans: Sequence[Compiled]) -> dict[str, Any]:
        first = plans[0].plan.outputs[at]
        shapes = [[to_json(size) for size in compiled.plan.outputs[at].shape] for compiled in plans]
        same_rank = [shape for shape in shapes if len(shape) == len(first.shape)]
        described = [self._described(forms) for forms in zip(*same_rank, strict=True)]
        return _port(plans[0].output_names[at], first.dtype, described, evaluator(first.shape)(plans[0].sizes))

    def _described(self, forms: Sequence[Any]) -> int | str:
        """An output's axis, from its expression in each plan. A plan for one size has a number where others vary."""
        varying = [form for form in forms if not isinstance(form, int)]
        found = {self._axes[form] if isinstance(form, str) else "?" for form in varying} or set(forms)
        return found.pop() if len(found) == 1 else "?"

    def _plan(self, compiled: Compiled) -> dict[str, Any]:
        plan = compiled.plan
        slots = [
            [kind, self._shards.number(compiled.constants[at]) if kind == "constant" else at, self._sizes(held)]
            for kind, at, held in plan.slots
        ]
        launches = [
            [_index(self._shaders, x.source), x.bindings, self._sizes(x.uniforms), *self._sizes([x.workgroups])]
            for x in plan.launches
        ]
        return {
            "guards": self._guards(compiled.guards),
            "slots": slots,
            "launches": launches,
            "outputs": [[output.slot, self._sizes(output.shape)] for output in plan.outputs],
            "messages": plan.messages,
        }

    def _guards(self, guards: Iterable[Guard]) -> list[tuple[int, str]]:
        return list(dict.fromkeys((self._expression(to_json(value)), relation) for value, relation in guards))

    def _sizes(self, sizes: Iterable[Dim]) -> list[int]:
        return [self._expression(to_json(size)) for size in sizes]

    def _expression(self, data: Any) -> int:
        if isinstance(data, int):
            return _index(self._expressions, ("int", str(data)))  # as text: JavaScript's numbers hold only 53 bits
        if isinstance(data, str):
            return _index(self._expressions, ("size", *self._variables[data]))
        return _index(self._expressions, (data[0], *map(self._expression, data[1:])))
