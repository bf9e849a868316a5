"""Kernels that combine, order or count the elements along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph import build
from tensorweft.graph.sym import Dim
from tensorweft.ops import nn
from tensorweft.ops.arguments import Axes, as_axes, as_axis, as_node, as_size
from tensorweft.ops.manipulation import sliced
from tensorweft.ops.searching import insertion_points
from tensorweft.ops.sets import row_ranks
from tensorweft.ops.statistics import without_axes
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import Implementation
from tensorweft.tfjs.kernels.arithmetic import without_nan
from tensorweft.tfjs.kernels.registry import KERNELS, kernel


def _countable(x: Tensor) -> Tensor:
    return x.astype(ops.int32) if x.dtype.kind == "b" else x


def _totalling(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function` in TF.js's types, where the Array API would widen integers."""
    return lambda x, **settings: function(x, dtype=_countable(x).dtype, **settings)


def _extreme(combine: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """Of no elements, such as no detections, it is infinite, where the Array API would raise."""
    axes = as_axes(axis, x.ndim)
    return without_axes(build.reduce(as_node(x), combine, axes), axes, keepdims)


def _reducing(function: Callable[..., Tensor]) -> Implementation:
    return lambda x, axis=None, keep_dims=False: function(x, axis=axis, keepdims=keep_dims)


def _accumulating(function: Callable[..., Tensor]) -> Implementation:
    def accumulate(x: Tensor, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
        at = as_axis(axis, x.ndim)
        running = function(ops.flip(x, axis=at) if reverse else x, axis=at, include_initial=exclusive)
        running = sliced(running, at, 0, x.shape[at])
        return ops.flip(running, axis=at) if reverse else running

    return accumulate


KERNELS.update(
    All=_reducing(ops.all),
    Any=_reducing(ops.any),
    Mean=_reducing(ops.mean),
    Min=_reducing(partial(_extreme, "min")),
    Prod=_reducing(_totalling(ops.prod)),
    Sum=_reducing(_totalling(ops.sum)),
    Cumprod=_accumulating(_totalling(ops.cumulative_prod)),
    Cumsum=_accumulating(_totalling(ops.cumulative_sum)),
)


@kernel("Max")
def max_(x: Tensor, reduction_indices: Axes = None, keep_dims: bool = False) -> Tensor:
    return _extreme("max", x, reduction_indices, keep_dims)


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
    found = ops.unique_all(rows[:, 0] if rows.shape[1] == 1 else row_ranks(rows))
    order = ops.argsort(found.indices)
    return ops.take(x, found.indices[order], axis=at), ops.argsort(order)[found.inverse_indices].astype(ops.int32)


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
