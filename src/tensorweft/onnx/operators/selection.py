"""Operators that choose elements by their values. A result whose size depends on them costs one small read-back."""

from __future__ import annotations

import numpy as np

from tensorweft import ops
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import HostArray
from tensorweft.onnx import elements
from tensorweft.onnx.operators import text
from tensorweft.onnx.operators.arguments import scalar, size
from tensorweft.onnx.registry import operator
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.host import call_on_host


@operator("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return ops.top_k(x, size(k), axis=axis, largest=bool(largest))


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return ops.stack(ops.nonzero(x if x.ndim else x[None]))


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.take(x, ops.nonzero(condition)[0], axis=axis)


def _row_ranks(rows: Tensor) -> Tensor:
    """Integers that compare as the rows of a matrix do. Each round merges neighbouring columns."""
    ranks = ops.unique_inverse(rows).inverse_indices
    while ranks.shape[1] > 1:
        pairs = ops.reshape(ops.pad(ranks, [(0, 0), (0, ranks.shape[1] % 2)]), (rows.shape[0], -1, 2))
        ranks = ops.unique_inverse(pairs[..., 0] * rows.size + pairs[..., 1]).inverse_indices
    return ranks[:, 0]


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    keys = text.ranks(x) if elements.element_of(x) == elements.STRING else x
    if axis is not None:
        rows = ops.moveaxis(keys, axis, 0)
        keys = _row_ranks(ops.reshape(rows, (rows.shape[0], -1))) if x.size else ops.zeros(rows.shape[0])
    _, first, inverse, counts = ops.unique_all(ops.reshape(keys, keys.size))
    if not sorted:
        order = ops.argsort(first)
        first, inverse, counts = ops.take(first, order), ops.take(ops.argsort(order), inverse), ops.take(counts, order)
    return ops.take(x, first, axis=axis), first, inverse, counts


def _survivors(boxes: HostArray, candidates: HostArray, most: int, threshold: float) -> list[int]:
    """`boxes` are rows of lower corner, upper corner and area, and `candidates` come best first."""
    kept: list[int] = []
    while candidates.size and len(kept) < most:
        kept.append(candidates[0])
        best, candidates = boxes[candidates[0]], candidates[1:]
        others = boxes[candidates]
        sides = np.minimum(others[:, 2:4], best[2:4]) - np.maximum(others[:, :2], best[:2])
        shared = np.maximum(sides, 0).prod(axis=1)
        with np.errstate(invalid="ignore"):
            candidates = candidates[~(shared / (others[:, 4] + best[4] - shared) > threshold)]
    return kept


def _suppress(
    boxes: HostArray, order: HostArray, counts: HostArray, most: HostArray, iou: HostArray
) -> list[HostArray]:
    chosen = [
        (image, kind, box)
        for (image, kind), count in np.ndenumerate(counts)
        for box in _survivors(boxes[image], order[image, kind, :count], most.item(), iou.item())
    ]
    return [np.array(chosen, np.int64).reshape(-1, 3)]


@operator("NonMaxSuppression", on_host=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Sorting and thresholds run on the device, and the greedy choice, which is sequential, on the host."""
    one, other = boxes[..., :2], boxes[..., 2:]
    low, high = (
        (one - other / 2, one + other / 2) if center_point_box else (ops.minimum(one, other), ops.maximum(one, other))
    )
    described = ops.concat([low, high, ops.prod(high - low, axis=-1, keepdims=True)], axis=-1)
    most, iou_threshold, score_threshold = (
        ops.asarray(default) if given is None or given.size == 0 else scalar(given)
        for given, default in ((most, 0), (iou_threshold, 0.0), (score_threshold, -np.inf))
    )
    counts = ops.count_nonzero(scores > score_threshold, axis=-1)
    order = ops.astype(ops.argsort(ops.where(ops.isnan(scores), -np.inf, scores), descending=True), dtypes.int32)
    inputs = [described, order, counts, most, iou_threshold]
    return call_on_host("NonMaxSuppression", _suppress, inputs, [["chosen", None]])[0]
