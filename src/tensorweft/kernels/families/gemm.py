"""Tiled matrix products. Convolutions arrive here too, with their patches as a view."""

from __future__ import annotations

import functools
from typing import Any

from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.guards import example_value
from tensorweft.graph.node import Node, Primitive, Type, apply
from tensorweft.graph.sym import Dim, ceil_div, same
from tensorweft.kernels import maths, quirks, subgroup_matrix
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.family import Fusion, HalfPrecision, KernelFamily, Reads, register
from tensorweft.kernels.gemm_tiles import Problem, ranked_variants
from tensorweft.kernels.indices import as_is
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.samples import Inputs
from tensorweft.kernels.task import Task
from tensorweft.kernels.tile_shapes import Tile
from tensorweft.kernels.vendor_defaults import defaults_vendor

_WORTH_OWN_SHADER = 1 << 30


def emit_gemm(task: Task) -> list[Launch]:
    flops = 2 * task.node.size * task.node.inputs[0].shape[2]
    template = "gemm_units" if task.node.attrs["tile"].uses_subgroup_matrix else "gemm"
    return [launch_tiles(product_kernel(task, flops), template, flops)]


def product_kernel(task: Task, flops: Dim) -> Kernel:
    return Kernel(task, bake_sizes=example_value(flops) >= _WORTH_OWN_SHADER)


def launch_tiles(kernel: Kernel, template: str, flops: Dim, **parameters: Any) -> Launch:
    """Finish a kernel whose task multiplies its first two inputs, in the tiles that its node names."""
    task = kernel.task
    a, b = task.node.inputs[:2]
    tile: Tile = task.node.attrs["tile"]
    (batch, rows, columns), depth = task.node.shape, a.shape[2]

    def ragged(name: str, size: Dim, step: int) -> list[str]:
        return [] if kernel.bakes_sizes and same(size % step, 0) else [name]

    short_m, short_n = ragged("m", rows, tile.rows), ragged("n", columns, tile.columns)
    short_k = ragged("k", depth, tile.depth)
    steps = ceil_div(depth, tile.depth)
    read = kernel.factor_reader if tile.uses_subgroup_matrix else kernel.reader
    if short_k:
        read("read_a", a, {"b": batch, "m": rows, "k": depth}, as_is, "k", short_m, short_k)
        read("read_b", b, {"b": batch, "k": depth, "n": columns}, as_is, "n", short_n, short_k)
    else:
        # With the step as a coordinate of its own, a convolution finds its tap once a step instead of once a load.
        place = {"b": batch, "step": steps, "k": tile.depth}
        read("load_a", a, place | {"m": rows}, lambda b, step, k, m: (b, m, step * tile.depth + k), "k", short_m)
        read("load_b", b, place | {"n": columns}, lambda b, step, k, n: (b, step * tile.depth + k, n), "n", short_n)
    result = {"b": batch, "m": rows, "n": columns}
    kernel.writer("store", result, as_is, "n", short_m + short_n, fetches_early=tile.uses_subgroup_matrix)
    row_tiles, column_tiles = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    return kernel.launch(
        template,
        batch * row_tiles * column_tiles,
        f"{task.node.op} {tile}",
        flops,
        tile=tile,
        ragged_depth=bool(short_k),
        unrolled=quirks.unrolls_long_loops(task.target),
        **subgroup_matrix.template_parameters(task.target),
        two_fragment_sets=defaults_vendor(task.target) == "nvidia",  # on AMD, a second set spills
        type=maths.register_type(a.dtype),
        a_transposed=task.fastest_axis(a) == 1,
        b_transposed=task.fastest_axis(b) == 1,
        row_tiles=kernel.size(row_tiles),
        column_tiles=kernel.size(column_tiles),
        steps=kernel.size(steps),
        **parameters,
    )


def _infer_gemm(a: Node, b: Node, **_: object) -> Type:
    """`[batch, m, k] x [batch, k, n]`. Attributes: the `tile`, `half` factors, and whether the sums are `partial`."""
    return (*a.shape[:2], b.shape[2]), a.dtype


def problem_of(matmul: Node) -> Problem:
    (batch, rows, columns), depth = map(int, matmul.shape), int(matmul.inputs[0].shape[2])
    return Problem(batch, rows, columns, depth, half=matmul.dtype == dtypes.float16, integers=matmul.dtype.kind != "f")


def _sample(dtype: DType, depth: int, inputs: Inputs) -> list[Node]:
    """With a depth of 72, the left factor takes the widest loads and the right one the narrowest."""
    a, b, bias = (inputs.normal(*shape, dtype=dtype) for shape in ((2, 131, depth), (2, depth, 37), (37,)))
    return [apply("add", apply("matmul", a, b), bias)]


register(
    KernelFamily(
        name="gemm",
        primitive=Primitive("kernel", _infer_gemm, lambda a, b, **_: a @ b),
        emit=emit_gemm,
        samples=[functools.partial(_sample, dtypes.float32, 70), functools.partial(_sample, dtypes.float16, 72)],
        fusion=Fusion(Reads.ONCE_A_TILE, takes_epilogue=True, can_find_range=True),
        half_precision=HalfPrecision(factors=lambda node: node.inputs if node.attrs["half"] else ()),
        variants=lambda matmul, target: ranked_variants(problem_of(matmul), target),
    )
)
