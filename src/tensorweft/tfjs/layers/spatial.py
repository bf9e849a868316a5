"""Layers over sequences, images and volumes. Each works alike for any number of spatial axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorweft import ops
from tensorweft.graph.sym import Dim
from tensorweft.ops import image, nn
from tensorweft.ops.image.resampling import Method
from tensorweft.ops.nn.geometry import Padding, PerAxis, padding_widths, per_axis, positive_steps, spans_of
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import Implementation, call
from tensorweft.tfjs.kernels import convolution, pooling
from tensorweft.tfjs.kernels.geometry import channels_last, in_format
from tensorweft.tfjs.layers.core import activated, biased
from tensorweft.tfjs.layers.registry import Weights, layer


def _in_any_format(function: Implementation, x: Tensor, *, config: dict[str, Any], weights: Weights) -> Tensor:
    data_format = config.get("data_format") or "channels_last"
    [result] = call(function, [channels_last(x, data_format)], config | {"weights": weights})
    return activated(in_format(result, data_format) if result.ndim == x.ndim else result, config.get("activation"))


def spatial_layer(*patterns: str) -> Callable[[Implementation], Implementation]:
    """Register a function of a channels-last tensor, with 1, 2 and 3 for `{}`. The layer's activation follows it."""

    def register(function: Implementation) -> Implementation:
        layer(*(pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)))(partial(_in_any_format, function))
        return function

    return register


def _convolved(
    x: Tensor, kernel: Tensor, strides: PerAxis, padding: str, dilations: PerAxis, depthwise: bool
) -> Tensor:
    if padding == "causal":
        [span] = spans_of(kernel.shape[:1], tuple(map(int, per_axis("dilation_rate", dilations, 1))))
        x, padding = ops.pad(x, [(0, 0), (span - 1, 0), (0, 0)]), "valid"
    return convolution.conv(x, kernel, strides=strides, pad=padding, dilations=dilations, depthwise=depthwise)


def _keras_only(x: Tensor, setting: PerAxis | None) -> Any:
    """A setting that TF.js ignores. It lacks these layers for sequences, which therefore follow Keras."""
    return setting if x.ndim == 3 else None


@spatial_layer("Conv{}D")
def conv(
    x: Tensor,
    *,
    weights: Weights,
    strides: PerAxis = 1,
    padding: str = "valid",
    dilation_rate: PerAxis = 1,
    use_bias: bool = True,
) -> Tensor:
    return biased(_convolved(x, weights["kernel"], strides, padding, dilation_rate, False), weights, use_bias)


@spatial_layer("DepthwiseConv{}D")
def depthwise_conv(
    x: Tensor,
    *,
    weights: Weights,
    strides: PerAxis = 1,
    padding: str = "valid",
    dilation_rate: PerAxis = 1,
    use_bias: bool = True,
) -> Tensor:
    kernel = weights["depthwise_kernel" if "depthwise_kernel" in weights else "kernel"]
    return biased(_convolved(x, kernel, strides, padding, _keras_only(x, dilation_rate) or 1, True), weights, use_bias)


@spatial_layer("SeparableConv{}D")
def separable_conv(
    x: Tensor,
    *,
    weights: Weights,
    strides: PerAxis = 1,
    padding: str = "valid",
    dilation_rate: PerAxis = 1,
    use_bias: bool = True,
) -> Tensor:
    each = _convolved(x, weights["depthwise_kernel"], strides, padding, dilation_rate, True)
    return biased(nn.conv(each, weights["pointwise_kernel"]), weights, use_bias)


@spatial_layer("Conv{}DTranspose")
def conv_transpose(
    x: Tensor,
    *,
    weights: Weights,
    strides: PerAxis = 1,
    padding: str = "valid",
    dilation_rate: PerAxis = 1,
    output_padding: PerAxis | None = None,
    use_bias: bool = True,
) -> Tensor:
    kernel, rank = weights["kernel"], x.ndim - 2
    dilations = positive_steps("dilation_rate", _keras_only(x, dilation_rate) or 1, rank)
    axes = list(
        zip(x.shape[1:-1], per_axis("strides", strides, rank), spans_of(kernel.shape[:-2], dilations), strict=True)
    )
    if (extra := _keras_only(x, output_padding)) is None:
        sizes = [size * step + (max(span - step, 0) if padding == "valid" else 0) for size, step, span in axes]
    else:
        [(size, step, span)], [more] = axes, per_axis("output_padding", extra, rank)
        sizes = [(size - 1) * step + (span if padding == "valid" else span % 2) + more]
    y = nn.conv_transpose(x, kernel, stride=strides, padding=padding, dilation=dilations, output_size=sizes)
    return biased(y, weights, use_bias)


