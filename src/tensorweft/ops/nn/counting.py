"""Histograms of labels."""

from __future__ import annotations

from tensorweft.errors import ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.sym import Dim
from tensorweft.ops.arguments import Operand, as_indices, as_node, as_shape
from tensorweft.tensor.core import Tensor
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
