"""Checks and normalises what callers pass to the public functions."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorweft.errors import ArgumentError, AxisError, DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape, Sym
from tensorweft.tensor.convert import supported
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.elementwise import as_node as as_node
from tensorweft.tensor.elementwise import floating
from tensorweft.tensor.host import read_sizes

Number: TypeAlias = bool | int | float | complex | Sym
Operand: TypeAlias = Tensor | HostArray | Number | Sequence[Any]
Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = Dim | Sequence[Dim]


def as_floats(value: Any) -> Node:
    """Integers are taken as float32."""
    return floating(as_node(value))


def as_matrices(value: Any, square: bool = False) -> Node:
    node = as_node(value)
    if node.ndim < 2 or (square and node.shape[-2] != node.shape[-1]):
        raise ShapeError(f"a tensor of shape {node.shape} holds no {'square ' * square}matrices")
    return node


def as_indices(value: Any) -> Node:
    node = as_node(value)
    if node.dtype.kind in "iu":
        return node
    if isinstance(value, list | tuple) and node.size == 0:
        return build.cast(node, dtypes.int32)
    raise DTypeError(f"indices must be integers, not {node.dtype}")


def as_dtype(dtype: Any, default: DType = dtypes.float32) -> DType:
    return default if dtype is None else supported(dtypes.canonical(dtype))


def as_size(value: Any) -> Dim:
    if type(value) is int:
        return value
    if isinstance(value, Tensor) and value.dtype.kind in "iu" and value.ndim == 0:
        return read_sizes(value)[0]
    try:
        return value if isinstance(value, Sym) else operator.index(value)
    except TypeError:
        raise DTypeError(f"an integer is needed, not {value!r}") from None


def as_whole(value: Any) -> Dim:
    """Like `as_size`, but a float such as 1e3 will do."""
    return int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else as_size(value)


def as_sizes(values: Any) -> Shape:
    """One integer or several, of any sign."""
    if isinstance(values, Tensor) and values.dtype.kind in "iu":
        return tuple(read_sizes(values))
    if type(values) is int:
        return (values,)
    is_sequence = isinstance(values, tuple | Sequence) or getattr(values, "ndim", 0) > 0
    return tuple(map(as_size, values if is_sequence else [values]))


def as_shape(values: Any) -> Shape:
    shape = as_sizes(values)
    if any(size < 0 for size in shape):
        raise ShapeError(f"the shape {shape} has a negative size")
    return shape


def as_axis(axis: Any, ndim: int) -> int:
    position = int(as_size(axis))
    if not -ndim <= position < ndim:
        raise AxisError(f"axis {position} is out of range for a tensor with {ndim} axes")
    return position % ndim


def as_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct, non-negative and in the given order. None stands for all."""
    if axes is None:
        return tuple(range(ndim))
    positions = tuple(as_axis(axis, ndim) for axis in as_sizes(axes))
    if len(set(positions)) < len(positions):
        raise AxisError(f"the axes {axes} name one axis twice")
    return positions


def flat_or_axis(x: Node, axis: int | None) -> tuple[Node, int]:
    """Without an axis, the work is done on the flattened tensor."""
    return (build.reshape(x, [x.size]), 0) if axis is None else (x, as_axis(axis, x.ndim))


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
