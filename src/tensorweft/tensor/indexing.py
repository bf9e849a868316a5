"""NumPy's indexing, for reading and for assignment."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweft.errors import ArgumentError, OutOfRangeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Dim, Shape, Sym, same, same_shape
from tensorweft.tensor.elementwise import as_operand, broadcast_node, broadcast_shape, converted
from tensorweft.tensor.positions import gathered, moved, scattered, true_positions, unravelled


@dataclass
class _Selection:
    """A strided window with one entry for each axis of the tensor, then a reshape, then a gather."""

    starts: list[Dim] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    counts: list[Dim] = field(default_factory=list)
    shape: list[Dim] = field(default_factory=list)
    indices: dict[int, Node] = field(default_factory=dict)  # by axis of `shape`
    indexed_at: int = 0  # where the axes of the indices stand in the result

    def add_window(self, start: Dim, count: Dim, step: int = 1) -> None:
        self.starts.append(start)
        self.counts.append(count)
        self.steps.append(step)

    def add_index(self, index: Node, size: Dim) -> None:
        self.indices[len(self.shape)] = index
        self.shape.append(size)


def _integer(value: Any) -> Dim:
    try:
        return value if type(value) is Sym else operator.index(value)
    except TypeError:
        raise OutOfRangeError(f"{value!r} is not a valid index") from None


def slice_window(item: slice, size: Dim) -> tuple[Dim, Dim, int]:
    """Start, count and step, like `slice.indices` but without pinning a symbolic size."""
    step = 1 if item.step is None else int(_integer(item.step))
    if step == 0:
        raise ArgumentError("a slice's step cannot be zero")
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: Dim) -> Dim:
        if bound is None:
            return default
        at = _integer(bound)
        return max(at + size, lowest) if at < 0 else min(highest, at)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = clamped(item.start, first), clamped(item.stop, last)
    span = stop - start if step > 0 else start - stop
    if span <= 0:
        return 0, 0, 1
    count = (span + abs(step) - 1) // abs(step)
    return start, count, 1 if same(count, 1) else step


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice, Sym):
        return item
    if isinstance(item, list | tuple | np.ndarray | bool | np.bool_):
        node = as_operand(item)
        item = build.cast(node, dtypes.int32) if not isinstance(item, np.ndarray) and node.size == 0 else node
    if not isinstance(item, Node):
        return _integer(item)
    if item.dtype.kind not in "biu":
        raise OutOfRangeError(f"an index must hold integers or bools, not {item.dtype}")
    return item


def _is_mask(item: Any) -> bool:
    return type(item) is Node and item.dtype.kind == "b"


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _check_mask(mask: Node, sizes: Shape) -> None:
    if any(own != size and own != 0 for own, size in zip(mask.shape, sizes, strict=True)):
        raise OutOfRangeError(f"a mask of shape {mask.shape} does not match axes of sizes {sizes}")


def _select(shape: Shape, key: tuple[Any, ...]) -> _Selection:
    items = list(map(_item, key))
    spare = len(shape) - sum(map(_axes_used, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise OutOfRangeError(f"too many indices or ellipses for a tensor of shape {shape}")
    selection = _Selection()
    advanced: dict[int, int] = {}  # from a place in the key to an axis; beside arrays, integers count too
    for place, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(selection.starts)
        sizes = shape[axis : axis + (spare if item is Ellipsis else _axes_used(item))]
        if item is None:
            selection.shape.append(1)
        elif type(item) is slice:
            selection.add_window(*slice_window(item, sizes[0]))
            selection.shape.append(selection.counts[-1])
        elif item is Ellipsis:
            selection.shape += sizes
        else:
            advanced[place] = len(selection.shape)
            _select_by_value(selection, item, sizes)
        for size in sizes[len(selection.starts) - axis :]:
            selection.add_window(0, size)
    if advanced and max(advanced) - min(advanced) == len(advanced) - 1:
        selection.indexed_at = advanced[min(advanced)]
    return selection


def _select_by_value(selection: _Selection, item: Node | Dim, sizes: Shape) -> None:
    if not isinstance(item, Node):
        if not -sizes[0] <= item < sizes[0]:
            raise OutOfRangeError(f"index {item} is out of range for an axis of size {sizes[0]}")
        selection.add_window(item + sizes[0] if item < 0 else item, 1)
    elif _is_mask(item):
        _check_mask(item, sizes)
        sizes = sizes or (1,)
        for index, size in zip(unravelled(true_positions(item), sizes), sizes, strict=True):
            selection.add_index(index, size)
    else:
        selection.add_index(item, sizes[0])


def _window(x: Node, selection: _Selection) -> Node:
    starts, steps, counts = tuple(selection.starts), tuple(selection.steps), tuple(selection.counts)
    if not (same_shape(counts, x.shape) and set(steps) <= {1}):
        x = apply("slice", x, starts=starts, steps=steps, shape=counts)
    return build.reshape(x, selection.shape)


def _index_shape(selection: _Selection) -> Shape:
    try:
        return broadcast_shape(*(index.shape for index in selection.indices.values()))
    except ArgumentError as error:
        raise OutOfRangeError(f"the indices do not fit together: {error}") from None


def get_item(x: Node, key: tuple[Any, ...]) -> Node:
    selection = _select(x.shape, key)
    window = _window(x, selection)
    if not selection.indices:
        return window
    rank = len(_index_shape(selection))
    picked = gathered(moved(window, list(selection.indices), 0), list(selection.indices.values()), "raise")
    return moved(picked, range(rank), selection.indexed_at)


def _fitted(value: Node, shape: Shape) -> Node:
    extra = value.ndim - len(shape)
    if extra > 0 and all(size == 1 for size in value.shape[:extra]):
        value = build.reshape(value, value.shape[extra:])
    return broadcast_node(value, shape)


def _with_window(x: Node, selection: _Selection, window: Node) -> Node:
    """`x` with its window replaced. Padding and selecting fuse, so several assignments share a dispatch."""
    window = build.reshape(window, selection.counts)
    if window.size == 0:
        return x
    low, high = [], []
    for axis, (start, count, step) in enumerate(zip(selection.starts, selection.counts, selection.steps, strict=True)):
        first, last = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
        if step < 0:
            window = build.narrow(window, axis, count - 1, count, -1)
        low.append(first)
        high.append(x.shape[axis] - 1 - last)
    if same_shape(window.shape, x.shape):
        return window
    gaps = [abs(step) for step in selection.steps]
    inside = build.pad(build.full(window.shape, True, dtypes.bool_), low, high, False, gaps)
    return apply("where", inside, build.pad(window, low, high, 0, gaps), x)


def set_item(x: Node, key: tuple[Any, ...], value: Any) -> Node:
    update = converted(value, x.dtype)
    if len(key) == 1 and _is_mask(mask := key[0]) and mask.shape == x.shape[: mask.ndim] and update.ndim == 0:
        return apply("where", build.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), update, x)
    selection = _select(x.shape, key)
    if not selection.indices:
        return _with_window(x, selection, _fitted(update, tuple(selection.shape)))
    axes, at, index_shape = list(selection.indices), selection.indexed_at, _index_shape(selection)
    others = [axis for axis in range(len(selection.shape)) if axis not in axes]
    kept = [selection.shape[axis] for axis in others]
    update = moved(_fitted(update, (*kept[:at], *index_shape, *kept[at:])), range(at, at + len(index_shape)), 0)
    window = scattered(moved(_window(x, selection), axes, 0), list(selection.indices.values()), update, "set", "raise")
    return _with_window(x, selection, build.transpose(window, np.argsort(axes + others).tolist()))
