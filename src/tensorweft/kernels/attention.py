"""Fused attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tensorweft.gpu.target import Target
from tensorweft.graph import dtypes
from tensorweft.graph.guards import typical
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, ceil_div, product
from tensorweft.kernels import maths
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.indices import Index, broadcast_index, unravel
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.task import Task

_MOST_LOADS = 8  # a thread holds this many vec4s of the next keys in registers


class Block(NamedTuple):
    """`across` by `down` threads take `4 * across` keys and `down * part` queries at a time."""

    across: int
    down: int
    part: int

    def fits(self, depth: int, width: int, target: Target) -> bool:
        queries, keys, longest = self.down * self.part, 4 * self.across, max(depth, width)
        vectors = queries * (depth + self.across + 2) + keys * (longest + 1)
        roomy = 16 * vectors + 4 * queries * self.across <= target.workgroup_bytes
        return roomy and keys * longest <= _MOST_LOADS * self.across * self.down


BLOCKS = [Block(16, 8, 4), Block(8, 16, 2), Block(16, 16, 1), Block(8, 16, 1), Block(4, 16, 1)]


def choose_block(node: Node, target: Target) -> Block | None:
    """The largest block that still spreads the work over the device; None if the heads are too wide for all."""
    depth, width = (-(-int(x.shape[-1]) // 4) for x in node.inputs[1:3])
    blocks = [block for block in BLOCKS if block.fits(depth, width, target) and block.across <= max(width, 8)]
    queries = typical(product(node.shape[:-1]))
    busy = (block for block in blocks if queries * block.across // block.part >= target.parallelism // 2)
    return next(busy, min(blocks, key=lambda block: (block.part, -block.across), default=None))


def emit_attention(task: Task) -> list[Launch]:
    node, kernel = task.node, Kernel(task)
    q, k, v, *bias = node.inputs
    block = choose_block(node, task.target)
    assert block is not None
    batch, queries, keys = product(node.shape[:-2]), q.shape[-2], k.shape[-2]
    depth, width = int(q.shape[-1]), int(v.shape[-1])

    def within(source: Node) -> Callable[[Dim, Dim, Dim], Index]:
        return lambda b, row, column: broadcast_index((*unravel(b, node.shape[:-2]), row, column), source.shape)

    kernel.reader("load_q", q, {"b": batch, "i": queries, "d": depth}, within(q), "d", ["i"], ["d"] * bool(depth % 4))
    kernel.reader("load_k", k, {"b": batch, "j": keys, "d": depth}, within(k), "d", ["j"], ["d"] * bool(depth % 4))
    kernel.reader("load_v", v, {"b": batch, "j": keys, "d": width}, within(v), "d", [], ["j"])
    for source in bias:
        kernel.reader("load_bias", source, {"b": batch, "i": queries, "j": keys}, within(source), "j", ["i", "j"])
    kernel.writer("store", {"b": batch, "i": queries, "d": width}, within(node), "d", ["i", "d"])
    query_tiles = ceil_div(queries, block.down * block.part)
    launch = kernel.launch(
        "attention",
        batch * query_tiles,
        flops=2 * batch * queries * keys * (depth + width),
        **block._asdict(),
        depth=-(-depth // 4),
        width=-(-width // 4),
        biased=bool(bias),
        scale=maths.literal(node.attrs["scale"], dtypes.float32),
        when_masked=maths.literal(0 if node.attrs["zero_masked"] else math.nan, dtypes.float32),
        key_count=kernel.size(keys),
        query_tiles=kernel.size(query_tiles),
    )
    return [launch]
