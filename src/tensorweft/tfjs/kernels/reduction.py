"""Kernels that combine, order or count the elements along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.sym import Dim
from tensorweft.ops import nn
from tensorweft.ops.arguments import Axes, as_axis, as_node, as_size
from tensorweft.ops.searching import insertion_points
from tensorweft.ops.sets import in_order_of_appearance, row_ranks
from tensorweft.ops.statistics import reduced, running
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import Implementation
from tensorweft.tfjs.kernels.arithmetic import without_nan
from tensorweft.tfjs.kernels.registry import KERNELS, kernel


def _countable(x: Tensor) -> Tensor:
    return x.astype(ops.int32) if x.dtype.kind == "b" else x


def _reducing(function: Callable[..., Tensor]) -> Implementation:
    return lambda x, axis=None, keep_dims=False: function(x, axis=axis, keepdims=keep_dims)


def _totalling(combine: str) -> Implementation:
    """In TF.js's types, where the Array API would widen integers."""
    return lambda x, axis=None, keep_dims=False: reduced(as_node(_countable(x)), combine, axis, keep_dims)


def _accumulating(combine: str) -> Implementation:
    def accumulate(x: Tensor, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
        return running(_countable(x), combine, as_axis(axis, x.ndim), exclusive, reverse)

    return accumulate


KERNELS.update(
    All=_reducing(ops.all),
    Any=_reducing(ops.any),
    Mean=_reducing(ops.mean),
    Prod=_totalling("mul"),
    Sum=_totalling("add"),
    Cumprod=_accumulating("mul"),
    Cumsum=_accumulating("add"),
)


@kernel("Min")
def min_(x: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Of no elements, such as no detections, it is infinite, where the Array API would raise."""
    return reduced(as_node(x), "min", axis, keep_dims)


@kernel("Max")
def max_(x: Tensor, reduction_indices: Axes = None, keep_dims: bool = False) -> Tensor:
    return reduced(as_node(x), "max", reduction_indices, keep_dims)


@kernel("ArgMax")
def arg_max(x: Tensor, axis: Any = 0) -> Tensor:
    return ops.argmax(without_nan(x, -math.inf), axis=as_axis(axis, x.ndim)).astype(ops.int32)


@kernel("ArgMin")
def arg_min(x: Tensor, axis: Any = 0) -> Tensor:
    return ops.argmin(without_nan(x, math.inf), axis=as_axis(axis, x.ndim)).astype(ops.int32)


@kernel("Softmax")
def softmax(logits: Tensor, dim: int = -1) -> Tensor:
    return nn.softmax(logits, dim)


@kernel("TopK")
def top_k(x: Tensor, k: Dim = 1) -> tuple[Tensor, Tensor]:
    values, indices = ops.top_k(x, k)
    return values, indices.astype(ops.int32)


@kernel("SearchSorted")
def search_sorted(sorted_sequence: Tensor, values: Tensor, side: Literal["left", "right"] = "left") -> Tensor:
    if not values.ndim or sorted_sequence.ndim != values.ndim or sorted_sequence.shape[:-1] != values.shape[:-1]:
        raise ShapeError(f"cannot search rows of shape {sorted_sequence.shape} for values of shape {values.shape}")
    return Tensor(insertion_points(as_node(sorted_sequence), as_node(values), side))


@kernel("Unique")
def unique(x: Tensor, axis: Any = 0) -> tuple[Tensor, Tensor]:
    """The distinct slices along an axis in the order of their first occurrence, and which one each slice is."""
    at = as_axis(axis, x.ndim)
    if x.size == 0:
        return x, ops.zeros(x.shape[at], dtype=ops.int32)
    rows = ops.moveaxis(x, at, 0).reshape(x.shape[at], -1)
    if x.dtype.kind == "f":
        # Compared by their bits, with one pattern for every NaN and one for both zeros.
        rows = ops.where(ops.isnan(rows), -1, ops.where(rows == 0, 0, ops.bitcast(rows, ops.int32)))
    found = in_order_of_appearance(ops.unique_all(rows[:, 0] if rows.shape[1] == 1 else row_ranks(rows)))
    return ops.take(x, found.indices, axis=at), found.inverse_indices.astype(ops.int32)


@kernel("DenseBincount")
def dense_bincount(x: Tensor, size: Dim, weights: Tensor, binary_output: bool = False) -> Tensor:
    """Empty weights count as ones. TF.js makes only the counts of a matrix binary."""
    if binary_output and x.ndim > 1:
        return (nn.bincount(x, as_size(size)) > 0).astype(weights.dtype)
    return nn.bincount(x, as_size(size), weights if weights.size else None).astype(weights.dtype)


@kernel("Bincount")
def bincount(x: Tensor, size: Dim, weights: Tensor) -> Tensor:
    return dense_bincount(x.reshape(x.size), size, weights.reshape(weights.size))


@kernel("UnsortedSegmentSum")
def unsorted_segment_sum(x: Tensor, segment_ids: Tensor, num_segments: Dim) -> Tensor:
    return ops.segment_sum(_countable(x), segment_ids, num_segments)
