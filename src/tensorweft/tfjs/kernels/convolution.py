"""Convolutions and morphological dilation, with their gradients."""

from __future__ import annotations

import math
from functools import partial

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.movement import window_counts
from tensorweft.graph.sym import Dim
from tensorweft.ops import nn
from tensorweft.ops.arguments import ShapeLike, as_shape
from tensorweft.ops.nn.geometry import PerAxis
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.backward import pulled_back
from tensorweft.tfjs.kernels.geometry import (
    Pad,
    channels_last,
    in_format,
    is_channels_first,
    patches,
    spatial,
    window_of,
)
from tensorweft.tfjs.kernels.products import fused_tail
from tensorweft.tfjs.kernels.registry import KERNELS, kernel


def _grouped(filter: Tensor, channels: Dim, depthwise: bool) -> tuple[Tensor, int]:
    """The filter as `nn.conv` takes it, and the number of groups."""
    if filter.ndim < 3 or (filter.shape[-2] != channels if depthwise else channels % filter.shape[-2]):
        raise ShapeError(f"a filter of shape {filter.shape} does not fit {channels} channels")
    if depthwise:
        filter = filter.reshape(*filter.shape[:-2], 1, channels * filter.shape[-1])
    return filter, int(channels // filter.shape[-2])


@kernel("Conv2D", "Conv3D", "FusedConv2D")
def conv(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    prelu_activation_weights: Tensor | None = None,
    *,
    strides: PerAxis = 1,
    pad: Pad,
    dilations: PerAxis = 1,
    dim_rounding_mode: str | None = None,
    data_format: str = "NHWC",
    activation: str = "linear",
    leakyrelu_alpha: float = 0.2,
    depthwise: bool = False,
) -> Tensor:
    window = window_of(x.shape, filter.shape[:-2], strides, dilations, pad, dim_rounding_mode, data_format)
    images = channels_last(x, data_format)
    weights, groups = _grouped(filter, images.shape[-1], depthwise)
    result = in_format(nn.conv(images, weights, groups=groups, **window._asdict()), data_format)
    bias, slopes = (along_channels(vector, x.ndim, data_format) for vector in (bias, prelu_activation_weights))
    return fused_tail(result, bias, activation, slopes, leakyrelu_alpha)


def along_channels(values: Tensor | None, ndim: int, data_format: str) -> Tensor | None:
    """A vector belongs to the channels; any other shape broadcasts as it is."""
    if values is None or values.ndim != 1 or not is_channels_first(data_format):
        return values
    return values.reshape(-1, *[1] * (ndim - 2))


@kernel("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_backprop_input(
    dy: Tensor,
    filter: Tensor,
    *,
    input_shape: ShapeLike,
    strides: PerAxis = 1,
    pad: Pad,
    dilations: PerAxis = 1,
    dim_rounding_mode: str | None = None,
    data_format: str = "NHWC",
    depthwise: bool = False,
) -> Tensor:
    shape = as_shape(input_shape)
    window = window_of(shape, filter.shape[:-2], strides, dilations, pad, dim_rounding_mode, data_format)
    weights, groups = _grouped(filter, shape[1 if is_channels_first(data_format) else -1], depthwise)
    sizes = spatial(shape, data_format)
    padded = tuple(size + sum(widths) for size, widths in zip(sizes, window.padding, strict=True))
    # TF.js ignores any part of dy that the forward convolution would not have produced.
    counts = window_counts(padded, filter.shape[:-2], window.stride, window.dilation)
    used = channels_last(dy, data_format)[:, *map(slice, counts)]
    result = nn.conv_transpose(used, weights, groups=groups, output_size=sizes, **window._asdict())
    return in_format(result, data_format)


@kernel("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")
def conv_backprop_filter(
    x: Tensor,
    dy: Tensor,
    *,
    filter_shape: ShapeLike,
    strides: PerAxis = 1,
    pad: Pad,
    dilations: PerAxis = 1,
    dim_rounding_mode: str | None = None,
    data_format: str = "NHWC",
    depthwise: bool = False,
) -> Tensor:
    forward = partial(conv, x, strides=strides, pad=pad, dilations=dilations, dim_rounding_mode=dim_rounding_mode)
    return pulled_back(partial(forward, data_format=data_format, depthwise=depthwise), ops.zeros(filter_shape), dy)


KERNELS.update(
    DepthwiseConv2dNative=partial(conv, depthwise=True),
    FusedDepthwiseConv2D=partial(conv, depthwise=True),
    DepthwiseConv2dNativeBackpropInput=partial(conv_backprop_input, depthwise=True),
    DepthwiseConv2dNativeBackpropFilter=partial(conv_backprop_filter, depthwise=True),
)


@kernel("Dilation2D")
def dilation(x: Tensor, filter: Tensor, *, strides: PerAxis = 1, pad: Pad, dilations: PerAxis = 1) -> Tensor:
    size = filter.shape[:-1]
    window = window_of(x.shape, size, strides, dilations, pad, None, "NHWC")
    sums = patches(x.astype(ops.float32), size, window, -math.inf) + filter.reshape(-1, filter.shape[-1])
    # Through the position, so that the first of equal sums gets the whole gradient.
    return ops.take_along_axis(sums, ops.argmax(sums, axis=3, keepdims=True), axis=3, mode="clip")[:, :, :, 0]


@kernel("Dilation2DBackpropInput")
def dilation_backprop_input(
    x: Tensor, filter: Tensor, dy: Tensor, *, strides: PerAxis = 1, pad: Pad, dilations: PerAxis = 1
) -> Tensor:
    return pulled_back(partial(dilation, filter=filter, strides=strides, pad=pad, dilations=dilations), x, dy)


@kernel("Dilation2DBackpropFilter")
def dilation_backprop_filter(
    x: Tensor, filter: Tensor, dy: Tensor, *, strides: PerAxis = 1, pad: Pad, dilations: PerAxis = 1
) -> Tensor:
    return pulled_back(partial(dilation, x, strides=strides, pad=pad, dilations=dilations), filter, dy)
