"""Reads images at new positions. Pixel `i` of an axis has the coordinate `i`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, get_args

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.sym import Dim, Shape
from tensorweft.ops.arguments import Operand, ShapeLike, as_floats, as_indices, as_node, as_shape, check_choice
from tensorweft.ops.image.interpolation import Axis, Interpolation
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.positions import gathered

Method = Literal["bilinear", "nearest"]
Filter = Literal["bicubic", "bilinear", "nearest"]
Border = Literal["constant", "nearest", "reflect", "wrap"]


def _batch(images: Operand, method: str, methods: object = Method) -> tuple[Tensor, bool]:
    """The images with a batch axis, as floats if they are to be blended, and whether the axis was added."""
    check_choice("method", method, get_args(methods))
    x = Tensor(as_node(images) if method == "nearest" else as_floats(images))
    if x.ndim not in (3, 4) or x.shape[-3] == 0 or x.shape[-2] == 0:
        raise ShapeError(f"images must be [batch, height, width, channels] or one such image, not {x.shape}")
    return (x[None], True) if x.ndim == 3 else (x, False)


def _height_and_width(size: ShapeLike) -> Shape:
    sizes = as_shape(size)
    if len(sizes) != 2:
        raise ShapeError(f"a size must be a height and a width, not {sizes}")
    return sizes


def resize(
    images: Operand,
    size: ShapeLike,
    *,
    method: Filter = "bilinear",
    align_corners: bool = False,
    half_pixel_centers: bool = True,
    antialias: bool = False,
) -> Tensor:
    """`images` with the height and width `size`. Only "nearest" keeps integers as integers.

    The images' outer edges coincide; or with `align_corners` the centres of their corner pixels; or without
    `half_pixel_centers` their first pixels, as in TensorFlow 1. `antialias` widens the filter when shrinking.
    """
    x, single = _batch(images, method, Filter)
    centres = "tf_half_pixel_for_nn" if method == "nearest" else "half_pixel"
    interpolation = Interpolation(
        mode="cubic" if method == "bicubic" else method,
        transform="align_corners" if align_corners else centres if half_pixel_centers else "asymmetric",
        nearest="round_prefer_ceil" if align_corners else "floor",
        cubic_a=-0.5 if antialias else -0.75,
        antialias=antialias,
        exclude_outside=antialias,
    )
    lengths = enumerate(_height_and_width(size), 1)
    x = interpolation.resized(x, {at: Axis(x.shape[at], length, length, x.shape[at]) for at, length in lengths})
    return x[0] if single else x


def _sampled(x: Tensor, image: Tensor, rows: Tensor, columns: Tensor, method: Method, fill: Tensor | None) -> Tensor:
    """`x[image, rows, columns]` at fractional coordinates. Pixels outside are `fill`, or else the nearest one."""
    height, width = x.shape[1:3]

    def pixel(row: Tensor, column: Tensor) -> Tensor:
        indices = [as_node(index, ops.int32) for index in (image, row, column)]
        found = Tensor(gathered(as_node(x), indices, "clip"))
        if fill is None:
            return found
        return ops.where(((row >= 0) & (row < height) & (column >= 0) & (column < width))[..., None], found, fill)

    def blend(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
        return first + (second - first) * share[..., None].astype(x.dtype)

    if method == "nearest":
        return pixel(ops.floor(rows + 0.5), ops.floor(columns + 0.5))
    top, left = ops.floor(rows), ops.floor(columns)
    upper, lower = (blend(pixel(row, left), pixel(row, left + 1), columns - left) for row in (top, top + 1))
    return blend(upper, lower, rows - top)


def crop_and_resize(
    images: Operand,
    boxes: Operand,
    box_indices: Operand,
    size: ShapeLike,
    *,
    method: Method = "bilinear",
    fill: Operand = 0,
) -> Tensor:
    """For each box, that part of the image `box_indices[box]` at the height and width `size`.

    A box is `[top, left, bottom, right]`, where 0 is the first pixel and 1 the last. What lies outside the image
    is `fill`, and a box of an image that does not exist gives zeros.
    """
    x, _ = _batch(images, method)
    corners, image = Tensor(as_floats(boxes)), Tensor(as_indices(box_indices))
    if image.ndim != 1 or corners.shape != (image.shape[0], 4):
        raise ShapeError(f"boxes must be [count, 4] and their indices [count], not {corners.shape} and {image.shape}")
    height, width = _height_and_width(size)
    rows, rows_inside = _spanning(corners[:, 0, None], corners[:, 2, None], height, x.shape[1])
    columns, columns_inside = _spanning(corners[:, 1, None], corners[:, 3, None], width, x.shape[2])
    image = image[:, None, None]
    crops = _sampled(x, image, rows[:, :, None], columns[:, None], method, None)
    inside = rows_inside[:, :, None, None] & columns_inside[:, None, :, None]
    crops = ops.where(inside, crops, ops.asarray(fill, dtype=x.dtype))
    return ops.where(((image >= 0) & (image < x.shape[0]))[..., None], crops, ops.zeros_like(crops))


def _spanning(first: Tensor, last: Tensor, count: Dim, size: Dim) -> tuple[Tensor, Tensor]:
    """`count` evenly spaced coordinates on an axis of `size` pixels, and which of them lie on it."""
    steps, gaps = (ops.arange(count, dtype=first.dtype), count - 1) if count != 1 else (ops.ones(1), 2)
    # Tested before the division, whose rounding could push the last pixel off the edge.
    scaled = first * (gaps - steps) + last * steps
    return scaled * (size - 1) / gaps, ((scaled >= 0) & (scaled <= gaps)) | (size == 1)


def _grid(x: Tensor, height: Dim, width: Dim) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = (ops.arange(size, dtype=ops.float32) for size in (height, width))
    return ops.arange(x.shape[0], dtype=ops.int32)[:, None, None], rows[:, None], columns


def transform(
    images: Operand,
    transforms: Operand,
    *,
    size: ShapeLike | None = None,
    method: Method = "bilinear",
    border: Border = "constant",
    fill: Operand = 0,
) -> Tensor:
    """Apply projective transforms `[a0, a1, a2, b0, b1, b2, c0, c1]`: one for all images, or one for each.

    The result at column `x` and row `y` is read from `((a0 x + a1 y + a2) / k, (b0 x + b1 y + b2) / k)`, with
    `k = c0 x + c1 y + 1`. `border` says how an image continues beyond its edges; "constant" is `fill`.
    """
    check_choice("border", border, get_args(Border))
    x, single = _batch(images, method)
    terms = Tensor(as_floats(transforms))
    if terms.shape not in ((8,), (1, 8), (x.shape[0], 8)):
        raise ShapeError(f"transforms must be [8] or [{x.shape[0]}, 8], not {terms.shape}")
    a0, a1, a2, b0, b1, b2, c0, c1 = ops.unstack(terms.reshape(-1, 8)[:, None, None], axis=-1)
    image, rows, columns = _grid(x, *(x.shape[1:3] if size is None else _height_and_width(size)))
    k = c0 * columns + c1 * rows + 1
    from_rows = _folded((b0 * columns + b1 * rows + b2) / k, x.shape[1], border)
    from_columns = _folded((a0 * columns + a1 * rows + a2) / k, x.shape[2], border)
    outside = ops.asarray(fill, dtype=x.dtype)
    result = ops.where((k == 0)[..., None], outside, _sampled(x, image, from_rows, from_columns, method, outside))
    return result[0] if single else result


def _folded(coordinate: Tensor, size: Dim, border: Border) -> Tensor:
    if border == "constant":
        return coordinate
    if border == "reflect":
        phase = coordinate % (2 * size)
        coordinate = ops.where(phase >= size, 2 * size - 1 - phase, phase)
    elif border == "wrap" and size > 1:
        # As in TensorFlow, turns are counted in lengths of size - 1 but taken back in lengths of size.
        turns = ops.where(coordinate > size - 1, coordinate // (size - 1), 0)
        coordinate = coordinate - size * ops.where(coordinate < 0, -1 - (-coordinate) // (size - 1), turns)
    return ops.minimum(ops.maximum(coordinate, 0), size - 1)


def rotate(
    images: Operand,
    radians: float,
    *,
    center: float | Sequence[float] = 0.5,
    method: Method = "nearest",
    fill: Operand = 0,
) -> Tensor:
    """`images` turned anticlockwise about `center`, `(x, y)` in fractions of their width and height.

    `fill`, a number or one for each channel, covers the corners that come into view.
    """
    x, single = _batch(images, method)
    image, rows, columns = _grid(x, *x.shape[1:3])
    centre_x, centre_y = ops.broadcast_to(ops.asarray(center, dtype=ops.float32), [2])
    centre_x, centre_y = centre_x * x.shape[2], centre_y * x.shape[1]
    right, down, sine, cosine = columns - centre_x, rows - centre_y, math.sin(radians), math.cos(radians)
    from_rows, from_columns = right * sine + down * cosine + centre_y, right * cosine - down * sine + centre_x
    result = _sampled(x, image, from_rows, from_columns, method, ops.asarray(fill, dtype=x.dtype))
    return result[0] if single else result
