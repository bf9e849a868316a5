"""The first two thirds of an inverted residual block in one launch: expand, activate, convolve depthwise."""

from __future__ import annotations

from typing import NamedTuple

from tensorweft.gpu.target import Target
from tensorweft.graph.movement import Ints
from tensorweft.graph.node import Node, topological
from tensorweft.graph.sym import ceil_div, index_variable, next_power_of_two
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.indices import as_is
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.task import Task

THREADS = 256
_REGION_SIDE = 16
_LOADS_IN_FLIGHT = 8


class Block(NamedTuple):
    """A workgroup's share of the result."""

    rows: int
    columns: int
    vectors: int  # of four channels
    region_columns: int  # of the input
    slots: int  # threads that expand the same channels


def choose_block(shape: Ints, depth: int, window: Ints, strides: Ints, target: Target) -> Block | None:
    """For a result of about `shape`, expanded from `depth` channels."""
    images, *sides, channels = shape
    most = [(_REGION_SIDE - taps) // step + 1 for taps, step in zip(window, strides, strict=True)]
    counts = [-(-side // limit) for side, limit in zip(sides, most, strict=True)]
    rows, columns = (-(-side // count) for side, count in zip(sides, counts, strict=True))
    region = [(side - 1) * step + taps for side, step, taps in zip((rows, columns), strides, window, strict=True)]
    slots = max(next_power_of_two(region[0] * region[1]), THREADS // 4)
    crowded = images * counts[0] * counts[1] * channels // 16 * THREADS >= target.parallelism // 2
    for vectors in (4, 2) if crowded else (2, 4):
        if vectors * slots >= THREADS and 16 * (vectors * (depth + slots) + 8) <= target.workgroup_bytes:
            return Block(rows, columns, vectors, region[1], slots)
    return None


def emit_expanding_conv(task: Task) -> list[Launch]:
    node, kernel = task.node, Kernel(task)
    (x, expander, activated, w), block = node.inputs, node.attrs["block"]
    images, rows, columns, channels = node.shape
    depth, window = int(x.shape[3]), tuple(map(int, w.shape[:2]))

    place = {"n": images, "row": x.shape[1], "column": x.shape[2], "k": depth}
    kernel.reader("load_x", x, place, as_is, "k", ["row", "column"])
    kernel.reader("load_expander", expander, {"k": depth, "c": channels}, as_is, "c", ["k", "c"])
    kernel.reader("load_w", w, {"i": window[0], "j": window[1], "c": channels}, as_is, "c", ["c"])
    _define_activation(kernel, activated)
    place = {"n": images, "row": rows, "column": columns, "c": channels}
    kernel.writer("store", place, as_is, "c", ["row", "column", "c"])
    down, across = ceil_div(rows, block.rows), ceil_div(columns, block.columns)
    slices = ceil_div(channels, 4 * block.vectors)
    most_loads = _LOADS_IN_FLIGHT if task.target.unrolls else 2
    launch = kernel.launch(
        "expanding_conv",
        images * down * across * slices,
        "expand and depthwise",
        2 * (x.size * channels + node.size * window[0] * window[1]),
        threads=THREADS,
        block=block,
        window=window,
        strides=node.attrs["strides"],
        low=node.attrs["low"],
        depth=depth // 4,
        unroll=max(n for n in range(1, most_loads + 1) if depth // 4 % n == 0),
        slices=kernel.size(slices),
        across=kernel.size(across),
        down=kernel.size(down),
        image_rows=kernel.size(x.shape[1]),
        image_columns=kernel.size(x.shape[2]),
    )
    return [launch]


def _define_activation(kernel: Kernel, activated: Node) -> None:
    body, vectors = kernel.body(wide=True), int(activated.size) // 4
    sums = next(node for node in topological([activated]) if node.op == "given")
    first = 4 * index_variable("c", vectors)
    for lane in range(4):
        body.assume(sums, (first + lane,), f"sums[{lane}]")
    values = ", ".join(body.value(activated, (first + lane,)) for lane in range(4))
    lines = [f"let c = min(vector, {kernel.size(vectors - 1)});", *body.lines, f"return vec4({values});"]
    kernel.define("activate", ["vector", "sums: vec4<f32>"], lines, "vec4<f32>")
