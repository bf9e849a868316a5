"""Fused attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft.gpu.target import Target
from tensorweft.graph import build, composites, dtypes
from tensorweft.graph.causal import find_causal_offset
from tensorweft.graph.dtypes import DType
from tensorweft.graph.guards import example_value
from tensorweft.graph.node import PRIMITIVES, Node, apply, parameter
from tensorweft.graph.sym import Dim, Sym, ceil_div, next_power_of_two, product
from tensorweft.kernels import maths, quirks, subgroup_matrix
from tensorweft.kernels.attention_blocks import FOR_FEW_QUERIES, Block, list_blocks
from tensorweft.kernels.attention_row_blocks import RowBlock, rank_blocks
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.family import Fusion, HalfPrecision, KernelFamily, Reads, register
from tensorweft.kernels.indices import Index, broadcast_index, unravel
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.options import Options
from tensorweft.kernels.samples import Inputs
from tensorweft.kernels.task import Task
from tensorweft.kernels.variants import rounded_size

MOST_KEYS_IN_SOFTWARE = 1 << 13  # those drivers end loops silently after 65,535 turns
_LONGEST_UNROLLED = 192  # of a key and a value together; longer code runs slower
_WORTH_OWN_SHADER = 1 << 30  # flops
_MODEST_SCALE = 1 << 20  # a positive scale within this factor of 1 is folded into the exponential, and cannot overflow


def _example(node: Node, options: Options) -> Node:
    q, k, v = node.inputs[:3]
    dtype = dtypes.float16 if options.half_precision else node.dtype
    batch, queries = rounded_size(product(node.shape[:-2])), rounded_size(q.shape[-2])
    keys = next_power_of_two(example_value(k.shape[-2]))  # no plan is specialised for them, as a cache keeps growing
    shapes = (queries, q.shape[-1]), (keys, k.shape[-1]), (keys, v.shape[-1])
    q, k, v = (parameter((batch, rows, int(width)), dtype) for rows, width in shapes)
    return composites.attention(q, k, v, scale=1.0)


def has_attention_kernel(node: Node, target: Target, options: Options) -> bool:
    unbounded = options.every_size and any(isinstance(x.shape[-1], Sym) for x in node.inputs[:3])
    endless = not target.unrolls and example_value(node.inputs[1].shape[-2]) > MOST_KEYS_IN_SOFTWARE
    if node.dtype == dtypes.float64 or unbounded or endless:
        return False
    return bool(list_blocks(_example(node, options), target))


def template_parameters(
    block: Block | RowBlock, depth: int, width: int, scale: float, zero_rows: str, target: Target
) -> dict[str, Any]:
    """Paged attention runs the same templates, with accessors of its own."""
    is_worth_unrolling = block != FOR_FEW_QUERIES and depth + width <= _LONGEST_UNROLLED
    return {
        **block._asdict(),
        **subgroup_matrix.template_parameters(target),
        "unrolled": quirks.unrolls_long_loops(target) and is_worth_unrolling,
        "depth": block.vectors(depth, target),
        "width": block.vectors(width, target),
        "scale": maths.literal(scale, dtypes.float32),
        "zero_rows": zero_rows,
        "nan": maths.literal(math.nan, dtypes.float32),
        "minus_infinity": maths.literal(-math.inf, dtypes.float32),
    }


def emit_attention(task: Task) -> list[Launch]:
    node, flops = task.node, 2 * composites.attention_multiply_adds(task.node)
    kernel = Kernel(task, bake_sizes=example_value(flops) >= _WORTH_OWN_SHADER)
    q, k, v, *operands = node.inputs
    example = _example(node, task.options)
    block = task.variants.choose("attention", example, rank_blocks(example, task.target))
    batch, queries, keys = product(node.shape[:-2]), q.shape[-2], k.shape[-2]
    depth, width = int(q.shape[-1]), int(v.shape[-1])

    def within(source: Node) -> Callable[[Dim, Dim, Dim], Index]:
        return lambda b, row, column: broadcast_index((*unravel(b, node.shape[:-2]), row, column), source.shape)

    depth_vectors, width_vectors = (block.vectors(length, task.target) for length in (depth, width))
    short_d = ["d"] * (4 * depth_vectors != depth)
    short_v = ["d"] * (4 * width_vectors != width)
    half = block.uses_subgroup_matrix and subgroup_matrix.rounds_factors(task.target)
    reader = kernel.factor_reader if isinstance(block, RowBlock) else functools.partial(kernel.reader, half=half)
    read = functools.partial(reader, wide="d")
    read("load_q", q, {"b": batch, "i": queries, "d": depth}, within(q), clamped=["i"], filled=short_d)
    read("load_k", k, {"b": batch, "j": keys, "d": depth}, within(k), clamped=["j"], filled=short_d)
    read("load_v", v, {"b": batch, "j": keys, "d": width}, within(v), clamped=short_v, filled=["j"])
    scores, place = composites.score_shape(q, k, v), {"b": batch, "i": queries, "j": keys}
    kernel.formula("adjust", operands, place, lambda b, *at: (*unravel(b, scores[:-2]), *at), "j", ["i", "j"])
    kernel.writer("store", {"b": batch, "i": queries, "d": width}, within(node), "d", ["i", "d"])
    query_tiles, causal_offset = ceil_div(queries, block.queries), find_causal_offset(node)
    launch = kernel.launch(
        block.template,
        batch * query_tiles,
        "attention",
        flops=flops,
        **template_parameters(block, depth, width, node.attrs["scale"], node.attrs["zero_rows"], task.target),
        key_count=kernel.size(keys),
        query_tiles=kernel.size(query_tiles),
        batches="" if causal_offset is None else kernel.size(batch),
        causal_offset="" if causal_offset is None else kernel.size(causal_offset),
        only_scaled=not node.attrs["formula"] and 1 / _MODEST_SCALE < node.attrs["scale"] < _MODEST_SCALE,
    )
    return [launch]


def _sample(dtype: DType, inputs: Inputs) -> list[Node]:
    """Grouped heads under a bias and a mask. The first query sees no key, and later keys score far higher."""
    q, k, v = (inputs.normal(*shape, dtype=dtype) for shape in ((2, 3, 37, 22), (2, 1, 75, 22), (2, 1, 75, 12)))
    rising = (np.arange(75) * np.array([0.01, 0.3, -0.2])[:, None, None]).astype(np.float32)
    bias, visible = inputs.given(rising), inputs.given(np.arange(75) < 2 * np.arange(37)[:, None])

    def adjust(scores: Node) -> Node:
        return apply("where", visible, apply("add", scores, bias), build.number(-math.inf, scores.dtype))

    return [composites.attention(q, k, v, 0.3, adjust, zero_rows="masked")]


register(
    KernelFamily(
        name="attention",
        primitive=PRIMITIVES["attention"],
        emit=emit_attention,
        samples=[functools.partial(_sample, dtype) for dtype in (dtypes.float32, dtypes.float16)],
        fusion=Fusion(Reads.ONCE_A_TILE, takes_epilogue=True, can_find_range=True),
        half_precision=HalfPrecision(factors=lambda node: node.inputs[:3]),
        variants=rank_blocks,
    )
)
