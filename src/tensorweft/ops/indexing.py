"""Gathers and scatters.

`mode` says what an index outside its axis does: "raise" counts negative ones from the end and raises for the rest,
"strict" raises for negative ones too, "zero" reads zero or drops the update, and "clip" takes the nearest element.
"""

from __future__ import annotations

from typing import Literal, get_args

from tensorweft.errors import ArgumentError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node
from tensorweft.graph.reduction import identity
from tensorweft.graph.sym import Dim
from tensorweft.ops.arguments import (
    Operand,
    ShapeLike,
    as_axis,
    as_floats,
    as_indices,
    as_node,
    as_shape,
    as_size,
    check_choice,
    flat_or_axis,
)
from tensorweft.tensor.core import Tensor, unwrap
from tensorweft.tensor.elementwise import common_nodes, converted, operate
from tensorweft.tensor.positions import along, gathered, moved, scattered, taken, taken_along

Mode = Literal["raise", "strict", "zero", "clip"]
Combine = Literal["set", "add", "mul", "max", "min"]
_ON_BOOLS = {"add": "max", "mul": "min"}


def take(x: Operand, indices: Operand, /, *, axis: int | None = None, mode: Mode = "raise") -> Tensor:
    """The elements at `indices` along an axis, or in row-major order. An index out of range raises."""
    node, at = flat_or_axis(as_node(x), axis)
    return Tensor(taken(node, as_indices(indices), at, mode))


def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1, mode: Mode = "raise") -> Tensor:
    """From each line along an axis, the elements that the matching line of `indices` names."""
    node, index = as_node(x), as_indices(indices)
    if index.ndim != node.ndim:
        raise ShapeError(f"indices of shape {index.shape} need as many axes as the shape {node.shape} has")
    return Tensor(taken_along(node, index, as_axis(axis, node.ndim), mode))


def _batch_indices(x: Node, index: Node, batch_dims: int, ndim: int) -> list[Node]:
    if not 0 <= batch_dims <= ndim or x.shape[:batch_dims] != index.shape[:batch_dims]:
        raise ShapeError(f"shapes {x.shape} and {index.shape} do not share {batch_dims} batch axes")
    return [along(size, axis, ndim) for axis, size in enumerate(x.shape[:batch_dims])]


