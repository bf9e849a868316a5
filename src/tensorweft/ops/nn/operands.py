"""Turns the arguments of `tw.nn` functions into nodes."""

from __future__ import annotations

from typing import Any

from tensorweft.errors import AxisError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.elementwise import common_nodes, operate


def promoted(*operands: Any) -> list[Node]:
    return common_nodes(*(node_of(x) if isinstance(x, Tensor) else x for x in operands))


def floating(x: Any) -> Node:
    [node] = promoted(x)
    return node if node.dtype.kind in "fc" else build.cast(node, dtypes.float32)


def elementwise(op: str, *operands: Any) -> Tensor:
    return Tensor(operate(op, *(node_of(x) if isinstance(x, Tensor) else x for x in operands)))


def checked_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise AxisError(f"axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim
