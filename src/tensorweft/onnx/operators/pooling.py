"""Pooling."""

from __future__ import annotations

from typing import Any

from tensorweft import ops
from tensorweft.onnx.operators.arguments import channels_first, channels_last
from tensorweft.onnx.operators.convolution import Ints, padding
from tensorweft.onnx.registry import operator
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor


def _sliding(auto_pad: str, ceil_mode: int, dilations: Ints, pads: Ints, strides: Ints) -> dict[str, Any]:
    widths = padding(auto_pad, pads)
    partial_windows = bool(ceil_mode) and not auto_pad.startswith("SAME")
    return {"stride": strides or 1, "padding": widths, "dilation": dilations or 1, "ceil_mode": partial_windows}


def _space(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> Tensor | tuple[Tensor, Tensor]:
    sliding = _sliding(auto_pad, ceil_mode, dilations, pads, strides)
    return channels_first(nn.max_pool(channels_last(x), kernel_shape, **sliding))


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sliding = _sliding(auto_pad, ceil_mode, dilations, pads, strides)
    return channels_first(nn.avg_pool(channels_last(x), kernel_shape, count_padding=bool(count_include_pad), **sliding))


operator("GlobalAveragePool")(lambda x: ops.mean(x, axis=_space(x), keepdims=True))
operator("GlobalMaxPool")(lambda x: ops.max(x, axis=_space(x), keepdims=True))
