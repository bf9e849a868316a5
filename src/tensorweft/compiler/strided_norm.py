"""Instance and group norm of a channels-last image, whose rows are scattered through memory.

Models flatten such an image to `[batch, groups, rest]`. Reducing over its original axes instead lets
threads read neighbouring memory, and leaves the result channels-last.
"""

from __future__ import annotations

from tensorweft.compiler.orders import Orders
from tensorweft.graph import build, dtypes
from tensorweft.graph.guards import hint
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Dim, product, same

_WORTH_MORE_LAUNCHES = 1 << 16


def _unflattened(x: Node) -> tuple[Node, int]:
    """`x` with its last axis as the axes that it was merged from, and the first of those."""
    source, length = x.inputs[0] if x.op == "reshape" else x, x.shape[-1]
    for axis in reversed(range(source.ndim)):
        share: Dim = length // product(source.shape[axis + 1 :])
        size = source.shape[axis]
        if same(share * product(source.shape[axis + 1 :]), length) and same(size // share * share, size):
            return build.reshape(
                source, (*source.shape[:axis], size // share, share, *source.shape[axis + 1 :])
            ), axis + 1
    return x, x.ndim - 1


def strided_norm(node: Node, orders: Orders) -> Node | None:
    """None where rows are contiguous, and the one-pass kernel serves."""
    if hint(node.size) < _WORTH_MORE_LAUNCHES:
        return None
    x, first = _unflattened(node.inputs[0])
    moving = [axis for axis in orders[x] if hint(x.shape[axis]) > 1]
    row = sorted(axis for axis in moving if axis >= first)
    if moving[len(moving) - len(row) :] == row:
        return None

    def mean(values: Node) -> Node:
        return build.binary("div", build.reduce(values, "add", range(first, x.ndim)), node.shape[-1])

    wide = build.cast(x, dtypes.accumulator(x.dtype))
    if node.attrs["centre"]:
        wide = apply("sub", wide, mean(wide))
    scale = apply("rsqrt", build.binary("add", mean(apply("mul", wide, wide)), node.attrs["epsilon"]))
    return build.reshape(build.cast(apply("mul", wide, scale), x.dtype), node.shape)
