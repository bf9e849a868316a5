"""Kernels that rearrange, join, cut and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.limits import check_length
from tensorweft.graph.sym import Dim, Shape, product
from tensorweft.ops.arguments import Axes, Operand, ShapeLike, as_axis, as_shape, as_sizes, check_choice
from tensorweft.ops.manipulation import pieces
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.geometry import channels_last, in_format
from tensorweft.tfjs.kernels.registry import kernel

Pairs = Tensor | Sequence[Sequence[Dim]]


def _pairs(pairs: Pairs, count: int) -> list[Shape]:
    flat = as_shape(pairs if isinstance(pairs, Tensor) else [size for pair in pairs for size in pair])
    if len(flat) != 2 * count:
        raise ShapeError(f"{count} axes need a pair of widths each, not {list(flat)}")
    return [flat[at : at + 2] for at in range(0, len(flat), 2)]


@kernel("Reshape")
def reshape(x: Tensor, shape: ShapeLike) -> Tensor:
    return ops.reshape(x, shape)


@kernel("ExpandDims")
def expand_dims(input: Tensor, dim: Any = 0) -> Tensor:
    return ops.expand_dims(input, dim)


@kernel("Transpose")
def transpose(x: Tensor, perm: Any = None) -> Tensor:
    return x.T if perm is None else ops.permute_dims(x, [int(axis) for axis in as_sizes(perm)])


@kernel("Reverse")
def reverse(x: Tensor, dims: Axes = None) -> Tensor:
    return ops.flip(x, axis=dims)


@kernel("Tile")
def tile(x: Tensor, reps: ShapeLike) -> Tensor:
    return ops.tile(x, as_shape(reps))


@kernel("Concat")
def concat(*parts: Tensor, axis: Any = 0) -> Tensor:
    return ops.concat(parts, axis=as_axis(axis, parts[0].ndim))


@kernel("Pack")
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return ops.stack(parts, axis=axis)


@kernel("Unpack")
def unpack(value: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return ops.unstack(value, axis=axis)


@kernel("SplitV")
def split(x: Tensor, num_or_size_splits: ShapeLike, axis: Any = 0) -> list[Tensor]:
    at = as_axis(axis, x.ndim)
    if isinstance(num_or_size_splits, int):
        check_length("the parts", num_or_size_splits)
        sizes = [x.shape[at] // num_or_size_splits] * num_or_size_splits
    else:
        given = as_sizes(num_or_size_splits)
        sizes = [x.shape[at] - sum(given) - 1 if size == -1 else size for size in given]
    return pieces(x, sizes, at)


@kernel("Slice")
def slice_(x: Tensor, begin: ShapeLike, size: ShapeLike = ()) -> Tensor:
    """Axes that `begin` or `size` leave out are taken from their start, or to their end."""
    starts, counts = as_sizes(begin), as_sizes(size)
    if max(len(starts), len(counts)) > x.ndim:
        raise ShapeError(f"a slice at {starts} of sizes {counts} has more axes than the shape {x.shape}")
    key = []
    for whole, start, count in zip(x.shape, starts + (0,) * x.ndim, counts + (-1,) * x.ndim, strict=False):
        end = whole if count == -1 else start + count
        if not 0 <= start <= end <= whole:
            raise ShapeError(f"a slice at {starts} of sizes {counts} does not fit into the shape {x.shape}")
        key.append(slice(start, end))
    return x[tuple(key)]


@kernel("StridedSlice")
def strided_slice(
    x: Tensor,
    begin: ShapeLike,
    end: ShapeLike,
    strides: ShapeLike | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    starts = as_sizes(begin)
    steps = (1,) * len(starts) if strides is None else as_sizes(strides)
    key: list[Any] = []
    for at, (start, stop, step) in enumerate(zip(starts, as_sizes(end), steps, strict=False)):
        bit = 1 << at
        if (ellipsis_mask | new_axis_mask) & bit:
            key.append(... if ellipsis_mask & bit else None)
        elif shrink_axis_mask & bit:
            key.append(start)
        else:
            key.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return x[tuple(key)]


@kernel("PadV2")
def pad(x: Tensor, paddings: Pairs, constant_value: Operand = 0) -> Tensor:
    return ops.pad(x, _pairs(paddings, x.ndim), constant_values=constant_value)


@kernel("MirrorPad")
def mirror_pad(x: Tensor, paddings: Pairs, mode: str) -> Tensor:
    check_choice("mode", mode.lower(), ("reflect", "symmetric"))
    return ops.pad(x, _pairs(paddings, x.ndim), mode.lower())


@kernel("SpaceToBatchND")
def space_to_batch(x: Tensor, block_shape: ShapeLike, paddings: Pairs) -> Tensor:
    blocks = as_shape(block_shape)
    rank, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = ops.pad(x, [(0, 0), *_pairs(paddings, rank), *[(0, 0)] * len(rest)])
    counts = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    tiles = x.reshape(x.shape[0], *(size for pair in zip(counts, blocks, strict=True) for size in pair), *rest)
    tiles = ops.moveaxis(tiles, range(2, 2 * rank + 1, 2), range(rank))
    return tiles.reshape(x.shape[0] * product(blocks), *counts, *rest)


@kernel("BatchToSpaceND")
def batch_to_space(x: Tensor, block_shape: ShapeLike, crops: Pairs) -> Tensor:
    blocks = as_shape(block_shape)
    rank, batch = len(blocks), x.shape[0] // product(blocks)
    tiles = ops.moveaxis(x.reshape(*blocks, batch, *x.shape[1:]), range(rank), range(2, 2 * rank + 1, 2))
    sizes = [count * block for count, block in zip(x.shape[1:], blocks, strict=False)]
    kept = [slice(before, size - after) for size, (before, after) in zip(sizes, _pairs(crops, rank), strict=True)]
    return tiles.reshape(batch, *sizes, *x.shape[rank + 1 :])[:, *kept]


@kernel("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    images = channels_last(x, data_format)
    batch, height, width, channels = images.shape
    tiles = images.reshape(batch, height, width, block_size, block_size, channels // block_size**2)
    spread = ops.moveaxis(tiles, 3, 2).reshape(batch, height * block_size, width * block_size, tiles.shape[-1])
    return in_format(spread, data_format)
