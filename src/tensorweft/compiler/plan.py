"""A plan: launches over numbered slots of memory. It is plain data, and valid for all sizes that pass its guards."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tensorweft.errors import ModelError
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.expressions import from_json, to_json
from tensorweft.graph.guards import Guard
from tensorweft.graph.sym import Dim, Shape, Sym
from tensorweft.kernels.gemm_variants import Problem
from tensorweft.kernels.launch import Binding, Launch

FORMAT = 1


class Slot(NamedTuple):
    kind: Literal["input", "constant", "output", "temporary", "extension"]  # the last continues an input
    position: int  # among the inputs or the constants
    sizes: tuple[Dim, ...]  # bytes of each tensor that it holds in turn; none for inputs and constants


class Output(NamedTuple):
    slot: int
    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class Plan:
    slots: tuple[Slot, ...]
    launches: tuple[Launch, ...]
    outputs: tuple[Output, ...]
    messages: tuple[str, ...]  # for the status word, counted from 1
    guards: tuple[Guard, ...]
    preferences: tuple[Guard, ...]  # where these fail, a plan compiled afresh may be faster
    problems: tuple[Problem, ...]  # what tuning could choose differently

    def to_json(self) -> str:
        shaders = list(dict.fromkeys(launch.source for launch in self.launches))
        launches = [{**vars(launch), "source": shaders.index(launch.source)} for launch in self.launches]
        document = {**vars(self), "format": FORMAT, "launches": launches, "shaders": shaders}
        return json.dumps(document, default=lambda value: to_json(value) if isinstance(value, Sym) else str(value))

    @staticmethod
    def from_json(text: str) -> Plan:
        data = json.loads(text)
        if data.get("format") != FORMAT:
            raise ModelError(f"this release reads plans of format {FORMAT}, not {data.get('format')}")

        def sizes(values: list[Any]) -> tuple[Dim, ...]:
            return tuple(map(from_json, values))

        def guards(rows: list[Any]) -> tuple[Guard, ...]:
            return tuple(Guard(from_json(value), relation) for value, relation in rows)  # type: ignore[arg-type]

        def launch(row: dict[str, Any]) -> Launch:
            return Launch(
                row["name"],
                data["shaders"][row["source"]],
                tuple(Binding(*binding) for binding in row["bindings"]),
                sizes(row["uniforms"]),
                from_json(row["workgroups"]),
                tuple(row["nodes"]),
                from_json(row["bytes_moved"]),
                from_json(row["flops"]),
            )

        return Plan(
            tuple(Slot(kind, position, sizes(held)) for kind, position, held in data["slots"]),
            tuple(map(launch, data["launches"])),
            tuple(Output(slot, sizes(shape), dtypes.canonical(dtype)) for slot, shape, dtype in data["outputs"]),
            tuple(data["messages"]),
            guards(data["guards"]),
            guards(data["preferences"]),
            tuple(Problem(*row) for row in data["problems"]),
        )
