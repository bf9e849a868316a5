"""Resize. Source positions are exact fractions of integers, so no pixel is misplaced at any size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorweft import ops
from tensorweft.errors import ArgumentError
from tensorweft.graph import dtypes
from tensorweft.graph.sym import MAX_SIZE, Dim, Sym, ceil_div
from tensorweft.onnx.operators import arguments
from tensorweft.onnx.operators.arguments import axes_of, numbers
from tensorweft.onnx.registry import operator
from tensorweft.tensor.core import Tensor

_SIMPLE_DENOMINATOR = 4096


class _Axis(NamedTuple):
    """An axis that goes from `size` to `length` elements, at the scale `up / down`."""

    size: Dim
    length: Dim
    up: Dim
    down: Dim
    region: tuple[float, float] = (0.0, 1.0)


class _Positions(NamedTuple):
    """Each result's position in the source, as `whole + rest / unit`."""

    whole: Tensor
    rest: Tensor
    unit: Dim


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel, at distances that are not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return ops.where(distance <= 1, near, ops.where(distance < 2, far, 0))


def _scaled(size: Dim, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise ArgumentError(f"a scale must be positive, not {scale}")
    ratio = Fraction(scale).limit_denominator(_SIMPLE_DENOMINATOR)
    if ratio == scale:
        return _Axis(size, size * ratio.numerator // ratio.denominator, *ratio.as_integer_ratio())
    # The length is a float32 product in onnxruntime, which no symbolic size can follow.
    length = int(np.float32(scale) * np.float32(int(size)))
    return _Axis(size, length, *(ratio if np.float32(ratio) == scale else Fraction(scale)).as_integer_ratio())


def _sized(sizes: Sequence[Dim], lengths: Sequence[Dim], policy: str) -> list[_Axis]:
    pairs = list(zip(sizes, lengths, strict=True))
    if policy == "stretch":
        return [_Axis(size, length, length, size) for size, length in pairs]
    down, up = pairs[0]
    for size, length in pairs:
        if (length * down < up * size) == {"not_larger": True, "not_smaller": False}[policy]:
            down, up = size, length
    return [_Axis(size, (2 * size * up + down) // (2 * down), up, down) for size in sizes]


def _line(axis: _Axis, transform: str) -> tuple[Dim, Dim, Dim]:
    """`(a, b, c)` such that result `i` lies at `(a * i + b) / c`."""
    size, length, up, down, _ = axis
    if transform in ("align_corners", "pytorch_half_pixel") and length == 1:
        return 0, 0, 1
    if isinstance(up, Sym) or isinstance(down, Sym):
        factor = up // down
        up, down = (factor, 1) if isinstance(factor, int) and factor > 0 else (up, down)
    else:
        up, down = Fraction(up, down).as_integer_ratio()
    return {
        "asymmetric": (down, 0, up),
        "half_pixel": (2 * down, down - up, 2 * up),
        "pytorch_half_pixel": (2 * down, down - up, 2 * up),
        "half_pixel_symmetric": (2 * down, (1 - length) * down + (size - 1) * up, 2 * up),
        "tf_half_pixel_for_nn": (2 * down, down, 2 * up),
        "align_corners": (size - 1, 0, length - 1),
    }[transform]


def _cropped(axis: _Axis) -> Tensor:
    (start, end), last = axis.region, axis.size - 1
    if axis.length == 1:
        return ops.full(1, (start + end) / 2) * last
    return (ops.arange(axis.length, dtype=dtypes.float32) * (end - start) * last / (axis.length - 1)) + ops.asarray(
        start
    ) * last


@dataclass(frozen=True)
class _Method:
    mode: str
    transform: str
    nearest: str
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0

    def resized(self, x: Tensor, axes: dict[int, _Axis]) -> Tensor:
        smooth = self.mode != "nearest"
        y = ops.astype(x, dtypes.float32) if smooth and x.dtype != dtypes.float64 else x
        for at, axis in axes.items():
            if axis.length == 0:
                y = arguments.narrow(y, at, 0, 0)
            elif axis.size == 0:
                raise ArgumentError(f"an empty axis cannot be resized to {axis.length}")
            elif axis.up != axis.down or axis.region != (0, 1):
                y = (self._interpolated if smooth else self._nearest)(y, at, axis)
                if self.transform == "tf_crop_and_resize":
                    source = arguments.along(_cropped(axis), at, y.ndim)
                    y = ops.where(
                        (source < 0) | (source > axis.size - 1), ops.asarray(self.extrapolation, dtype=y.dtype), y
                    )
        if smooth and x.dtype.kind != "f":
            y = ops.clip(ops.round(y), float(dtypes.lowest(x.dtype)), float(dtypes.highest(x.dtype)))
        return ops.astype(y, x.dtype)

    def _positions(self, axis: _Axis) -> _Positions:
        if self.transform == "tf_crop_and_resize":
            source = _cropped(axis)
            return _Positions(ops.astype(ops.floor(source), dtypes.int32), source - ops.floor(source), 1)
        slope, offset, unit = _line(axis, self.transform)
        fits = (
            slope * axis.length + 2 * unit * (axis.size if self.transform == "half_pixel_symmetric" else 1) < MAX_SIZE
        )
        numerator = ops.arange(axis.length, dtype=dtypes.int32 if fits else dtypes.int64) * slope + offset
        return _Positions(ops.astype(numerator // unit, dtypes.int32), numerator % unit, unit)

    def _nearest(self, x: Tensor, at: int, axis: _Axis) -> Tensor:
        whole, rest, unit = self._positions(axis)
        rule = self.nearest or ("ceil" if axis.up < axis.down else "floor")
        if rule != "floor":
            whole = (
                whole
                + {"ceil": rest > 0, "round_prefer_floor": 2 * rest > unit, "round_prefer_ceil": 2 * rest >= unit}[rule]
            )
        return ops.take(x, whole, axis=at, mode="clip")

    def _interpolated(self, x: Tensor, at: int, axis: _Axis) -> Tensor:
        whole, rest, unit = self._positions(axis)
        radius: Dim = {"linear": 1, "bilinear": 1, "cubic": 2}[self.mode]
        stretched = self.antialias and axis.up < axis.down
        radius = ceil_div(radius * axis.down, axis.up) if stretched else radius
        taps = ops.arange(1 - radius, radius + 1, dtype=dtypes.int32)
        index, distance = whole[:, None] + taps, abs(taps - ops.astype(rest, x.dtype)[:, None] / unit)
        distance = distance * axis.up / axis.down if stretched else distance
        weights = cubic_weight(distance, self.cubic_a) if self.mode == "cubic" else ops.maximum(1 - distance, 0)
        if self.exclude_outside:
            weights = ops.where((index >= 0) & (index < axis.size), weights, 0)
        if self.exclude_outside or stretched:
            weights = weights / ops.sum(weights, axis=1, keepdims=True)
        weights = ops.reshape(weights, (*weights.shape, *[1] * (x.ndim - 1 - at)))
        return ops.sum(ops.take(x, index, axis=at, mode="clip") * weights, axis=at + 1)


@operator("Upsample", "Resize")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    axes = [_scaled(size, scale) for size, scale in zip(x.shape, numbers(scales), strict=True)]
    return _Method(mode, "asymmetric", nearest="").resized(x, dict(enumerate(axes)))


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    chosen = axes_of(axes, x.ndim)
    before = [x.shape[at] for at in chosen]
    if sizes is not None and sizes.size:
        changes = _sized(before, arguments.sizes(sizes), keep_aspect_ratio_policy)
    elif scales is not None:
        changes = [_scaled(size, scale) for size, scale in zip(before, numbers(scales), strict=True)]
    else:
        raise ArgumentError("needs either scales or sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        bounds = numbers(roi)
        changes = [axis._replace(region=(bounds[at], bounds[at + len(chosen)])) for at, axis in enumerate(changes)]
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return method.resized(x, dict(zip(chosen, changes, strict=True)))
