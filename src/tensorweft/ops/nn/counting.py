"""Class labels, counted and encoded."""

from __future__ import annotations

from typing import Any

from tensorweft.errors import ArgumentError, DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import apply
from tensorweft.graph.sym import Dim
from tensorweft.ops.arguments import Operand, as_axis, as_indices, as_node, as_shape, as_whole
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.positions import along, scattered


def bincount(labels: Operand, size: Dim, weights: Operand | None = None) -> Tensor:
    """How often each of `size` labels occurs along the last axis, or the sum of its `weights`.

    Labels out of range are dropped.
    """
    index = as_indices(labels)
    amounts = build.full(index.shape, 1, dtypes.int32) if weights is None else as_node(weights)
    if not index.ndim or amounts.shape != index.shape:
        raise ShapeError(f"cannot count labels of shape {index.shape} with weights of shape {amounts.shape}")
    rows = [along(count, axis, index.ndim) for axis, count in enumerate(index.shape[:-1])]
    empty = build.full(index.shape[:-1] + as_shape(size), 0, amounts.dtype)
    return Tensor(scattered(empty, [*rows, index], amounts, "add", "zero"))


def one_hot(labels: Tensor, classes: Dim, *, axis: int = -1, dtype: Any = dtypes.float32) -> Tensor:
    """A new axis of `classes` elements that is 1 at each label. A label out of range gives all zeros."""
    node = as_node(labels)
    if node.dtype.kind not in "iu":
        raise DTypeError(f"labels must be integers, not {node.dtype}")
    classes = as_whole(classes)
    if classes < 0:
        raise ArgumentError(f"the number of classes must not be negative, but is {classes}")
    axis = as_axis(axis, node.ndim + 1)
    positions = build.reshape(apply("iota", size=classes), (classes, *(1,) * (node.ndim - axis)))
    node = build.cast(node, dtypes.int64 if node.dtype.itemsize > 4 else dtypes.int32)
    hits = Tensor(build.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:]))) == Tensor(positions)
    return Tensor(build.cast(node_of(hits), dtypes.canonical(dtype)))
