"""Functions that rearrange elements. They fuse into whatever reads their result."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tensorweft.errors import ArgumentError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.constant import constant
from tensorweft.graph.limits import check_length
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Dim, Shape, Sym, product, same
from tensorweft.ops.arguments import (
    Axes,
    Operand,
    ShapeLike,
    as_axes,
    as_axis,
    as_indices,
    as_node,
    as_shape,
    as_sizes,
    flat_or_axis,
)
from tensorweft.runtime.eager import MAX_UNIFORM_ELEMENTS
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.elementwise import broadcast_node, broadcast_shape, common_nodes
from tensorweft.tensor.host import read_sizes
from tensorweft.tensor.positions import along, scattered, taken

_MOST_TINY_PARTS = 8


def reshape(x: Operand, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    node, sizes = as_node(x), list(as_sizes(shape))
    open_axes = [axis for axis, size in enumerate(sizes) if size == -1]
    if len(open_axes) == 1:
        known = product(size for axis, size in enumerate(sizes) if axis not in open_axes)
        if known <= 0 or node.size % known != 0:
            raise ShapeError(f"cannot reshape {node.shape} to {tuple(sizes)}")
        sizes[open_axes[0]] = node.size // known
    return Tensor(build.reshape(node, sizes))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape to which all of `shapes` broadcast."""
    return broadcast_shape(*map(as_shape, shapes))


