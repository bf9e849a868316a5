"""Pooling and local response normalisation, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tensorweft import ops
from tensorweft.graph.sym import Shape, product
from tensorweft.ops import nn
from tensorweft.ops.nn.geometry import PerAxis, per_axis
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.arithmetic import without_nan
from tensorweft.tfjs.kernels.backward import pulled_back
from tensorweft.tfjs.kernels.geometry import Pad, Window, channels_last, in_format, patches, window_of
from tensorweft.tfjs.kernels.registry import KERNELS, kernel


def maximum(x: Tensor, size: Shape, window: Window) -> Tensor:
    """TF.js passes over NaN."""
    return nn.max_pool(without_nan(x, -math.inf), size, **window._asdict())


def average(x: Tensor, size: Shape, window: Window) -> Tensor:
    """A window that holds nothing but padding gives zero."""
    means = nn.avg_pool(x, size, **window._asdict())
    if all(max(widths) < span for widths, span in zip(window.padding, size, strict=True)):
        return means
    return ops.where(maximum(ops.ones((1, *x.shape[1:-1], 1)), size, window) > 0, means, 0)


def _average_with_padding(x: Tensor, size: Shape, window: Window) -> Tensor:
    """TF.js's gradient kernels divide by the whole window, also where the forward kernel leaves padding out."""
    return nn.avg_pool(x, size, count_padding=True, **window._asdict())


Combine = Callable[[Tensor, Shape, Window], Tensor]


def pool(
    combine: Combine,
    x: Tensor,
    *,
    filter_size: PerAxis,
    strides: PerAxis,
    pad: Pad,
    dim_rounding_mode: str | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    size = per_axis("filterSize", filter_size, x.ndim - 2)
    window = window_of(x.shape, size, strides, 1, pad, dim_rounding_mode, data_format)
    pooled = in_format(combine(channels_last(x, data_format), size, window), data_format)
    # TF.js skips a 1 × 1 pooling that keeps the shape, even if strides and padding would move the values.
    return x if size == (1, 1) and pooled.shape == x.shape else pooled


def _pool_grad(
    combine: Combine,
    dy: Tensor,
    input: Tensor,
    *,
    filter_size: PerAxis,
    strides: PerAxis,
    pad: Pad,
    dim_rounding_mode: str | None = None,
) -> Tensor:
    forward = partial(
        pool, combine, filter_size=filter_size, strides=strides, pad=pad, dim_rounding_mode=dim_rounding_mode
    )
    return pulled_back(forward, input, dy)


for _suffix in ("", "3D"):
    KERNELS[f"MaxPool{_suffix}"] = partial(pool, maximum)
    KERNELS[f"AvgPool{_suffix}"] = partial(pool, average)
    KERNELS[f"MaxPool{_suffix}Grad"] = partial(_pool_grad, maximum)
    KERNELS[f"AvgPool{_suffix}Grad"] = partial(_pool_grad, _average_with_padding)


@kernel("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Tensor, *, filter_size: PerAxis, strides: PerAxis, pad: Pad, include_batch_in_index: bool = False
) -> tuple[Tensor, Tensor]:
    """Also the row-major position of each maximum, within its image or within the whole batch."""
    size = per_axis("filterSize", filter_size, 2)
    window = window_of(x.shape, size, strides, 1, pad, None, "NHWC")
    taps = ops.argmax(patches(without_nan(x.astype(ops.float32), -math.inf), size, window, -math.inf), axis=3)
    counted = x.shape if include_batch_in_index else (1, *x.shape[1:])
    places = ops.broadcast_to(ops.arange(product(counted), dtype=ops.int32).reshape(counted), x.shape)
    chosen = ops.take_along_axis(patches(places, size, window, -1), taps[:, :, :, None], axis=3, mode="clip")
    return maximum(x, size, window), chosen[:, :, :, 0]


@kernel("LRN")
def lrn(x: Tensor, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5) -> Tensor:
    width = 2 * depth_radius + 1
    squares = ops.square(x).reshape(product(x.shape[:-1]), x.shape[-1], 1)
    means = nn.avg_pool(squares, width, stride=1, padding=depth_radius, count_padding=True)
    return x * (bias + alpha * width * means.reshape(x.shape)) ** -beta


@kernel("LRNGrad")
def lrn_grad(
    x: Tensor, dy: Tensor, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    return pulled_back(partial(lrn, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta), x, dy)
