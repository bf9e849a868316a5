"""Index arithmetic: where in its source an element of a view lies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape, same

Index = tuple[Dim, ...]


def as_is(*index: Dim) -> Index:
    return index


def ravel(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    flat: Dim = 0
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    return flat


def unravel(flat: Dim, shape: Sequence[Dim]) -> Index:
    """`flat` must lie inside `shape`."""
    index: list[Dim] = [0] * len(shape)
    moving = [axis for axis, size in enumerate(shape) if not same(size, 1)]
    for axis in reversed(moving[1:]):
        index[axis], flat = flat % shape[axis], flat // shape[axis]
    if moving:
        index[moving[0]] = flat
    return tuple(index)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@functools.lru_cache(maxsize=1 << 12)
def reshaped(index: Index, old: Shape, new: Shape) -> Index:
    """The same element under another shape. Axes that both shapes begin or end with keep their index."""
    head: list[Dim] = []
    tail: list[Dim] = []
    while old and new and same(old[0], new[0]):
        head.append(index[0])
        index, old, new = index[1:], old[1:], new[1:]
    while old and new and same(old[-1], new[-1]):
        tail.append(index[-1])
        index, old, new = index[:-1], old[:-1], new[:-1]
    return (*head, *unravel(ravel(index, old), new), *reversed(tail))


def broadcast_index(index: Index, shape: Shape) -> Index:
    """The element of a tensor of `shape` that is broadcast to `index`."""
    trailing = index[len(index) - len(shape) :]
    return tuple(0 if same(size, 1) else position for position, size in zip(trailing, shape, strict=True))


def source_index(view: Node, index: Index) -> Index:
    source, attrs = view.inputs[0], view.attrs
    match view.op:
        case "reshape":
            return reshaped(index, view.shape, source.shape)
        case "transpose":
            return tuple(index[axis] for axis in inverse(attrs["axes"]))
        case "row_major":
            return index
        case "broadcast":
            return broadcast_index(index, source.shape)
        case "slice":
            return tuple(
                start + step * at for start, step, at in zip(attrs["starts"], attrs["steps"], index, strict=True)
            )
    rank = source.ndim - 2
    axes = zip(index[1 : 1 + rank], attrs["strides"], index[1 + rank : -1], attrs["dilations"], strict=True)
    return (index[0], *(at * stride + tap * dilation for at, stride, tap, dilation in axes), index[-1])


def result_index(node: Node, source: Node, index: Index) -> Index:
    """Where element `index` of `source` goes in `node`, which maps its elements one to one."""
    if node.op == "reshape":
        return reshaped(index, source.shape, node.shape)
    if node.op == "transpose":
        return tuple(index[axis] for axis in node.attrs["axes"])
    return index


def chain_indices(chain: Sequence[Node], index: Index) -> dict[Node, Index]:
    """Where element `index` of the first node goes in each node of a task's chain."""
    indices = {chain[0]: index}
    for node in chain[1:]:
        source = next(source for source in node.inputs if source in indices)
        indices[node] = result_index(node, source, indices[source])
    return indices


def row_index(shape: Shape, order: Sequence[int]) -> Callable[[Dim, Dim], Index]:
    """Maps a row and a position on the last axis to an index. Rows are counted as the axes lie in `order`."""
    outer = [axis for axis in order if axis != len(shape) - 1]
    return lambda row, position: (*in_order(row, shape[:-1], outer), position)


def in_order(flat: Dim, shape: Sequence[Dim], order: Sequence[int]) -> Index:
    """Element number `flat` when the axes in `order` are walked, outermost first; the others are at 0."""
    placed = dict(zip(order, unravel(flat, [shape[axis] for axis in order]), strict=True))
    return tuple(placed.get(axis, 0) for axis in range(len(shape)))