def gather(x: Operand, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """TensorFlow.js's gather: an index out of range, negative too, gives zero.

    The first `batch_dims` axes of `x` and `indices` are matched with each other.
    """
    node, index = as_node(x), as_indices(indices)
    at, batch_dims = as_axis(axis, node.ndim), int(as_size(batch_dims))
    batch_dims += index.ndim if batch_dims < 0 else 0
    if batch_dims > at:
        raise ArgumentError(f"axis {axis} is one of the {batch_dims} batch axes")
    batch = _batch_indices(node, index, batch_dims, index.ndim)
    picked = gathered(moved(node, [at], batch_dims), [*batch, index], "zero")
    return Tensor(moved(picked, range(batch_dims, index.ndim), at))


def _coordinates(index: Node) -> list[Node]:
    if not index.ndim:
        raise ShapeError("indices need a last axis that holds coordinates")
    columns = (build.narrow(index, index.ndim - 1, at, 1) for at in range(index.shape[-1]))
    return [build.reshape(column, index.shape[:-1]) for column in columns]


def _with_unit_axis(x: Node, index: Node) -> tuple[Node, list[Node]]:
    """No coordinates at all address the whole of `x`."""
    return build.reshape(x, (1, *x.shape)), [build.full(index.shape[:-1], 0, dtypes.int32)]


def gather_nd(x: Operand, indices: Operand, batch_dims: int = 0, *, mode: Mode = "raise") -> Tensor:
    """The slices of `x` whose leading coordinates, after `batch_dims` shared axes, the last axis of `indices` holds."""
    node, index = as_node(x), as_indices(indices)
    coordinates = _coordinates(index)
    batch = _batch_indices(node, index, batch_dims, index.ndim - 1)
    if not coordinates:
        node, unit = _with_unit_axis(node, index)
        batch = unit + batch
    return Tensor(gathered(node, batch + coordinates, mode))


def scatter(
    x: Operand,
    indices: Operand | tuple[Operand, ...],
    updates: Operand,
    *,
    combine: Combine = "set",
    mode: Mode = "raise",
) -> Tensor:
    """A copy of `x` with `updates` written or combined into it. Among duplicates of "set", any one may win.

    `indices` holds leading coordinates in its last axis, or is a tuple with one tensor for each leading axis.
    """
    node = target = as_node(x)
    check_choice("combine", combine, get_args(Combine))
    if isinstance(indices, tuple):
        coordinates = list(map(as_indices, indices))
    elif not (coordinates := _coordinates(index := as_indices(indices))):
        target, coordinates = _with_unit_axis(node, index)
    operation = _ON_BOOLS.get(combine, combine) if node.dtype.kind == "b" else combine
    result = scattered(target, coordinates, converted(unwrap(updates), node.dtype), operation, mode)
    return Tensor(build.reshape(result, node.shape))


def sparse_to_dense(indices: Operand, values: Operand, shape: ShapeLike, default: Operand = 0) -> Tensor:
    """A tensor of `shape` with `values` at `indices`, and `default` in the cells that no index names.

    `indices` is one position, a vector of positions or a matrix with coordinates in its rows. Duplicates add, and
    an index out of range raises.
    """
    index, sizes = as_indices(indices), as_shape(shape)
    updates, fill = common_nodes(unwrap(values), unwrap(default))
    if index.ndim > 2 or (index.shape[1] if index.ndim == 2 else 1) != len(sizes):
        raise ShapeError(f"indices of shape {index.shape} do not address a tensor of shape {sizes}")
    count = index.shape[0] if index.ndim else 1
    if fill.ndim or updates.shape not in ((), (count,)):
        raise ShapeError(f"{count} indices cannot take values of shape {updates.shape} and a default of {fill.shape}")
    coordinates = _coordinates(index) if index.ndim == 2 else [build.reshape(index, [count])]
    zero = build.number(0, updates.dtype)
    dense = build.broadcast(zero, sizes)
    if not (isinstance(default, int | float) and default == 0):
        dense = scattered(build.broadcast(fill, sizes), coordinates, zero, "set", "strict")
    return Tensor(scattered(dense, coordinates, updates, "max" if updates.dtype.kind == "b" else "add", "strict"))


def _segments(data: Node, segment_ids: Operand, num_segments: Dim, combine: Combine) -> Tensor:
    index = as_indices(segment_ids)
    if index.shape != data.shape[: index.ndim]:
        raise ShapeError(f"segment ids of shape {index.shape} do not match data of shape {data.shape}")
    start = build.full(as_shape(num_segments) + data.shape[index.ndim :], identity(combine, data.dtype), data.dtype)
    return scatter(Tensor(start), (Tensor(index),), Tensor(data), combine=combine, mode="zero")


def segment_sum(data: Operand, segment_ids: Operand, num_segments: Dim) -> Tensor:
    """The sum of the rows that share an id. Ids need not be sorted, and those out of range are dropped."""
    return _segments(as_node(data), segment_ids, num_segments, "add")


def segment_prod(data: Operand, segment_ids: Operand, num_segments: Dim) -> Tensor:
    """The product of the rows that share an id."""
    return _segments(as_node(data), segment_ids, num_segments, "mul")


def segment_max(data: Operand, segment_ids: Operand, num_segments: Dim) -> Tensor:
    """The maximum of the rows that share an id. An empty segment holds the type's lowest value."""
    return _segments(as_node(data), segment_ids, num_segments, "max")


def segment_min(data: Operand, segment_ids: Operand, num_segments: Dim) -> Tensor:
    """The minimum of the rows that share an id. An empty segment holds the type's highest value."""
    return _segments(as_node(data), segment_ids, num_segments, "min")


def segment_mean(data: Operand, segment_ids: Operand, num_segments: Dim) -> Tensor:
    """The mean of the rows that share an id. An empty segment holds zero."""
    node, index = as_floats(data), Tensor(as_indices(segment_ids))
    totals = as_node(_segments(build.widened(node), index, num_segments, "add"))
    ones = build.full(index.shape + (1,) * (node.ndim - index.ndim), 1, dtypes.int32)
    counts = build.binary("max", as_node(_segments(ones, index, num_segments, "add")), 1)
    return Tensor(build.cast(operate("truediv", totals, counts), node.dtype))
