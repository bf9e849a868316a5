"""Kernels for sparse tensors, which are coordinates `[count, rank]`, values `[count]` and a dense shape."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.sym import Dim, Shape, product
from tensorweft.ops.arguments import Operand, ShapeLike, as_shape, as_size, as_sizes
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.registry import KERNELS, kernel


@kernel("SparseToDense")
def sparse_to_dense(
    sparse_indices: Tensor, output_shape: ShapeLike, sparse_values: Tensor, default_value: Operand = 0
) -> Tensor:
    default = ops.asarray(default_value, dtype=sparse_values.dtype)
    return ops.sparse_to_dense(sparse_indices, sparse_values, output_shape, default)


@kernel("SparseFillEmptyRows")
def fill_empty_rows(indices: Tensor, values: Tensor, dense_shape: Tensor, default_value: Tensor) -> list[Tensor]:
    """Coordinates and values by row with an entry in each, which rows were empty, and where each entry went."""
    if indices.ndim != 2 or values.shape != indices.shape[:1]:
        raise ShapeError(f"indices of shape {indices.shape} do not match values of shape {values.shape}")
    is_empty = ops.scatter(ops.ones(as_shape(dense_shape)[0], dtype=ops.bool), indices[:, :1], False, mode="strict")
    empty_rows = ops.nonzero(is_empty)[0].astype(ops.int32)
    all_indices = ops.concat([indices, ops.pad(empty_rows[:, None], [(0, 0), (0, indices.shape[1] - 1)])])
    all_values = ops.concat([values, ops.full(empty_rows.shape, default_value, dtype=values.dtype)])
    order = ops.argsort(all_indices[:, 0])
    return [all_indices[order], all_values[order], is_empty, ops.argsort(order)[: values.size].astype(ops.int32)]


def _strides(shape: Shape) -> Tensor:
    return ops.asarray([product(shape[axis + 1 :]) for axis in range(len(shape))], dtype=ops.int64)


@kernel("SparseReshape")
def sparse_reshape(input_indices: Tensor, input_shape: Tensor, new_shape: Tensor) -> tuple[Tensor, Tensor]:
    old = as_shape(input_shape)
    if input_indices.shape[1:] != (len(old),):
        raise ShapeError(f"indices of shape {input_indices.shape} do not address a tensor of shape {old}")
    new = ops.reshape(ops.empty(old, dtype=ops.bool), as_sizes(new_shape)).shape
    flat = ops.sum(input_indices * _strides(old), axis=1, keepdims=True)
    sizes = ops.asarray(new, dtype=ops.int32)
    return (flat // _strides(new) % sizes).astype(ops.int32), sizes


def _segments(
    combine: Callable[[Tensor, Tensor, Dim], Tensor], data: Tensor, indices: Tensor, segment_ids: Tensor
) -> Tensor:
    count = as_size(ops.max(segment_ids)) + 1 if segment_ids.size else 0
    return combine(ops.take(data, indices, axis=0, mode="strict"), segment_ids, count).astype(data.dtype)


KERNELS.update(
    SparseSegmentMean=partial(_segments, ops.segment_mean), SparseSegmentSum=partial(_segments, ops.segment_sum)
)
