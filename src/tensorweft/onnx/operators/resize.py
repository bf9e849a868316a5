"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorweft.errors import ArgumentError
from tensorweft.graph.sym import Dim
from tensorweft.onnx.operators import arguments
from tensorweft.onnx.operators.arguments import axes_of, numbers
from tensorweft.onnx.registry import operator
from tensorweft.onnx.size_arithmetic import meant_fraction, scaled_size
from tensorweft.ops.image.interpolation import Axis, Interpolation
from tensorweft.tensor.core import Tensor


def _scaled(size: Dim, scale: float) -> Axis:
    if not 0 < scale < math.inf:
        raise ArgumentError(f"a scale must be positive, not {scale}")
    return Axis(size, scaled_size(size, scale), *meant_fraction(scale).as_integer_ratio())


def _sized(sizes: Sequence[Dim], lengths: Sequence[Dim], policy: str) -> list[Axis]:
    pairs = list(zip(sizes, lengths, strict=True))
    if policy == "stretch":
        return [Axis(size, length, length, size) for size, length in pairs]
    down, up = pairs[0]
    for size, length in pairs:
        if (length * down < up * size) == {"not_larger": True, "not_smaller": False}[policy]:
            down, up = size, length
    return [Axis(size, (2 * size * up + down) // (2 * down), up, down) for size in sizes]


@operator("Upsample", "Resize")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    axes = [_scaled(size, scale) for size, scale in zip(x.shape, numbers(scales), strict=True)]
    return Interpolation(mode, "asymmetric", nearest="").resized(x, dict(enumerate(axes)))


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
    method = Interpolation(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return method.resized(x, dict(zip(chosen, changes, strict=True)))
