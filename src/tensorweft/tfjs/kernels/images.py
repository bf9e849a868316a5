"""Kernels for images and boxes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tensorweft import ops
from tensorweft.errors import ArgumentError, ShapeError
from tensorweft.graph.sym import Dim
from tensorweft.ops.arguments import Operand, ShapeLike, as_size
from tensorweft.ops.image import resampling
from tensorweft.ops.image.resampling import Border, Method
from tensorweft.ops.image.suppression import Selection, non_max_suppression
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.backward import pulled_back
from tensorweft.tfjs.kernels.registry import KERNELS, kernel

_OPAQUE = 255


def resize(
    method: Method, images: Tensor, size: ShapeLike, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return resampling.resize(
        images, size, method=method, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )


def _resize_grad(method: Method, dy: Tensor, images: Tensor, *, align_corners: bool = False) -> Tensor:
    """TF.js's gradient kernels ignore halfPixelCenters."""
    return pulled_back(partial(resize, method, size=dy.shape[1:3], align_corners=align_corners), images, dy)


KERNELS.update(
    ResizeBilinear=partial(resize, "bilinear"),
    ResizeNearestNeighbor=partial(resize, "nearest"),
    ResizeBilinearGrad=partial(_resize_grad, "bilinear"),
    ResizeNearestNeighborGrad=partial(_resize_grad, "nearest"),
)


@kernel("CropAndResize")
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    crop_size: ShapeLike,
    *,
    method: Method = "bilinear",
    extrapolation_value: float = 0,
) -> Tensor:
    pictures = image.astype(ops.float32)
    return resampling.crop_and_resize(pictures, boxes, box_ind, crop_size, method=method, fill=extrapolation_value)


@kernel("FlipLeftRight")
def flip_left_right(image: Tensor) -> Tensor:
    return ops.flip(image, axis=2)


@kernel("RotateWithOffset")
def rotate_with_offset(
    image: Tensor, *, radians: float, fill_value: Operand = 0, center: float | Sequence[float] = 0.5
) -> Tensor:
    return resampling.rotate(image, radians, center=center, fill=fill_value)


@kernel("Transform")
def transform(
    image: Tensor,
    transforms: Tensor,
    output_shape: ShapeLike | None = None,
    fill_value: Operand = 0,
    *,
    interpolation: Method = "nearest",
    fill_mode: Border = "constant",
) -> Tensor:
    return resampling.transform(
        image, transforms, size=output_shape, method=interpolation, border=fill_mode, fill=fill_value
    )


@kernel("NonMaxSuppressionV5")
def soft_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Dim | Tensor,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0,
) -> Selection:
    return non_max_suppression(
        boxes,
        scores,
        max_output_size,
        iou_threshold=float(iou_threshold),
        score_threshold=float(score_threshold),
        soft_sigma=float(soft_nms_sigma),
    )


@kernel("NonMaxSuppressionV4")
def padded_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Dim | Tensor,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Tensor, Tensor]:
    chosen = soft_suppression(boxes, scores, max_output_size, iou_threshold, score_threshold).indices
    spare = as_size(max_output_size) - chosen.size if pad_to_max_output_size else 0
    return ops.pad(chosen, (0, spare)), ops.asarray(chosen.size, dtype=ops.int32)


@kernel("NonMaxSuppressionV3")
def suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Dim | Tensor,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
) -> Tensor:
    return soft_suppression(boxes, scores, max_output_size, iou_threshold, score_threshold).indices


def _rgba(image: Tensor, alpha: int) -> Tensor:
    """A grey, RGB or RGBA image with four channels."""
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ShapeError(f"an image must be [height, width] or have 1, 3 or 4 channels, not the shape {image.shape}")
    if image.shape[2:] in ((), (1,)):
        image = ops.broadcast_to(image.reshape(*image.shape[:2], 1), (*image.shape[:2], 3))
    return ops.pad(image, [(0, 0), (0, 0), (0, 4 - image.shape[2])], constant_values=alpha)


@kernel("FromPixels")
def from_pixels(pixels: Tensor, *, num_channels: int = 3) -> Tensor:
    """An image array stands for the canvas."""
    if not 1 <= num_channels <= 4:
        raise ArgumentError(f"numChannels must be from 1 to 4, not {num_channels}")
    return _rgba(pixels.astype(ops.int32), _OPAQUE)[..., :num_channels]


@kernel("Draw")
def draw(image: Tensor, *, options: Mapping[str, Any] | None = None) -> Tensor:
    """What the canvas would hold, as uint8 RGBA. Floats range from 0 to 1, and integers from 0 to 255."""
    alpha = ((options or {}).get("imageOptions") or {}).get("alpha") or 1
    levels = ops.floor(image * _OPAQUE + 0.5) if image.dtype.kind == "f" else image.astype(ops.int32)
    return ops.clip(_rgba(levels, math.floor(_OPAQUE * alpha + 0.5)), 0, _OPAQUE).astype(ops.uint8)