def _pooled(
    combine: pooling.Combine,
    x: Tensor,
    *,
    pool_size: PerAxis = 2,
    strides: PerAxis | None = None,
    padding: str = "valid",
) -> Tensor:
    return pooling.pool(combine, x, filter_size=pool_size, strides=strides or pool_size, pad=padding)


def _pooled_globally(combine: Callable[..., Tensor], x: Tensor, *, keepdims: bool = False) -> Tensor:
    return combine(x, axis=range(1, x.ndim - 1), keepdims=keepdims)


spatial_layer("MaxPooling{}D")(partial(_pooled, pooling.maximum))
spatial_layer("AveragePooling{}D")(partial(_pooled, pooling.average))
spatial_layer("GlobalMaxPooling{}D")(partial(_pooled_globally, ops.max))
spatial_layer("GlobalAveragePooling{}D")(partial(_pooled_globally, ops.mean))


def _margins(x: Tensor, widths: Any) -> list[tuple[Dim, Dim]]:
    """For sequences, Keras writes the one pair without a list around it."""
    listed = [widths] if x.ndim == 3 and isinstance(widths, list) and len(widths) == 2 else widths
    sizes = x.shape[1:-1]
    return list(zip(*padding_widths(listed, sizes, sizes, ()), strict=True))


@spatial_layer("ZeroPadding{}D")
def zero_padding(x: Tensor, *, padding: Padding = 1) -> Tensor:
    return ops.pad(x, [(0, 0), *_margins(x, padding), (0, 0)])


@spatial_layer("Cropping{}D")
def cropping(x: Tensor, *, cropping: Padding) -> Tensor:
    margins = _margins(x, cropping)
    return x[:, *(slice(before, size - after) for size, (before, after) in zip(x.shape[1:], margins, strict=False))]


@spatial_layer("UpSampling{}D")
def up_sampling(x: Tensor, *, size: PerAxis = 2, interpolation: Method = "nearest") -> Tensor:
    factors = per_axis("size", size, x.ndim - 2)
    if interpolation != "nearest":
        sizes = [own * factor for own, factor in zip(x.shape[1:], factors, strict=False)]
        return image.resize(x, sizes, method=interpolation, half_pixel_centers=False)
    for axis, factor in enumerate(factors, 1):
        x = ops.repeat(x, factor, axis=axis)
    return x


@layer("Resizing")
def resizing(
    x: Tensor, *, height: int, width: int, interpolation: Method = "bilinear", crop_to_aspect_ratio: bool = False
) -> Tensor:
    if crop_to_aspect_ratio:
        rows, columns = x.shape[1:3]
        tall, wide = min(rows, columns * height // width), min(columns, rows * width // height)
        x = x[:, (rows - tall) // 2 :, (columns - wide) // 2 :][:, :tall, :wide]
    return image.resize(x, (height, width), method=interpolation)


@layer("CenterCrop")
def center_crop(x: Tensor, *, height: int, width: int) -> Tensor:
    """TF.js samples a box instead of cutting it out, and enlarges an image that is too small."""
    rows, columns = x.shape[1:3]
    if rows < height or columns < width:
        return image.resize(x, (height, width), half_pixel_centers=False).astype(x.dtype)
    top, left = (rows - height) // 2, max((columns - width) // 2, int(columns > width))
    box = ops.asarray([top, left, top + height, left + width]) / ops.asarray([rows, columns] * 2)
    boxes = ops.broadcast_to(box, (x.shape[0], 4))
    return image.crop_and_resize(x, boxes, ops.arange(x.shape[0], dtype=ops.int32), (height, width), method="nearest")
