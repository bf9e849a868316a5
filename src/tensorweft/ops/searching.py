"""Functions that find positions."""

from __future__ import annotations

from typing import Literal

from tensorweft.errors import ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.guards import power_of_two_bound
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import MAX_SIZE
from tensorweft.ops import statistics
from tensorweft.ops.arguments import Axes, Operand, as_axes, as_indices, as_node, check_choice, flat_or_axis
from tensorweft.ops.elementwise import where
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.elementwise import common_nodes, node_or_number, share_no_integer_type
from tensorweft.tensor.positions import along, taken, taken_along, true_positions, unravelled


def first_extreme(x: Node, combine: str, axis: int) -> Node:
    """The int32 position of the first largest or smallest value, or of the first NaN. The axis stays."""
    found = apply("eq", x, build.reduce(x, combine, [axis]))
    if x.dtype.kind == "f":
        found = apply("or", found, apply("isnan", x))
    positions = apply("where", found, along(x.shape[axis], axis, x.ndim), build.number(MAX_SIZE, dtypes.int32))
    return build.reduce(positions, "min", [axis])


def _arg_extreme(x: Node, combine: str, axis: int | None, keepdims: bool) -> Tensor:
    axes = as_axes(axis, x.ndim)
    statistics.check_not_empty(x, axes)
    rows, at = flat_or_axis(x, axis)
    position = build.cast(first_extreme(rows, combine, at), dtypes.int64)
    return statistics.without_axes(build.reshape(position, [1] * x.ndim) if axis is None else position, axes, keepdims)


def argmax(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first largest value, along an axis or in row-major order."""
    return _arg_extreme(as_node(x), "max", axis, keepdims)


def argmin(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first smallest value, along an axis or in row-major order."""
    return _arg_extreme(as_node(x), "min", axis, keepdims)


def count_nonzero(x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The number of nonzero elements."""
    return statistics.sum(Tensor(build.cast(as_node(x), dtypes.bool_)), axis=axis, keepdims=keepdims)


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """The coordinates of the nonzero elements, one tensor for each axis."""
    mask = build.cast(as_node(x), dtypes.bool_)
    if not mask.ndim:
        raise ShapeError("a tensor without axes has no coordinates")
    return tuple(Tensor(build.cast(index, dtypes.int64)) for index in unravelled(true_positions(mask), mask.shape))


def _sorts_before(a: Node, b: Node) -> Node:
    less = apply("lt", a, b)
    return apply("or", less, apply("lt", apply("isnan", a), apply("isnan", b))) if a.dtype.kind == "f" else less


def insertion_points(table: Node, values: Node, side: str) -> Node:
    """Where `values` would enter the sorted vector `table`, or each row of them its own row of `table`."""
    check_choice("side", side, ("left", "right"))
    size, take = table.shape[-1], taken if table.ndim == 1 else taken_along
    # A binary search that settles one bit of the position at a time, unrolled so that it fuses.
    position = build.full(values.shape, 0, dtypes.int32)
    for bit in reversed(range(power_of_two_bound(size + 1).bit_length() - 1)):
        further = build.binary("min", build.binary("add", position, 1 << bit), size)
        probe = take(table, build.binary("sub", further, 1), table.ndim - 1)
        passed = _sorts_before(probe, values) if side == "left" else apply("not", _sorts_before(values, probe))
        position = apply("where", passed, further, position)
    return position


def searchsorted(
    x1: Operand, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Operand | None = None
) -> Tensor:
    """The positions at which the values `x2` would enter the sorted vector `x1`."""
    table, values = as_node(x1), node_or_number(x2)
    if share_no_integer_type(table, values):
        # A value that the table's type cannot hold lies before all of it, or after.
        wanted, own = Tensor(values), Tensor(build.cast(values, table.dtype))
        places = searchsorted(Tensor(table), own, side=side, sorter=sorter)
        return where(own == wanted, places, where(wanted < 0, 0, table.size))
    table, values = common_nodes(table, values)
    if table.ndim != 1:
        raise ShapeError(f"can only search a vector, not a tensor of shape {table.shape}")
    if sorter is not None:
        table = taken(table, as_indices(sorter), 0, "raise")
    return Tensor(build.cast(insertion_points(table, values, side), dtypes.int64))
