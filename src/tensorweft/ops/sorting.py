"""Sorting and selection. Every sort is stable, and NaN counts as the largest value."""

from __future__ import annotations

from typing import NamedTuple

from tensorweft.errors import ArgumentError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Dim, same
from tensorweft.ops.arguments import Operand, as_axis, as_node, as_size
from tensorweft.ops.searching import first_extreme
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.positions import moved, taken_along


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _order(x: Node, axis: int, descending: bool, count: Dim | None = None) -> Node:
    last = x.ndim - 1
    return moved(apply("argsort", moved(x, [axis], last), descending=bool(descending), count=count), [last], axis)


def argsort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort `x` along an axis."""
    node = as_node(x)
    return Tensor(build.cast(_order(node, as_axis(axis, node.ndim), descending), dtypes.int64))


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along an axis."""
    node = as_node(x)
    at = as_axis(axis, node.ndim)
    return Tensor(taken_along(node, _order(node, at, descending), at))


def top_k(x: Operand, k: Dim, /, *, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` largest or smallest values along an axis, best first, and their positions. Ties go to the earlier."""
    node, count = as_node(x), as_size(k)
    at = as_axis(axis, node.ndim)
    if not 0 <= count <= node.shape[at]:
        raise ArgumentError(f"cannot choose {count} of {node.shape[at]} elements")
    best = first_extreme(node, "max", at) if largest and same(count, 1) else _order(node, at, largest, count)
    return TopK(Tensor(taken_along(node, best, at)), Tensor(build.cast(best, dtypes.int64)))
