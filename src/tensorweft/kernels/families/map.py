"""The general kernel: each thread computes a few elements of the result from their index alone."""

from __future__ import annotations

from tensorweft.graph.guards import example_value
from tensorweft.graph.node import Node, apply, topological
from tensorweft.graph.sym import Dim, ceil_div, index_variable
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.indices import Index, in_order, unravel
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.task import Task

THREADS = 128
# Below this, four-wide access gains nothing, and the plain form lets more shapes share a shader.
WORTH_VECTORS = 1 << 10


def launch_items(kernel: Kernel, items: Dim, name: str) -> Launch:
    """Run the function `work(item)`, which the caller has defined, for each of `items`."""
    return kernel.launch("map", ceil_div(items, THREADS), name, threads=THREADS, items=kernel.size(items))


def emit_map(task: Task) -> list[Launch]:
    node, layout = task.result, task.layouts[task.result]
    aligned = example_value(node.size) >= WORTH_VECTORS and layout.dtype.itemsize <= 4 and task.divides(4, node.size)
    if layout.parts > 1:
        # A launch for each buffer of the result binds only the matching buffers of element-wise operands.
        span = task.target.binding_bytes // layout.dtype.itemsize
        *whole, last = range(0, layout.parts * span, span)
        pieces = [(first, span, True) for first in whole] + [(last, node.size - last, aligned)]
        return [_run(task, first, count, fours and layout.dtype.itemsize <= 4, span) for first, count, fours in pieces]
    block = _block(task) if aligned else None
    return [_blocks(task, *block) if block else _run(task, 0, node.size, aligned, node.size)]


def emit_copy(task: Task, source: Node, destination: Node) -> list[Launch]:
    """Store `source`, which may be any formula of the task's inputs and scratch tensors, in `destination`."""
    copy = apply("broadcast", source, shape=destination.shape)
    return emit_map(task.subtask(copy, task.layouts[destination]))


def _run(task: Task, first: int, count: Dim, aligned: bool, most: Dim) -> Launch:
    """`count` elements in the order of memory, which are never more than `most`."""
    node, kernel = task.result, Kernel(task)
    body = kernel.body(wide=aligned)
    # Narrow elements go four at a time in any case, so that no two threads share a word.
    lanes = 4 if aligned or kernel.accessor(node).packing > 1 else 1
    offsets = [lanes * index_variable("item", ceil_div(most, lanes)) + lane for lane in range(lanes)]
    inside = offsets
    if lanes > 1 and not aligned:
        inside = [body.variable(f"min({body.index(at)}, {body.index(count - 1)})", most) for at in offsets]
    made = [body.value(node, in_order(first + at, node.shape, task.layouts[node].order)) for at in inside]
    stores = kernel.store_at(body, node, [first + at for at in offsets], made)
    kernel.define("work", ["item"], body.lines + stores)
    return launch_items(kernel, ceil_div(count, lanes), "map")


def _blocks(task: Task, axis: int, count: int, neighbours: int) -> Launch:
    node, kernel = task.result, Kernel(task)
    body, items = kernel.body(wide=True), ceil_div(node.size, 4 * count)
    rows = _block_indices(task, index_variable("item", items), axis, count, neighbours)
    values = [[body.value(node, index) for index in row] for row in rows]
    stores = [line for row, made in zip(rows, values, strict=True) for line in kernel.store(body, node, row, made)]
    kernel.define("work", ["item"], body.lines + stores)
    return launch_items(kernel, items, "map")


def _block(task: Task) -> tuple[int, int, int] | None:
    """A second axis along which a thread takes several elements: the axis, how many, and how many threads follow.

    For a transpose that makes loads and stores both four wide. For a sliding window, neighbours share loads.
    """
    node = task.result
    order = [axis for axis in task.layouts[node].order if example_value(node.shape[axis]) > 1]
    if (
        len(order) < 2
        or example_value(node.size) < 16 * task.target.parallelism
        or not task.divides(4, node.shape[order[-1]])
    ):
        return None
    source_axis = task.fastest_axis(node)
    if source_axis != order[-1]:
        neighbours = next((n for n in (8, 4, 2, 1) if task.divides(4 * n, node.shape[source_axis])), None)
        return (source_axis, 4, neighbours) if neighbours else None
    if _slides(task, node):
        count = next((n for n in (4, 2) if task.divides(n, node.shape[order[-2]])), None)
        return (order[-2], count, 1) if count else None
    return None


def _slides(task: Task, node: Node) -> bool:
    inlined = topological(node.inputs, task.layouts.__contains__)
    return any(source.op == "windows" and source not in task.layouts for source in inlined)


def _block_indices(task: Task, item: Dim, axis: int, count: int, neighbours: int) -> list[list[Index]]:
    node = task.result
    order = [other for other in task.layouts[node].order if example_value(node.shape[other]) > 1]
    inner = order[-1]
    # Axes that happen to have one element now come first, in case they have more later.
    order = [other for other in range(node.ndim) if other not in order] + order
    blocks = list(node.shape)
    blocks[axis], blocks[inner] = ceil_div(blocks[axis], count * neighbours), ceil_div(blocks[inner], 4)
    *outer, neighbour = unravel(item, [*(blocks[other] for other in order), neighbours])
    corner = dict(zip(order, outer, strict=True))

    def index(step: int, lane: int) -> Index:
        moved = {axis: (corner[axis] * neighbours + neighbour) * count + step, inner: 4 * corner[inner] + lane}
        return tuple((corner | moved)[other] for other in range(node.ndim))

    return [[index(step, lane) for lane in range(4)] for step in range(count)]