def broadcast_to(x: Operand, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new axes and axes of size 1."""
    return Tensor(broadcast_node(as_node(x), as_shape(shape)))


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """The tensors, broadcast to one shape."""
    nodes = list(map(as_node, arrays))
    shape = broadcast_shape(*(node.shape for node in nodes))
    return tuple(Tensor(broadcast_node(node, shape)) for node in nodes)


def _parts(arrays: Sequence[Operand]) -> list[Node]:
    nodes = list(map(as_node, arrays))
    if not nodes:
        raise ArgumentError("at least one tensor is needed")
    return common_nodes(*nodes)


def _is_tiny(part: Node) -> bool:
    return part.op == "const" and part.size <= MAX_UNIFORM_ELEMENTS


def _joined(parts: Sequence[Node], axis: int) -> Tensor:
    """A long run of tiny host tensors becomes one upload. As uniforms, each would lengthen a shader."""
    whole, merged = build.concat(parts, axis), []
    for is_tiny, group in itertools.groupby(parts, _is_tiny):
        run = list(group)
        is_long = is_tiny and len(run) > _MOST_TINY_PARTS
        merged += [constant(np.concatenate([part.data.array() for part in run], axis))] if is_long else run
    return Tensor(whole if len(merged) == len(parts) else build.concat(merged, axis))


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Joins any number of tensors along an axis, or flattened if `axis` is None."""
    parts, axes = zip(*(flat_or_axis(part, axis) for part in _parts(arrays)), strict=True)
    return _joined(parts, axes[0])


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = _parts(arrays)
    shape, at = parts[0].shape, as_axis(axis, parts[0].ndim + 1)
    for part in parts:
        if part.shape != shape:
            raise ShapeError(f"cannot stack shapes {shape} and {part.shape}")
    layer = (*shape[:at], 1, *shape[at:])
    return _joined(
        [constant(x.data.array().reshape(layer)) if _is_tiny(x) else build.reshape(x, layer) for x in parts], at
    )


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, without that axis."""
    node = as_node(x)
    at = as_axis(axis, node.ndim)
    shape = node.shape[:at] + node.shape[at + 1 :]
    check_length("the parts", node.shape[at])
    return tuple(Tensor(build.reshape(build.narrow(node, at, index, 1), shape)) for index in range(node.shape[at]))


def sliced(x: Tensor, axis: int, start: Dim, stop: Dim) -> Tensor:
    """`x[start:stop]` along a non-negative `axis`."""
    return x[(slice(None),) * axis + (slice(start, stop),)]


def pieces(x: Tensor, lengths: Sequence[Dim], axis: int) -> list[Tensor]:
    """`x` cut along an axis into consecutive parts."""
    node, at = as_node(x), as_axis(axis, x.ndim)
    if sum(lengths) != x.shape[at] or any(length < 0 for length in lengths):
        raise ShapeError(f"cannot split axis {axis} of shape {x.shape} into the lengths {list(lengths)}")
    ends = itertools.accumulate(lengths)
    return [Tensor(build.narrow(node, at, end - length, length)) for end, length in zip(ends, lengths, strict=True)]


def expand_dims(x: Operand, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with axes of size 1 at these positions of the result."""
    node = as_node(x)
    ndim = node.ndim + len(as_sizes(axis))
    added, sizes = as_axes(axis, ndim), iter(node.shape)
    return Tensor(build.reshape(node, [1 if at in added else next(sizes) for at in range(ndim)]))


def squeeze(x: Operand, /, axis: Axes = None) -> Tensor:
    """`x` without these axes of size 1, or without all of them."""
    node = as_node(x)
    axes = [at for at, size in enumerate(node.shape) if size == 1] if axis is None else as_axes(axis, node.ndim)
    if any(node.shape[at] != 1 for at in axes):
        raise ShapeError(f"cannot squeeze axis {axis} out of shape {node.shape}")
    return Tensor(build.reshape(node, [size for at, size in enumerate(node.shape) if at not in axes]))


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in the order `axes`."""
    node = as_node(x)
    return Tensor(build.transpose(node, as_axes(axes, node.ndim)))


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """`x` with some axes at new positions, and the others in their old order."""
    node = as_node(x)
    sources, destinations = as_axes(source, node.ndim), as_axes(destination, node.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"cannot move axes {source} to {destination}")
    placed = dict(zip(destinations, sources, strict=True))
    rest = (axis for axis in range(node.ndim) if axis not in sources)
    return Tensor(build.transpose(node, [placed[at] if at in placed else next(rest) for at in range(node.ndim)]))


def flip(x: Operand, /, *, axis: Axes = None) -> Tensor:
    """`x` reversed along these axes."""
    node = as_node(x)
    for at in as_axes(axis, node.ndim):
        if node.shape[at] != 0:
            node = build.flipped(node, at)
    return Tensor(node)


def roll(x: Operand, /, shift: ShapeLike, *, axis: Axes = None) -> Tensor:
    """`x` shifted along axes, or in row-major order, with what leaves one end entering at the other."""
    node = as_node(x)
    if axis is None:
        return reshape(roll(Tensor(build.reshape(node, [node.size])), shift, axis=0), node.shape)
    shifts, axes = as_sizes(shift), [as_axis(at, node.ndim) for at in as_sizes(axis)]
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"the shifts {shift} do not match the axes {axis}")
    for distance, at in zip(shifts * len(axes), axes, strict=False):
        size = node.shape[at]
        if size != 0:
            index = build.binary("sub", along(size), distance % size)
            node = taken(
                node, apply("where", build.binary("lt", index, 0), build.binary("add", index, size), index), at
            )
    return Tensor(node)


def tile(x: Operand, repetitions: Sequence[Dim], /) -> Tensor:
    """Whole copies of `x`, side by side along each axis."""
    node, counts = as_node(x), as_shape(repetitions)
    ndim = max(node.ndim, len(counts))
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - node.ndim) + node.shape, strict=True))
    spaced = build.reshape(node, [size for _, own in pairs for size in (1, own)])
    copies = build.broadcast(spaced, [size for pair in pairs for size in pair])
    return Tensor(build.reshape(copies, map(product, pairs)))


def repeat(x: Operand, repeats: Operand, /, *, axis: int | None = None) -> Tensor:
    """Each element several times in a row. A tensor of counts costs one small read-back."""
    node, at = flat_or_axis(as_node(x), axis)
    before, size, after = node.shape[:at], node.shape[at], node.shape[at + 1 :]
    if isinstance(repeats, int | np.integer | Sym):
        (count,) = as_shape(repeats)
        copies = build.broadcast(build.reshape(node, (*before, size, 1, *after)), (*before, size, count, *after))
        return Tensor(build.reshape(copies, (*before, size * count, *after)))
    counts = broadcast_node(build.cast(as_indices(repeats), dtypes.int64), (size,))
    if same(size, 0):
        return Tensor(node)
    ends = apply("scan", build.cast(counts, dtypes.int32), combine="add")
    summary = build.concat([build.reduce(counts, combine, [0]) for combine in ("add", "min")], 0)
    total, fewest = read_sizes(Tensor(summary))
    if fewest < 0:
        raise ArgumentError("an element cannot be repeated a negative number of times")
    # The source of an output is the number of runs that have ended by then.
    ended = scattered(build.full([total], 0, dtypes.int32), [ends], build.number(1, dtypes.int32), "add", "zero")
    return Tensor(taken(node, apply("scan", ended, combine="add"), at))
