"""Convolution and its transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorweft import ops
from tensorweft.graph.movement import dilated, window_counts
from tensorweft.onnx.operators.arguments import channels_first, channels_last, integers, one_type, sizes
from tensorweft.onnx.registry import operator
from tensorweft.ops import nn
from tensorweft.ops.nn.geometry import Padding
from tensorweft.tensor.core import Tensor

Ints = Sequence[int]


def padding(auto_pad: str, pads: Ints | None) -> Padding:
    if auto_pad not in ("NOTSET", ""):
        return {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}[auto_pad]
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)) if pads else 0


def _window_first(w: Tensor) -> Tensor:
    return ops.permute_dims(w, (*range(2, w.ndim), 1, 0))


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    one_type(x, w)
    y = nn.conv(
        channels_last(x),
        _window_first(w),
        b,
        stride=strides or 1,
        padding=padding(auto_pad, pads),
        dilation=dilations or 1,
        groups=group,
    )
    return channels_first(y)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank = x.ndim - 2
    strides, dilations, extra = strides or [1] * rank, dilations or [1] * rank, output_padding or [0] * rank
    widths = padding(auto_pad, pads)
    if output_shape or auto_pad.startswith("SAME"):
        widths = []
        for axis, (size, width) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
            natural = (size - 1) * strides[axis] + dilated(width, dilations[axis]) + extra[axis]
            surplus = natural - (output_shape[axis - rank] if output_shape else size * strides[axis])
            before = max(surplus // 2 if auto_pad == "SAME_UPPER" else surplus - surplus // 2, 0)
            widths.append((before, surplus - before))
    y = nn.conv_transpose(
        channels_last(x),
        _window_first(w),
        b,
        stride=strides,
        padding=widths,
        dilation=dilations,
        groups=group,
        output_padding=extra,
    )
    return channels_first(y)


@operator("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    space, block = sizes(image_shape), integers(block_shape)
    rank, taps = len(block), math.prod(block)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    padded = tuple(size + sum(pads[axis::rank]) for axis, size in enumerate(space))
    counts = window_counts(padded, tuple(block), tuple(strides), tuple(dilations))
    # A transposed convolution in which each tap has a channel of its own.
    patches, one_tap = (
        ops.reshape(columns, (-1, taps, *counts)),
        ops.reshape(ops.eye(taps, dtype=columns.dtype), (taps, 1, *block)),
    )
    images = nn.conv_transpose(
        channels_last(patches),
        _window_first(one_tap),
        stride=strides,
        padding=padding("NOTSET", pads),
        dilation=dilations,
        output_size=space,
    )
    return ops.reshape(images, (columns.shape[0], columns.shape[1] // taps, *space))
