"""Convolution and its transpose."""

from __future__ import annotations

import math
from typing import Any

from tensorweft import ops
from tensorweft.graph.movement import dilated, window_counts
from tensorweft.onnx.operators.arguments import channels_first, channels_last, integers, one_type, sizes
from tensorweft.onnx.operators.window import Ints, Window
from tensorweft.onnx.registry import operator
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor


def _window_first(w: Tensor) -> Tensor:
    return ops.permute_dims(w, (*range(2, w.ndim), 1, 0))


@operator("Conv", attributes_of=Window)
def conv(x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int = 1, **window: Any) -> Tensor:
    one_type(x, w)
    return channels_first(nn.conv(channels_last(x), _window_first(w), b, groups=group, **Window(**window).sliding()))


@operator("ConvTranspose", attributes_of=Window)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    **attributes: Any,
) -> Tensor:
    window, rank = Window(**attributes), x.ndim - 2
    sliding, extra = window.sliding(), output_padding or [0] * rank
    if output_shape or window.auto_pad.startswith("SAME"):
        sliding["padding"] = []
        for axis, (size, width) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
            natural = (size - 1) * window.stride(axis) + dilated(width, window.dilation(axis)) + extra[axis]
            surplus = natural - (output_shape[axis - rank] if output_shape else size * window.stride(axis))
            before = max(surplus // 2 if window.auto_pad == "SAME_UPPER" else surplus - surplus // 2, 0)
            sliding["padding"].append((before, surplus - before))
    return channels_first(
        nn.conv_transpose(channels_last(x), _window_first(w), b, groups=group, output_padding=extra, **sliding)
    )


@operator("Col2Im", attributes_of=Window)
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any) -> Tensor:
    window, space, block = Window(**attributes), sizes(image_shape), integers(block_shape)
    axes, taps = range(len(block)), math.prod(block)
    padded = tuple(size + sum(window.padding(axis)) for axis, size in enumerate(space))
    counts = window_counts(padded, tuple(block), tuple(map(window.stride, axes)), tuple(map(window.dilation, axes)))
    # A transposed convolution in which each tap has a channel of its own.
    patches = channels_last(ops.reshape(columns, (-1, taps, *counts)))
    one_tap = ops.reshape(ops.eye(taps, dtype=columns.dtype), (*block, 1, taps))
    images = nn.conv_transpose(patches, one_tap, output_size=space, **window.sliding())
    return ops.reshape(images, (columns.shape[0], columns.shape[1] // taps, *space))
