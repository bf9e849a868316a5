"""Host data on its way into a graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorweft.errors import ArgumentError, DTypeError
from tensorweft.graph import dtypes
from tensorweft.graph.constant import constant
from tensorweft.graph.dtypes import DType
from tensorweft.graph.node import Node
from tensorweft.runtime.devices import default_device
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor import pending

_NARROWED = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}


class Handle:
    """The part of a Tensor that the code below it must recognise."""

    __slots__ = ("_node",)
    _node: Node


def supported(dtype: DType) -> DType:
    """`dtype`, if the device can compute with it. A trace is checked when it is compiled, after folding."""
    if dtype in _NARROWED and current_tracer() is None and not default_device().supports(dtype):
        raise DTypeError(f"{default_device().name} has no {dtype}; ask for dtype=tw.{_NARROWED[dtype]}")
    return dtype


def leaves(data: Any) -> Iterator[Any]:
    """What nested lists and tuples hold."""
    if not isinstance(data, list | tuple):
        yield data
    elif any(issubclass(kind, list | tuple) for kind in set(map(type, data))):
        for item in data:
            yield from leaves(item)
    else:
        yield from data


def snapshot(data: Any, dtype: DType | None = None) -> Node:
    """A leaf with a copy of `data`. Arrays keep their type; Python's floats are single precision."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.array(data, dtype, order="C")
            if (
                dtype is None
                and array.dtype in _NARROWED
                and set(map(type, leaves(data))) <= {bool, int, float, complex}
            ):
                array = array.astype(_NARROWED[array.dtype])
    except (OverflowError, TypeError) as error:
        raise DTypeError(f"cannot make a tensor: {error}") from None
    except ValueError as error:
        raise ArgumentError(f"cannot make a tensor: {error}") from None
    node = constant(array)
    supported(node.dtype)
    pending.note_data(node)
    return node
