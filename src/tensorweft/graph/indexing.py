"""Gather and scatter. Index tensors broadcast together and address the leading axes, one each.

`mode` says what a bad index does: "raise" counts negative ones from the end and reports the rest;
"strict" reports negative ones too; "zero" reads zero or drops the update; "clip" takes the nearest.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweft.errors import DTypeError, OutOfRangeError, ShapeError
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.elementwise import joint_shape
from tensorweft.graph.node import PRIMITIVES, Node, Primitive, Type
from tensorweft.graph.reduction import UFUNCS

CHECKED_MODES = ("raise", "strict")


def out_of_range_message(node: Node) -> str:
    return f"{node.label or node.op}: an index is out of range"


def _infer_gather(x: Node, *indices: Node, mode: str) -> Type:
    if not 0 < len(indices) <= x.ndim:
        raise ShapeError(f"{len(indices)} indices cannot address a tensor of shape {x.shape}")
    for index in indices:
        if index.dtype.kind not in "iu":
            raise DTypeError(f"indices must be integers, not {index.dtype}")
    return joint_shape(*(index.shape for index in indices)) + x.shape[len(indices) :], x.dtype


def _positions(x: HostArray, indices: Sequence[HostArray], mode: str) -> tuple[list[HostArray], HostArray]:
    positions = []
    valid = np.ones(np.broadcast_shapes(*(index.shape for index in indices)), bool)
    for given, size in zip(np.broadcast_arrays(*indices), x.shape, strict=False):
        index = (np.minimum(given, 2**62) if given.dtype == np.uint64 else given).astype(np.int64)
        if mode == "raise":
            index = np.where(index < 0, index + size, index)
        valid &= size > 0 if mode == "clip" else (index >= 0) & (index < size)
        positions.append(np.asarray(np.clip(index, 0, max(size - 1, 0))))
    if mode in CHECKED_MODES and not valid.all():
        raise OutOfRangeError
    return positions, valid


def _gather(x: HostArray, *indices: HostArray, mode: str) -> HostArray:
    positions, valid = _positions(x, indices, mode)
    if valid.all() and x.size:
        return x[tuple(positions)]
    result = np.zeros(valid.shape + x.shape[len(indices) :], x.dtype)
    result[valid] = x[tuple(position[valid] for position in positions)]
    return result


def _infer_scatter(x: Node, updates: Node, *indices: Node, combine: str, mode: str) -> Type:
    """`x` with `updates`, shaped as the matching gather, written ("set") or combined into it."""
    shape, _ = _infer_gather(x, *indices, mode=mode)
    if updates.dtype != x.dtype:
        raise DTypeError(f"cannot scatter {updates.dtype} into {x.dtype}")
    if updates.shape != shape:
        raise ShapeError(f"updates of shape {updates.shape} do not match the indexed shape {shape}")
    return x.shape, x.dtype


def _scatter(x: HostArray, updates: HostArray, *indices: HostArray, combine: str, mode: str) -> HostArray:
    positions, valid = _positions(x, indices, mode)
    at, result = tuple(position[valid] for position in positions), x.copy()
    if combine == "set":
        result[at] = updates[valid]
    else:
        UFUNCS[combine].at(result, at, updates[valid])
    return result


PRIMITIVES.update(
    gather=Primitive("map", _infer_gather, _gather),
    scatter=Primitive("kernel", _infer_scatter, _scatter),
)
