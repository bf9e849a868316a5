"""Operators that read images at positions given as data."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from tensorweft import ops
from tensorweft.graph import dtypes
from tensorweft.graph.sym import Dim, product
from tensorweft.onnx.operators.arguments import (
    along,
    channels_first,
    channels_last,
    pick,
    positions,
    size,
    sizes,
    widened,
)
from tensorweft.onnx.operators.window import Ints, Window
from tensorweft.onnx.registry import MICROSOFT, operator
from tensorweft.ops.image.interpolation import cubic_weight
from tensorweft.tensor.core import Tensor

# For one axis: the pixels that take part in each sample, and their weights.
Taps: TypeAlias = list[tuple[Tensor, Tensor]]
_FAR = 2.0**30


def _whole(position: Tensor) -> Tensor:
    return ops.astype(ops.clip(position, -_FAR, _FAR), dtypes.int32)


def _taps(position: Tensor, mode: str = "linear") -> Taps:
    if mode == "nearest":
        return [(_whole(ops.round(position)), ops.ones((), dtype=position.dtype))]
    below, fraction = _whole(ops.floor(position)), position - ops.floor(position)
    if mode == "linear":
        return [(below, 1 - fraction), (below + 1, fraction)]
    return [(below + step, cubic_weight(abs(fraction - step), -0.75)) for step in range(-1, 3)]


def _terms(image: Tensor, leading: Sequence[Tensor], axes: Sequence[Taps]) -> Iterator[Tensor]:
    """The weighted pixels of `image`, `[*leading, *space, channels]`, which is zero outside."""
    for corner in itertools.product(*axes):
        weight = functools.reduce(ops.multiply, (weight for _, weight in corner))
        yield pick(image, *leading, *(index for index, _ in corner), mode="zero") * weight[..., None]


def _sampled(image: Tensor, leading: Sequence[Tensor], axes: Sequence[Taps]) -> Tensor:
    return functools.reduce(ops.add, _terms(image, leading, axes))


def _reflected(position: Tensor, extent: Dim, align_corners: int) -> Tensor:
    """Mirrored about the centres of the outer pixels, or about their outer edges."""
    margin, span = (0.0, extent - 1) if align_corners else (0.5, extent)
    if span == 0:
        return ops.zeros_like(position)
    return span - abs((position + margin) % (2 * span) - span) - margin


@operator("GridSample", domain=MICROSOFT)
@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"nearest": "nearest", "linear": "linear", "cubic": "cubic"}[mode.removeprefix("bi")]
    axes = []
    for extent, unit in zip(x.shape[2:], ops.unstack(widened(grid), axis=-1)[::-1], strict=True):
        position = (unit + 1) / 2 * (extent - 1) if align_corners else ((unit + 1) * extent - 1) / 2
        if padding_mode == "reflection" and mode != "cubic":
            position = _reflected(position, extent, align_corners)
        taps = _taps(position, mode)
        if padding_mode == "reflection" and mode == "cubic":
            taps = [(_whole(_reflected(ops.astype(at, unit.dtype), extent, align_corners)), w) for at, w in taps]
        axes.append(taps if padding_mode == "zeros" else [(ops.clip(at, 0, extent - 1), w) for at, w in taps])
    sampled = _sampled(channels_last(x), [positions(grid.shape[:-1], 0)], axes)
    return ops.astype(channels_first(sampled), x.dtype)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    space = tuple(sizes(size)[2:])
    *columns, grid = ops.unstack(ops.expand_dims(widened(theta), axis=tuple(range(1, len(space) + 1))), axis=-1)
    for axis, (extent, column) in enumerate(zip(space, columns[::-1], strict=True)):
        twice = 2 * ops.astype(positions(space, axis), grid.dtype)[..., None]
        grid = grid + column * (twice / max(extent - 1, 1) - 1 if align_corners else (twice + 1) / extent - 1)
    return ops.astype(grid, theta.dtype)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    shifted = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else opset >= 16
    # Samples have the axes [region, row, column, sample row, sample column].
    left, top, right, bottom = (
        along(edge, 0, 5) for edge in ops.unstack(widened(rois) * spatial_scale - (0.5 if shifted else 0), axis=1)
    )
    axes, used = [], ops.ones((1,) * 6, dtype=dtypes.bool_)
    for axis, (start, end, bins) in enumerate([(top, bottom, output_height), (left, right, output_width)]):
        span, extent = end - start if shifted else ops.maximum(end - start, 1), x.shape[2 + axis]
        count, most = ops.asarray(float(sampling_ratio)), sampling_ratio or 1
        if not sampling_ratio:
            count = ops.ceil(span / bins)
            count = ops.where((count - 1) * bins >= span, count - 1, count)  # a GPU's division may round up
            most = max(size(ops.max(count)), 1) if rois.shape[0] else 1  # type: ignore[assignment]
        bin_, sample = (
            along(ops.arange(bins, dtype=dtypes.int32), 1 + axis, 5),
            along(ops.arange(most, dtype=dtypes.int32), 3 + axis, 5),
        )
        position = start + (bin_ + (sample + 0.5) / ops.maximum(count, 1)) * (span / bins)
        inside = (position >= -1) & (position <= extent)
        axes.append([(at, ops.where(inside, w, 0)) for at, w in _taps(ops.clip(position, 0, extent - 1))])
        used = used & (sample < count)[..., None]
    terms = _terms(channels_last(x), [along(batch_indices, 0, 5)], axes)
    if mode == "max":
        pooled = ops.max(ops.where(used, functools.reduce(ops.maximum, terms), -math.inf), axis=(3, 4))
        pooled = ops.where(ops.any(used, axis=(3, 4)), pooled, 0)
    else:
        total = ops.sum(ops.where(used, functools.reduce(ops.add, terms), 0), axis=(3, 4))
        pooled = total / ops.maximum(ops.sum(used, axis=(3, 4), dtype=dtypes.int32), 1)
    return ops.astype(channels_first(pooled), x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    corners = widened(rois[:, 1:]) * spatial_scale
    corners = _whole(ops.trunc(corners + ops.copysign(0.5, corners)))
    pooled = ops.take(x, ops.astype(rois[:, 0], dtypes.int32), axis=0)
    # The last axis is pooled and moved to the front, twice.
    for axis, bins in enumerate(reversed(pooled_shape)):
        start, last = (along(corners[:, at], 0, 5) for at in (axis, axis + 2))
        span, bin_ = ops.maximum(last - start + 1, 1), along(ops.arange(bins, dtype=dtypes.int32), 2, 5)
        offset = ops.arange(pooled.shape[-1], dtype=dtypes.int32) - start
        inside = (offset >= bin_ * span // bins) & (offset * bins < (bin_ + 1) * span)
        pooled = ops.max(ops.where(inside, pooled[:, :, None], -math.inf), axis=-1)
    return ops.where(pooled == -math.inf, 0, pooled)


@operator("DeformConv", attributes_of=Window)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **attributes: Any,
) -> Tensor:
    batch, window, space = x.shape[0], Window(**attributes), offset.shape[2:]
    rank = len(space)
    samples = (batch, offset_group, *w.shape[2:], *space)
    shifts = ops.unstack(ops.reshape(widened(offset), (*samples[: 2 + rank], rank, *space)), axis=2 + rank)
    axes = []
    for axis, shift in enumerate(shifts):
        tap = positions(samples, 2 + axis) * window.dilation(axis)
        corner = positions(samples, 2 + rank + axis) * window.stride(axis) - window.padding(axis)[0]
        axes.append(_taps(shift + (tap + corner)))
    image = ops.moveaxis(ops.reshape(x, (batch, offset_group, -1, *x.shape[2:])), 2, -1)
    patches = _sampled(image, [positions(samples, 0), positions(samples, 1)], axes)
    if mask is not None:
        patches = patches * ops.reshape(mask, (*samples, 1))
    columns = ops.reshape(ops.moveaxis(ops.astype(patches, x.dtype), -1, 2), (batch, group, product(w.shape[1:]), -1))
    y = ops.reshape(ops.reshape(w, (group, w.shape[0] // group, -1)) @ columns, (batch, w.shape[0], *space))
    return y if b is None else y + along(b, 1, y.ndim)
