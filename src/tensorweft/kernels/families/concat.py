"""Concatenation: parts are written straight into the result, as many in one launch as can be bound."""

from __future__ import annotations

from collections.abc import Iterator

from tensorweft.graph import build
from tensorweft.graph.guards import example_value
from tensorweft.graph.indexing import CHECKED_MODES
from tensorweft.graph.node import PRIMITIVES, Node, apply, topological
from tensorweft.graph.sym import Dim, ceil_div, index_variable, same
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.families.map import WORTH_VECTORS, launch_items
from tensorweft.kernels.family import Fusion, HalfPrecision, KernelFamily, Reads, register
from tensorweft.kernels.indices import in_order
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.task import Task

_MAX_PARTS = 16


def emit_concat(task: Task) -> list[Launch]:
    launches = []
    for group in _groups(task):
        kernel = Kernel(task)
        cases: list[str] = []
        items: Dim = 0
        for number, (part, offset) in enumerate(group):
            first, items = items, items + _define_part(kernel, f"part{number}", part, offset)
            cases.append(f"if (item < {kernel.size(items)}) {{ part{number}(item - {kernel.size(first)}); return; }}")
        kernel.define("work", ["item"], cases)
        launches.append(launch_items(kernel, items, "concat"))
    return launches


def emit_append(task: Task) -> list[Launch]:
    """The runtime provides memory that already starts with the first part."""
    (past, rows), kernel = task.node.inputs, Kernel(task)
    return [launch_items(kernel, _define_part(kernel, "work", rows, past.shape[0]), "append")]


def _groups(task: Task) -> Iterator[list[tuple[Node, Dim]]]:
    group: list[tuple[Node, Dim]] = []
    bound = task.layouts[task.node].parts
    offset: Dim = 0
    for part in task.node.inputs:
        read = topological([part], task.layouts.__contains__)
        needed = sum(task.layouts[node].parts for node in read if node in task.layouts)
        needed += any(node.attrs.get("mode") in CHECKED_MODES for node in read if node not in task.layouts)
        if group and (bound + needed > task.target.storage_bindings or len(group) == _MAX_PARTS):
            yield group
            group, bound = [], task.layouts[task.node].parts
        group.append((part, offset))
        bound += needed
        offset += part.shape[task.node.attrs["axis"]]
    yield group


def _define_part(kernel: Kernel, name: str, part: Node, offset: Dim) -> Dim:
    """Returns how many work items the part has."""
    task = kernel.task
    axis, layout = task.node.attrs.get("axis", 0), task.layouts[task.node]
    inner = next((part.shape[other] for other in reversed(layout.order) if not same(task.node.shape[other], 1)), 1)
    wide = example_value(task.node.size) >= WORTH_VECTORS and layout.dtype.itemsize <= 4 and task.divides(4, inner)
    lanes = 4 if wide else 1
    body, items = kernel.body(wide), ceil_div(part.size, lanes)
    indices = [
        in_order(lanes * index_variable("item", items) + lane, part.shape, layout.order) for lane in range(lanes)
    ]
    values = [body.value(part, index) for index in indices]
    if len(task.node.inputs) > _MAX_PARTS and isinstance(offset, int):
        # As a uniform, so that the many launches of a long concatenation share a shader.
        step = 4 if offset % 4 == 0 else 1
        offset = step * body.variable(kernel.uniform(offset // step), task.node.shape[axis])
    shifted = [(*index[:axis], index[axis] + offset, *index[axis + 1 :]) for index in indices]
    stores = kernel.store(body, task.node, shifted, values)
    kernel.define(name, ["item"], body.lines + stores)
    return items


register(
    KernelFamily(
        name="concat",
        primitive=PRIMITIVES["concat"],
        emit=emit_concat,
        samples=[lambda inputs: [build.concat([inputs.normal(37, width) for width in range(1, 12)], 1)]],
    )
)
register(
    KernelFamily(
        name="append",
        primitive=PRIMITIVES["append"],
        emit=emit_append,
        samples=[lambda inputs: [apply("append", inputs.normal(9, 7), inputs.normal(2, 7))]],
        fusion=Fusion(Reads.SMALL_OPERANDS),
        half_precision=HalfPrecision(can_store=False),
        extends_input=True,
    )
)
