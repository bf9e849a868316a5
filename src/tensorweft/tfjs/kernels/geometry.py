"""TF.js's ways to describe sliding windows and the order of an image's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from tensorweft import ops
from tensorweft.errors import ArgumentError, ShapeError
from tensorweft.graph.node import apply
from tensorweft.graph.sym import Dim, Shape, product
from tensorweft.ops.arguments import as_node
from tensorweft.ops.nn.geometry import PerAxis, padding_widths, positive_steps, spans_of
from tensorweft.tensor.core import Tensor

# "same", "valid", one width for all sides, or a pair of widths for each axis of the tensor.
Pad: TypeAlias = str | int | Sequence[Sequence[int]]
Entry = TypeVar("Entry")
_CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW", "channels_first")
_CHANNELS_LAST = ("NWC", "NHWC", "NDHWC", "channels_last")


def is_channels_first(data_format: str) -> bool:
    if data_format not in _CHANNELS_FIRST + _CHANNELS_LAST:
        raise ArgumentError(f"unknown data format {data_format!r}")
    return data_format in _CHANNELS_FIRST


def channels_last(x: Tensor, data_format: str) -> Tensor:
    return ops.moveaxis(x, 1, -1) if is_channels_first(data_format) else x


def in_format(x: Tensor, data_format: str) -> Tensor:
    """Undoes `channels_last`."""
    return ops.moveaxis(x, -1, 1) if is_channels_first(data_format) else x


def spatial(entries: Sequence[Entry], data_format: str) -> Sequence[Entry]:
    """Of one entry for each axis, those that belong to neither the batch nor the channels."""
    return entries[2:] if is_channels_first(data_format) else entries[1:-1]


class Window(NamedTuple):
    """The keyword arguments of `nn.conv` and the pooling functions."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: list[tuple[Dim, Dim]]


def window_of(
    shape: Shape, size: Shape, strides: PerAxis, dilations: PerAxis, pad: Pad, rounding: str | None, data_format: str
) -> Window:
    """How a window of `size` slides over a tensor of `shape`. `rounding` may add a last, partial position."""
    sizes, rank = tuple(spatial(shape, data_format)), len(size)
    if len(sizes) != rank:
        raise ShapeError(f"a window of {size} needs a tensor with {rank + 2} axes, not the shape {shape}")
    steps, gaps = positive_steps("strides", strides, rank), positive_steps("dilations", dilations, rank)
    spans = spans_of(size, gaps)
    low, high = padding_widths(pad if isinstance(pad, str | int) else spatial(pad, data_format), sizes, spans, steps)
    if rounding not in (None, "floor", "round", "ceil"):
        raise ArgumentError(f"dimRoundingMode must be floor, round or ceil, not {rounding!r}")
    if rounding in ("round", "ceil") and not isinstance(pad, str):
        extra = [step - 1 if rounding == "ceil" else step // 2 for step in steps]
        high = tuple(after + more for after, more in zip(high, extra, strict=True))
    # An axis on which the window does not fit gives an empty result.
    axes = zip(low, high, sizes, spans, strict=True)
    return Window(steps, gaps, [(before, max(after, span - 1 - size - before)) for before, after, size, span in axes])


def patches(x: Tensor, size: Shape, window: Window, fill: float) -> Tensor:
    """`x` as `[batch, *positions, taps, channels]`."""
    padded = ops.pad(x, [(0, 0), *window.padding, (0, 0)], constant_values=fill)
    seen = Tensor(apply("windows", as_node(padded), window=size, strides=window.stride, dilations=window.dilation))
    return seen.reshape(*seen.shape[: x.ndim - 1], product(size), x.shape[-1])
