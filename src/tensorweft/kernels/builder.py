"""Assembles a shader from a template and the accessors that a family asks for.

A template never sees a binding. It calls functions over its own coordinates, made by `reader` and
`writer`, which hide strides, broadcasting, fused producers and consumers, packing and spanning.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorweft.errors import UnsupportedError
from tensorweft.graph import dtypes
from tensorweft.graph.constant import is_literal
from tensorweft.graph.dtypes import DType
from tensorweft.graph.formula import apply_formula
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape, ceil_div, index_variable, same
from tensorweft.kernels import maths, quirks, subgroup_matrix
from tensorweft.kernels.body import Body
from tensorweft.kernels.indices import Index, broadcast_index, chain_indices
from tensorweft.kernels.launch import STATUS_SLOT, Binding, Launch
from tensorweft.kernels.rendering import render
from tensorweft.kernels.resources import ShaderResources
from tensorweft.kernels.task import Task

# A function's u32 parameters, each with the extent that it ranges over.
Coordinates = Mapping[str, Dim]
Locate = Callable[..., Index]
# An element's coordinates, held in range, and by their names the tests for whether they were.
Lane = tuple[list[Dim], dict[str, str]]


def _broadcast_place(locate: Locate, shape: Shape, *coordinates: Dim) -> Index:
    return broadcast_index(locate(*coordinates), shape)


def _held_type(dtype: DType, wide: str | None) -> str:
    return f"vec4<{maths.register_type(dtype)}>" if wide else maths.register_type(dtype)


def _read_lanes(
    body: Body, lanes: Sequence[Lane], node: Node, locate: Locate, filled: Collection[str], fill: Any
) -> list[str]:
    values = []
    for point, conditions in lanes:
        value = body.value(node, locate(*point))
        if tests := [body.let(test) for axis, test in conditions.items() if axis in filled]:
            value = body.choose(tests, value, body.constant(fill, node.dtype))
        values.append(value)
    return values


class Kernel(ShaderResources):
    def __init__(self, task: Task, bake_sizes: bool = False) -> None:
        super().__init__(task, bake_sizes)
        self._functions: list[str] = []

    def body(self, wide: bool = False, lanes: int = 4) -> Body:
        """If it is `wide`, it loads up to `lanes` elements at once."""
        return Body(self, lanes if wide else 1)

    def define(self, name: str, parameters: Sequence[str], lines: Sequence[str], returns: str = "") -> None:
        """Add a function. Parameters without a type are u32."""
        signature = ", ".join(item if ":" in item else f"{item}: u32" for item in parameters)
        head = f"fn {name}({signature}){f' -> {returns}' if returns else ''} {{"
        self._functions.append("\n    ".join([head, *lines]) + "\n}")

    def include(self, declarations: str) -> None:
        self._functions.append(declarations)

    def reader(
        self,
        name: str,
        node: Node,
        coordinates: Coordinates,
        locate: Locate,
        wide: str | None = None,
        clamped: Collection[str] = (),
        filled: Collection[str] = (),
        fill: Any = 0,
        half: bool = False,
        guard_alignment: bool = True,
    ) -> None:
        """Define `name(coordinates...)`, the element of `node` at `locate(coordinates...)`.

        With `wide`, that coordinate counts in fours and the result is a vec4. Coordinates in `clamped` may
        lie past their extent and then give some valid element; those in `filled` give `fill`. With `half`,
        the result is f16. Without `guard_alignment`, wide loads are not worth tying the plan to some sizes.
        """
        body, lanes = self._lanes(coordinates, wide, {*clamped, *filled}, guard_alignment)
        values = _read_lanes(body, lanes, node, locate, filled, fill)
        values = list(map(body.as_half, values)) if half else values
        scalar = "f16" if half else maths.register_type(node.dtype)
        result, returns = (f"vec4({', '.join(values)})", f"vec4<{scalar}>") if wide else (values[0], scalar)
        self.define(name, list(coordinates), [*body.lines, f"return {result};"], returns)

    def factor_reader(
        self,
        name: str,
        node: Node,
        coordinates: Coordinates,
        locate: Locate,
        wide: str,
        clamped: Collection[str] = (),
        filled: Collection[str] = (),
    ) -> None:
        """Like `reader`, but `wide` counts in 16 bytes of factors for the matrix units.

        The result is a `Fetched`, which `units_frame.wgsl` declares: four words, and whether they are not padding.
        """
        half = subgroup_matrix.rounds_factors(self.task.target)
        if half and self.task.divides(8, coordinates[wide]):
            body, lanes = self._lanes(coordinates, wide, {*clamped, *filled}, count=8)
            values = _read_lanes(body, lanes, node, locate, filled, 0)
            pairs = list(map(body.as_word, values[::2], values[1::2]))
            shared_tests = pairs[0].conditions if len({pair.conditions for pair in pairs}) == 1 else ()
            words = [pair.word if shared_tests else pair.masked_word for pair in pairs]
            lines, is_inside = body.lines, " & ".join(shared_tests) or "true"
        else:
            # Eight float16 values take two reads of four, and the second may lie past the end.
            places = [f"2u * {wide}", f"2u * {wide} + 1u"] if half else [wide]
            clamped = {*clamped, wide} if half else clamped
            self.reader(f"{name}_four", node, coordinates, locate, wide, clamped, filled, half=half)
            arguments = [", ".join(at if axis == wide else axis for axis in coordinates) for at in places]
            words = [f"bitcast<vec{4 // len(places)}<u32>>({name}_four({each}))" for each in arguments]
            lines, is_inside = [], "true"
        result = f"return Fetched(vec4({', '.join(words)}), {is_inside});"
        self.define(name, list(coordinates), [*lines, result], "Fetched")

    def formula(
        self,
        name: str,
        operands: Sequence[Node],
        coordinates: Coordinates,
        locate: Locate,
        wide: str | None = None,
        clamped: Collection[str] = (),
    ) -> None:
        """Define the two halves of the task's `formula` attribute: `name(value, fetch_name(coordinates...))`.

        `value` is float32, and the `operands` broadcast to the index `locate(coordinates...)`. A template can fetch
        them early, so that the loads overlap with computing `value`. The rest is as for `reader`.
        """
        lanes = [f".{lane}" for lane in "xyzw"] if wide else [""]
        fetched = {f"operand{at}": node for at, node in enumerate(operands) if not is_literal(node)}
        for field, node in fetched.items():
            place = functools.partial(_broadcast_place, locate, node.shape)
            self.reader(f"{name}_{field}", node, coordinates, place, wide, clamped, guard_alignment=False)
        members = {field: _held_type(node.dtype, wide) for field, node in fetched.items()}
        loads = [f"let {field} = {name}_{field}({', '.join(coordinates)});" for field in fetched]
        self._define_fetch(name, coordinates, members, loads)

        body, values = self.body(), []
        for lane in lanes:
            scalars = [body.given(f"value{lane}", dtypes.float32)]
            for at, node in enumerate(operands):
                expression = body.value(node, (0,) * node.ndim) if is_literal(node) else f"given.operand{at}{lane}"
                scalars.append(body.given(expression, node.dtype))
            values.append(body.value(apply_formula(self.task.node.attrs["formula"], scalars[0], scalars[1:]), ()))
        kind, result = _held_type(dtypes.float32, wide), f"vec4({', '.join(values)})" if wide else values[0]
        self.define(name, [f"value: {kind}", f"given: Of_{name}"], [*body.lines, f"return {result};"], kind)

    def writer(
        self,
        name: str,
        coordinates: Coordinates,
        locate: Locate,
        wide: str | None = None,
        checked: Collection[str] = (),
        scratch: Node | None = None,
        fetches_early: bool = False,
    ) -> None:
        """Define the two halves of a store: `name(coordinates..., finish_name(coordinates..., value))`.

        `value` is the task's node at `locate(coordinates...)`, or an element for the tensor `scratch`. The first
        half applies the task's chain and has no branches, so that a thread can issue all its loads before its
        first store. Coordinates in `checked` may lie past their extent, and then nothing is stored.

        With `fetches_early`, the loads are a function of their own, `fetch_name(coordinates...)`, whose result
        `finish_name` takes last. A template calls it a turn ahead. Within one turn, NVIDIA's driver moves each load
        down to its store, so that they wait for one another.
        """
        chain = (scratch,) if scratch else self.task.chain
        given, made = (maths.register_type(node.dtype) for node in (chain[0], chain[-1]))
        given, made = (f"vec4<{given}>", f"array<{made}, 4>") if wide else (given, made)

        body, lanes = self._lanes(coordinates, wide, checked)
        values = [f"value.{lane}" for lane in "xyzw"] if wide else ["value"]
        if not scratch:
            values = [body.finished(locate(*point), value) for (point, _), value in zip(lanes, values, strict=True)]
        result = f"array({', '.join(values)})" if wide else values[0]
        parameters, lines = [*coordinates, f"value: {given}"], body.lines
        if fetches_early:
            self._define_fetch(name, coordinates, body.loads, body.lines_for(body.loads))
            parameters, lines = [*parameters, f"given: Of_{name}"], body.lines_with_loads_from("given")
        self.define(f"finish_{name}", parameters, [*lines, f"return {result};"], made)

        body, lanes = self._lanes(coordinates, wide, checked)
        values = [f"value[{lane}]" for lane in range(4)] if wide else ["value"]
        groups: dict[str, list[tuple[Index, str]]] = {}
        for (point, conditions), value in zip(lanes, values, strict=True):
            index = chain_indices(chain, locate(*point))[chain[-1]]
            groups.setdefault(" && ".join(conditions.values()) or "true", []).append((index, value))
        stores = []
        for condition, elements in groups.items():
            indices, stored = zip(*elements, strict=True)
            statements = self.store(body, chain[-1], indices, stored) + ([] if scratch else self._widen_range(stored))
            stores.append(f"if ({condition}) {{ {' '.join(statements)} }}")
        self.define(name, [*coordinates, f"value: {made}"], body.lines + stores)

    def _define_fetch(self, name: str, coordinates: Coordinates, members: Mapping[str, str], lines: list[str]) -> None:
        """Define `fetch_name`, which gives the `members` that `lines` define, in a struct `Of_name` of their types."""
        fields = ", ".join(f"{member}: {kind}" for member, kind in members.items()) or "unused: u32"
        self.include(f"struct Of_{name} {{ {fields} }}")
        result = f"return Of_{name}({', '.join(members)});"
        self.define(f"fetch_{name}", list(coordinates), [*lines, result], f"Of_{name}")

    def _widen_range(self, values: Sequence[str]) -> list[str]:
        """Statements that widen the task's `value_range`, if it has one. They are right whichever threads take part."""
        if self.task.value_range is None:
            return []
        widen = self.accessor(self.task.value_range).function("max")
        own = functools.reduce("max({}, {})".format, (f"range_bits_f32({value})" for value in values))
        return [
            f"let own = {own}; let leads = (own == subgroupMax(own)) & (own != vec2(0u));",
            f"if (leads.x) {{ {widen}(0u, own.x); }} if (leads.y) {{ {widen}(1u, own.y); }}",
        ]

    def store(self, body: Body, node: Node, indices: Sequence[Index], values: Sequence[str]) -> list[str]:
        accessor = self.accessor(node)
        return self.store_at(body, node, [accessor.layout.address(node, index) for index in indices], values)

    def store_at(self, body: Body, node: Node, addresses: Sequence[Dim], values: Sequence[str]) -> list[str]:
        accessor = self.accessor(node)
        if accessor.layout.dtype == dtypes.float16 and node.dtype != dtypes.float16:
            values = [body.let(f"saturate_to_f16({value})") for value in values]
        return accessor.store(body, addresses, values)

    def launch(self, template: str, workgroups: Dim, name: str = "", flops: Dim = 0, **parameters: Any) -> Launch:
        """Finish the shader. Parameters must be hashable; a template also gets `group_count` and `subgroups`."""
        target = self.task.target
        main = render(template, group_count=self.size(workgroups), subgroups=target.subgroups, **parameters)
        if target.slow_shader_compiler:
            main = quirks.keep_barriers(quirks.hide_loop_starts(main))
        library = self._link_library("\n".join([*self._functions, main]))
        fields = ", ".join([*(f"n{at}: u32" for at in range(len(self._uniforms))), "first_group: u32"])
        sections = [f"struct Sizes {{ {fields} }}\n@group(0) @binding(0) var<uniform> sizes: Sizes;"]
        bindings: list[Binding] = []
        for slot, accessor in self._accessors.items():
            sections.append(accessor.declarations(len(bindings) + 1, halves_as_words="subgroup_matrix" in main))
            bindings += [Binding(slot, part, accessor.writable) for part in accessor.parts]
        if self._reports:
            bindings.append(Binding(STATUS_SLOT, 0, True))
            sections.append(f"@group(0) @binding({len(bindings)}) var<storage, read_write> status: u32;")
        if len(bindings) > target.storage_bindings:
            raise UnsupportedError(
                f"{self.task.node.label or self.task.node.op}: its tensors need {len(bindings)} bindings of "
                f"{target.binding_bytes >> 20} MiB, and the device has {target.storage_bindings}"
            )
        code = "\n".join([*sections, *self._functions, main])
        source = "\n".join([*self._directives(code), library, code]).lstrip()
        stored = [(node, self.task.layouts[node]) for node in self._touched if node in self.task.layouts]
        computed = [*(node for node in self._touched if node not in self.task.layouts), *self.task.chain]
        return Launch(
            name or template,
            source,
            tuple(bindings),
            (*self._uniforms, 0),
            workgroups,
            tuple(dict.fromkeys(node.label for node in (self.task.node, *computed) if node.label)),
            sum(node.size * layout.dtype.itemsize for node, layout in stored),
            flops,
        )

    def _link_library(self, code: str) -> str:
        """The library functions that `code` calls. This may add a uniform."""
        library = maths.functions_used_by(
            code, quirks.may_use_fast_maths(self.task.target), self.task.options.half_overflows
        )
        if "unknown_zero(" in library or "unknown_zero(" in code:
            library += f"\nfn unknown_zero() -> u32 {{ return {self.uniform(0)}; }}"
        return library

    def _directives(self, code: str) -> list[str]:
        directives = ["enable f16;"] if "<f16" in code else []
        if self.task.target.compiler == "tint" and self.task.target.subgroups and "subgroup" in code:
            directives.append("enable subgroups;")
        if "@subgroup_size(" in code:
            directives.append("enable subgroup_size_control;")
        if "subgroup_matrix" in code:
            directives.append("enable chromium_experimental_subgroup_matrix;")
            directives.append("diagnostic(off, chromium.subgroup_matrix_uniformity);")
        if self.task.target.compiler == "tint" and self.task.value_range:
            directives.append("diagnostic(off, subgroup_uniformity);")
        return directives

    def _lanes(
        self,
        coordinates: Coordinates,
        wide: str | None,
        bounded: Collection[str],
        guard_alignment: bool = True,
        count: int = 4,
    ) -> tuple[Body, list[Lane]]:
        """One lane, or `count` of them along `wide`."""
        aligned = False
        if wide is not None:
            length = coordinates[wide]
            aligned = self.task.divides(count, length) if guard_alignment else same(length % count, 0)
        body = self.body(aligned, count)
        lanes = []
        for lane in range(count if wide else 1):
            point, conditions = [], {}
            for name, extent in coordinates.items():
                text, in_vectors = name, name == wide and aligned
                if in_vectors:
                    extent = ceil_div(extent, count)
                elif name == wide:
                    text = f"({count}u * {name} + {lane}u)"
                if name in bounded or text != name:
                    conditions[name] = f"{text} < {body.index(extent)}"
                    position = body.variable(f"min({text}, {body.index(extent - 1)})", extent)
                else:
                    position = index_variable(name, extent)
                point.append(count * position + lane if in_vectors else position)
            lanes.append((point, conditions))
        return body, lanes
